//! Entry points for fuzz targets.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{EncodedKey, Event, Record, decode_key};

type Nested = Vec<(Option<i64>, BTreeMap<String, Result<f64, char>>)>;

/// Decodes `bytes` as everything that a node reads from Redis: a record, an event and a key.
///
/// # Panics
///
/// If a value that decodes does not survive being written and read again.
pub fn decode_record(bytes: &[u8]) {
    let _ = Event::decode(bytes);
    decode_as::<u64>(bytes);
    decode_as::<String>(bytes);
    decode_as::<Nested>(bytes);
}

fn decode_as<V: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let key = EncodedKey::new(&7_u8).expect("a number is a valid key");
    let _ = Record::<V>::decode(bytes, &key);
    // A fuzzer cannot guess a record's check, so also wrap the input in a valid record.
    if let Some(value) = decode_key::<V>(bytes) {
        let record = Record { value, load_time: Duration::ZERO, lifetime: None, is_exact: false };
        let written = record.encode(&key, usize::MAX).expect("it encodes");
        let read = Record::<V>::decode(&written, &key).expect("it decodes");
        assert_eq!(read.encode(&key, usize::MAX), Ok(written));
    }
}
