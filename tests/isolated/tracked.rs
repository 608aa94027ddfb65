//! A value that records its birth and its drop.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static LIVE: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);
static DOUBLE_DROPS: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub struct Tracked {
    id: u64,
    pub number: u64,
}

/// How many have been made and not dropped.
#[track_caller]
pub fn live() -> usize {
    // `Drop` cannot report this itself, since the cache contains its panics.
    assert_eq!(DOUBLE_DROPS.load(SeqCst), 0, "values were dropped twice");
    LIVE.lock().unwrap().len()
}

impl From<u64> for Tracked {
    fn from(number: u64) -> Self {
        let id = NEXT_ID.fetch_add(1, SeqCst);
        LIVE.lock().unwrap().insert(id);
        Self { id, number }
    }
}

impl Clone for Tracked {
    fn clone(&self) -> Self {
        self.number.into()
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let was_live = LIVE.lock().unwrap().remove(&self.id);
        DOUBLE_DROPS.fetch_add((!was_live).into(), SeqCst);
    }
}
