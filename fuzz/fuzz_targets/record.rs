//! Whatever Redis may hold or publish, decoding it does not panic, hang or exhaust memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| herdless::fuzzing::decode_record(bytes));
