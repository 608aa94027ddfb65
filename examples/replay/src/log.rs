//! Reads an access log: one key per line, with an optional load time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Anything longer is a timestamp or a wrong unit.
const LONGEST_LOAD: Duration = Duration::from_secs(24 * 60 * 60);

/// A key's number, counting distinct keys in order of first appearance.
pub type KeyId = usize;

/// How a line divides into a key and a load time.
pub struct Format {
    /// With none, the whole line is the key.
    pub separator: Option<char>,
    /// The load time that a bare `1` stands for.
    pub unit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    pub key: KeyId,
    pub load_time: Option<Duration>,
}

/// At least one request, in order.
#[derive(Debug, PartialEq)]
pub struct Log {
    pub requests: Vec<Request>,
    /// The number of distinct keys.
    pub keys: usize,
}

impl Log {
    /// Reads plain or gzipped text: UTF-8, or UTF-16 with a byte-order mark.
    pub fn read(source: impl Read, format: &Format) -> Result<Self> {
        let mut source = BufReader::new(source);
        if source.fill_buf()?.starts_with(&GZIP_MAGIC) {
            Self::read_text(MultiGzDecoder::new(source), format)
        } else {
            Self::read_text(source, format)
        }
    }

    fn read_text(source: impl Read, format: &Format) -> Result<Self> {
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(source);
        let mut ids = HashMap::new();
        let mut requests = Vec::new();
        for (line, number) in BufReader::new(text).lines().zip(1u64..) {
            let place = || format!("line {number}");
            let line = line.with_context(place)?;
            if line.trim().is_empty() {
                continue;
            }
            let (key, load_time) = format.split(&line).with_context(place)?;
            let next_id = ids.len();
            let key = *ids.entry(Box::<str>::from(key)).or_insert(next_id);
            requests.push(Request { key, load_time });
        }
        ensure!(!requests.is_empty(), "the log holds no keys");
        Ok(Self { requests, keys: ids.len() })
    }

    pub fn has_load_times(&self) -> bool {
        self.requests.iter().any(|r| r.load_time.is_some())
    }
}

impl Format {
    fn split<'a>(&self, line: &'a str) -> Result<(&'a str, Option<Duration>)> {
        let line = line.trim_end();
        ensure!(!line.contains('\0'), "a NUL byte: this is not a text file");
        ensure!(
            !line.contains('\r'),
            "a carriage return inside the line: lines must end with LF or CRLF"
        );
        let (key, time) = self
            .separator
            .and_then(|separator| line.rsplit_once(separator))
            .map_or((line, ""), |(key, time)| (key, time.trim()));
        let key = key.trim();
        ensure!(!key.is_empty(), "no key before the load time");
        if time.is_empty() {
            return Ok((key, None));
        }
        let load_time = parse_load_time(time, self.unit).with_context(|| {
            format!(
                "{time:?} is not a load time such as 12ms or 0.4s; \
                 if it is part of the key, pass --keys-only"
            )
        })?;
        Ok((key, Some(load_time)))
    }
}

/// Parses a time with a unit, or a bare number of `unit`s.
pub fn parse_load_time(text: &str, unit: Duration) -> Result<Duration> {
    let time = match text.parse::<f64>() {
        Ok(units) => Duration::try_from_secs_f64(units * unit.as_secs_f64())?,
        Err(_) => humantime::parse_duration(text)?,
    };
    ensure!(time <= LONGEST_LOAD, "it is longer than a day");
    Ok(time)
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    const TABS: Format = Format { separator: Some('\t'), unit: Duration::from_millis(1) };

    pub fn read(bytes: impl AsRef<[u8]>) -> Log {
        Log::read(bytes.as_ref(), &TABS).unwrap()
    }

    fn error(bytes: impl AsRef<[u8]>) -> String {
        format!("{:#}", Log::read(bytes.as_ref(), &TABS).unwrap_err())
    }

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    fn keys_and_micros(log: &Log) -> Vec<(KeyId, Option<u128>)> {
        let pair = |r: &Request| (r.key, r.load_time.map(|time| time.as_micros()));
        log.requests.iter().map(pair).collect()
    }

    #[test]
    fn keys_are_any_text() {
        let log = read("GET /a?b=1,2 200\n# é 表\n007\n7\nGET /a?b=1,2 200\n");
        assert_eq!(log.keys, 4);
        assert_eq!(keys_and_micros(&log), [0, 1, 2, 3, 0].map(|k| (k, None)));
    }

    #[test]
    fn the_load_time_follows_the_last_separator() {
        let log = read("a\t12ms\na\t0.4s\nb\tc\t2.5\na\t7 µs\na\t\n");
        let expected =
            [(0, Some(12_000)), (0, Some(400_000)), (1, Some(2_500)), (0, Some(7)), (0, None)];
        assert_eq!(keys_and_micros(&log), expected);
    }

    #[test]
    fn the_separator_and_the_unit_can_change() {
        let read_with = |separator| {
            let unit = Duration::from_secs(1);
            keys_and_micros(&Log::read(&b"a,1\na,2"[..], &Format { separator, unit }).unwrap())
        };
        let timed = [(0, Some(1_000_000)), (0, Some(2_000_000))];
        assert_eq!(read_with(Some(',')), timed);
        assert_eq!(read_with(None), [(0, None), (1, None)]);
    }

    #[test]
    fn the_way_a_file_was_saved_changes_nothing() {
        let text = "é\t1ms\nb\né\n";
        let utf16 = format!("\u{feff}{text}");
        let forms: [Vec<u8>; 6] = [
            text.replace('\n', "\r\n").into(),
            "\n\né\t1ms\n \t\r\nb \né".into(),
            format!("\u{feff}{text}").into(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            gzip(text),
            [gzip("é\t1ms\n"), gzip("b\né\n")].concat(),
        ];
        for form in forms {
            assert_eq!(read(&form), read(text), "{form:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_by_number() {
        let cases: [(&[u8], &str); 8] = [
            (b"b\tsoon", "\"soon\" is not a load time"),
            (b"b\t-1", "negative"),
            (b"b\tNaN", "\"NaN\" is not a load time"),
            (b"b\t1700000000000", "longer than a day"),
            (b"\t5ms", "no key"),
            (b"b\rc", "carriage return"),
            (b"b\0", "not a text file"),
            (b"\xe9", "UTF-8"),
        ];
        for (line, cause) in cases {
            let message = error([b"a\r\n\r\n", line, b"\n"].concat());
            assert!(message.starts_with("line 3: "), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn empty_and_truncated_logs_are_refused() {
        assert_eq!(error("\n\r\n"), "the log holds no keys");
        let whole = gzip("a\nb\n");
        assert!(error(&whole[..whole.len() - 4]).contains("unexpected end of file"));
    }
}
