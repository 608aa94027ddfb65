//! Tests that watch, or stop at, each atomic step of the real cache. Run them with `cargo steps`.

#![cfg(herdless_steps)]

mod hits;
mod stopped;
