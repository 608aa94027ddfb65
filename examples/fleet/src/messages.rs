//! What the first process and the nodes say to each other, as lines of JSON.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Warm the hot key, then read it for this long.
    Read(Duration),
    /// Cache this many keys.
    Fill(u64),
    Invalidate(u64),
}

/// The processes share a machine, so their clocks can be compared.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Ready,
    Read { loading_cache: Traffic, fleet_cache: Traffic },
    Invalidated { called_at: SystemTime },
    Dropped { at: SystemTime },
}

/// What one cache did once it was warm.
#[derive(Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub requests: u64,
    pub waits: u64,
    /// For each query, the value that the node was serving when it began.
    pub replaced: Vec<u64>,
}

impl Report {
    pub fn send(&self) {
        println!("{}", serde_json::to_string(self).expect("a report is plain data"));
    }
}
