//! Iteration under a pin, which lends values and makes no handles.

use herdless::Cache;
use herdless_bench_harness::{Adapter, Contender, Setup, Small, Subject, subject};

use crate::ours::builder;

pub const PINNED_ITER: Contender = Contender { name: "herdless_pinned", build };

struct PinnedIter(Cache<u64, u64>);

fn build(setup: &Setup) -> Box<dyn Subject> {
    subject(PinnedIter(builder::<Small>(setup).build().expect("valid settings")))
}

impl Adapter<Small> for PinnedIter {
    fn insert(&self, key: u64, value: u64) {
        self.0.insert(key, value);
    }

    fn get(&self, key: &u64) -> u64 {
        self.0.get(key).unwrap_or(0)
    }

    fn iterate(&self, mut visit: impl FnMut(&u64)) {
        self.0.pin().iter().for_each(|(_, value)| visit(value));
    }
}
