//! What a namespace's keys and channel are called in Redis.

use xxhash_rust::xxh3::xxh3_64;

/// A cluster spreads a namespace over this many hash slots. Each has generations of its own,
/// because a script can only check those in its entry's slot.
const CLUSTER_PARTITIONS: u8 = 64;

/// A namespace, escaped so that it can end neither the hash tag nor its own field.
#[derive(Clone, Debug)]
pub(crate) struct Namespace(String);

impl Namespace {
    pub(crate) fn new(name: &[u8]) -> Self {
        let escape = |&byte: &u8| match byte {
            b'-' | b'_' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
                char::from(byte).to_string()
            }
            _ => format!("%{byte:02X}"),
        };
        Self(name.iter().map(escape).collect())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Channels ignore the database number, so the name has to carry it.
    pub(crate) fn channel(&self, database: i64) -> String {
        format!("herdless:{{{}:events}}:{database}", self.0)
    }

    pub(crate) fn partitions(&self, cluster: bool) -> impl Iterator<Item = Partition> {
        (0..partition_count(cluster)).map(|index| self.partition(index.into()))
    }

    pub(crate) fn partition_of(&self, key: &[u8], cluster: bool) -> Partition {
        self.partition(xxh3_64(key) % u64::from(partition_count(cluster)))
    }

    fn partition(&self, index: u64) -> Partition {
        Partition(format!("herdless:{{{}:{index}}}:", self.0))
    }
}

fn partition_count(cluster: bool) -> u8 {
    if cluster { CLUSTER_PARTITIONS } else { 1 }
}

/// The keys of one namespace that share a hash slot.
pub(crate) struct Partition(String);

impl Partition {
    pub(crate) fn entry(&self, key: &[u8]) -> Vec<u8> {
        [self.0.as_bytes(), b"key:", key].concat()
    }

    pub(crate) fn tag_generation(&self, tag: &str) -> Vec<u8> {
        [self.0.as_bytes(), b"tag:", tag.as_bytes()].concat()
    }

    pub(crate) fn generation(&self) -> Vec<u8> {
        [self.0.as_bytes(), b"all"].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_in_the_manual() {
        let namespace = Namespace::new(b"a}:%\xff");
        let partition = namespace.partition_of(b"k", false);
        let prefix = "herdless:{a%7D%3A%25%FF:0}:";
        assert_eq!(partition.entry(b"k"), format!("{prefix}key:k").as_bytes());
        assert_eq!(partition.tag_generation("t"), format!("{prefix}tag:t").as_bytes());
        assert_eq!(partition.generation(), format!("{prefix}all").as_bytes());
        assert_eq!(namespace.channel(3), "herdless:{a%7D%3A%25%FF:events}:3");
    }

    #[test]
    fn a_key_never_changes_partition() {
        let partition = Namespace::new(b"n").partition_of(b"orders", true);
        assert_eq!(partition.0, "herdless:{n:59}:");
    }
}
