//! Which shards may hold something expired, and how much searching for it we can afford.
//!
//! There is no timer per entry. Each shard keeps a lower bound on its deadlines, and a *sweep*
//! walks a shard whose bound has passed.
//!
//! A writer stores its entry and then reads the bound; a sweeper resets the bound and then reads
//! the slots. SeqCst on both sides means that one of them sees the other.

use crate::clock::{NEVER, Nanos};
use crate::sync::{AtomicI64, AtomicU64, Padded, Relaxed, SeqCst, fence};
use crate::table::SHARDS;

/// A sweep pays for itself if it removes one entry for this many that it looks at.
const LOOKS_PER_REMOVAL: i64 = 8;

/// The most looks that a cache can save up.
const MAX_CREDIT: i64 = 1 << 22;

pub(crate) struct Deadlines {
    /// A lower bound on `by_shard`.
    soonest: Padded<AtomicU64>,
    by_shard: [AtomicU64; SHARDS],
    /// Entries that sweeps may still look at in vain, and the shard to try first.
    credit: Padded<AtomicI64>,
    next_shard: AtomicU64,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            soonest: Padded(AtomicU64::new(NEVER)),
            by_shard: std::array::from_fn(|_| AtomicU64::new(NEVER)),
            credit: Padded(AtomicI64::new(MAX_CREDIT)),
            next_shard: AtomicU64::new(0),
        }
    }
}

impl Deadlines {
    /// Call it after the entry is in the table. It seldom writes.
    #[inline]
    pub(crate) fn note(&self, shard: usize, deadline: Nanos) {
        if lower(&self.by_shard[shard], deadline) {
            lower(&self.soonest, deadline);
        }
    }

    #[inline]
    pub(crate) fn any_due(&self, now: Nanos) -> bool {
        self.soonest.load(Relaxed) <= now
    }

    /// A shard that is worth a sweep.
    pub(crate) fn next_due(&self, now: Nanos) -> Option<usize> {
        if !self.any_due(now) || self.credit.load(Relaxed) <= 0 {
            return None;
        }
        let first = self.next_shard.load(Relaxed) as usize;
        let mut shards = (0..SHARDS).map(|step| (first + step) % SHARDS);
        let due = shards.find(|&shard| self.by_shard[shard].load(Relaxed) <= now);
        match due {
            Some(shard) => self.next_shard.store(shard as u64 + 1, Relaxed),
            None => {
                reset(&self.soonest);
                let soonest = self.by_shard.iter().map(|bound| bound.load(Relaxed)).min();
                lower(&self.soonest, soonest.unwrap_or(NEVER));
            }
        }
        due
    }

    /// The sweeper must then [`note`](Self::note) the earliest deadline that it leaves behind.
    pub(crate) fn start_sweep(&self, shard: usize) {
        reset(&self.by_shard[shard]);
    }

    pub(crate) fn account_for_sweep(&self, looked_at: usize, removed: usize) {
        self.earn(removed as i64 * LOOKS_PER_REMOVAL - looked_at as i64);
    }

    pub(crate) fn earn(&self, looks: i64) {
        let _ = self.credit.fetch_update(Relaxed, Relaxed, |credit| {
            Some((credit + looks).min(MAX_CREDIT)).filter(|&new| new != credit)
        });
    }
}

/// Whether it had to write.
#[inline]
fn lower(bound: &AtomicU64, deadline: Nanos) -> bool {
    let is_sooner = deadline < bound.load(SeqCst);
    if is_sooner {
        bound.fetch_min(deadline, SeqCst);
    }
    is_sooner
}

fn reset(bound: &AtomicU64) {
    bound.swap(NEVER, Relaxed);
    fence(SeqCst);
}
