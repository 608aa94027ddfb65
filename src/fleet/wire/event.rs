//! The messages on a namespace's channel: a kind byte, the sender's id, then a key or a tag.

/// What became invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change<'a> {
    Key(&'a [u8]),
    Tag(&'a str),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event<'a> {
    Invalidated(Change<'a>),
    /// This key's lease, which somebody waits for, is free.
    Released(&'a [u8]),
}

impl<'a> Event<'a> {
    pub(crate) fn encode(self, sender: u64) -> Vec<u8> {
        let (kind, subject) = match self {
            Self::Invalidated(Change::Key(key)) => (b'K', key),
            Self::Invalidated(Change::Tag(tag)) => (b'T', tag.as_bytes()),
            Self::Invalidated(Change::All) => (b'A', &[][..]),
            Self::Released(key) => (b'R', key),
        };
        [&[kind][..], &sender.to_be_bytes(), subject].concat()
    }

    /// The event and its sender.
    pub(crate) fn decode(message: &'a [u8]) -> Option<(Self, u64)> {
        let (kind, rest) = message.split_first()?;
        let (sender, subject) = rest.split_first_chunk()?;
        let event = match kind {
            b'K' => Self::Invalidated(Change::Key(subject)),
            b'T' => Self::Invalidated(Change::Tag(str::from_utf8(subject).ok()?)),
            b'A' => Self::Invalidated(Change::All),
            b'R' => Self::Released(subject),
            _ => return None,
        };
        Some((event, u64::from_be_bytes(*sender)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_keep_their_bytes() {
        let golden: [(Event, &[u8]); 4] = [
            (Event::Invalidated(Change::Key(b"\xff")), b"K\0\0\0\0\0\0\0\x07\xff"),
            (Event::Invalidated(Change::Tag("t")), b"T\0\0\0\0\0\0\0\x07t"),
            (Event::Invalidated(Change::All), b"A\0\0\0\0\0\0\0\x07"),
            (Event::Released(b"k"), b"R\0\0\0\0\0\0\0\x07k"),
        ];
        for (event, bytes) in golden {
            assert_eq!(event.encode(7), bytes);
            assert_eq!(Event::decode(bytes), Some((event, 7)));
        }
    }
}
