//! A lossy memory of keys that were evicted not long ago.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use crate::table::KeyHash;

/// A direct-mapped array of fingerprints. Races only make it forget.
pub(super) struct Ghost(Box<[AtomicU16]>);

impl Ghost {
    pub fn for_entries(entries: usize) -> Self {
        Self((0..entries.max(1)).map(|_| AtomicU16::new(0)).collect())
    }

    pub fn suits(&self, entries: usize) -> bool {
        (entries / 2..=entries * 2 + 8).contains(&self.0.len())
    }

    pub fn remember(&self, hash: KeyHash) {
        let (cell, fingerprint) = self.cell(hash);
        cell.store(fingerprint, Relaxed);
    }

    pub fn recalls(&self, hash: KeyHash) -> bool {
        let (cell, fingerprint) = self.cell(hash);
        cell.load(Relaxed) == fingerprint
    }

    fn cell(&self, hash: KeyHash) -> (&AtomicU16, u16) {
        let index = ((hash.bits() >> 16) * self.0.len() as u64) >> 32;
        (&self.0[index as usize], hash.bits() as u16 | 1)
    }
}
