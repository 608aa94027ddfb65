//! What has left the table but may still be in use by a reader.
//!
//! The table owns its garbage, so any thread can free it and dropping the table frees the rest.
//! crossbeam-epoch only reports how much of it has become safe.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;

use crossbeam_epoch::Guard;

use super::entry::SharedEntry;
use super::group::Group;
use super::pending::Pending;
use crate::sync::{Acquire, Arc, AtomicU64, Release, contain_panic, thread_local};

/// Items are handed to the epoch collector in batches of at most this many.
const BATCH: u64 = if cfg!(loom) { 1 } else { 64 };

/// A backlog this long means that a pinned thread is waiting for a core.
const CONGESTED: u64 = 64 * BATCH;

thread_local! {
    static FREEING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside the `Drop` of some garbage.
pub(super) fn is_freeing() -> bool {
    FREEING.with(Cell::get)
}

/// Groups that readers may still be borrowing, which rules out a `Box`.
pub(super) struct OldGroups(pub NonNull<[Group]>);

// SAFETY: it owns the groups, which hold only atomics.
unsafe impl Send for OldGroups {}

impl Drop for OldGroups {
    fn drop(&mut self) {
        // SAFETY: the pointer is a leaked box that we own, and garbage drops only when safe.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

#[expect(dead_code, reason = "held only to be dropped")]
pub(super) enum Retired<K, V, P> {
    Entry(SharedEntry<K, V>),
    Pending(Arc<Pending<K, V, P>>),
    Groups(OldGroups),
}

/// One thread's garbage, oldest first. Counts are totals since the bin was made.
pub(super) struct Bin<K, V, P> {
    items: VecDeque<Retired<K, V, P>>,
    freed: u64,
    /// How many the collector has been told of.
    sealed: u64,
    /// How many no reader can reach any more.
    safe: Arc<AtomicU64>,
    unsealed_weight: u64,
}

impl<K, V, P> Default for Bin<K, V, P> {
    fn default() -> Self {
        let safe = Arc::new(AtomicU64::new(0));
        Self { items: VecDeque::new(), freed: 0, sealed: 0, safe, unsealed_weight: 0 }
    }
}

impl<K, V, P> Bin<K, V, P> {
    #[inline]
    pub fn push(&mut self, item: Retired<K, V, P>, weight: u64) {
        self.items.push_back(item);
        self.unsealed_weight = self.unsealed_weight.saturating_add(weight);
    }

    #[inline]
    pub fn retired(&self) -> u64 {
        self.freed + self.items.len() as u64
    }

    pub fn freed(&self) -> u64 {
        self.freed
    }

    #[inline]
    pub fn has_full_batch(&self, weight_limit: u64) -> bool {
        self.retired() - self.sealed >= BATCH || self.unsealed_weight >= weight_limit
    }

    pub fn is_congested(&self) -> bool {
        self.items.len() as u64 > CONGESTED
    }

    /// Starts the grace period of everything in the bin, and helps earlier ones along.
    pub fn seal(&mut self, guard: &Guard) {
        let retired = self.retired();
        if self.sealed < retired {
            (self.sealed, self.unsealed_weight) = (retired, 0);
            let safe = Arc::clone(&self.safe);
            // Release pairs with the Acquire in `ripe`: the readers' unpinning, which the
            // collector has seen, comes before the free.
            guard.defer(move || safe.fetch_max(retired, Release));
        }
        // Otherwise the closure would wait in this thread's bag, for ever if the thread idles.
        guard.flush();
    }

    #[inline]
    fn ripe(&self) -> u64 {
        self.safe.load(Acquire) - self.freed
    }

    /// Frees about as much as was just retired, which keeps the allocator's per-thread cache warm
    /// and writes even, and whatever has piled up beyond that.
    #[inline]
    pub fn free_some(&mut self, just_retired: u64) {
        let ripe = self.ripe();
        self.free(ripe.min(just_retired).max(ripe.saturating_sub(2 * BATCH)));
    }

    pub fn free_ripe(&mut self) {
        self.free(self.ripe());
        if self.items.capacity() / 8 > self.items.len().max(BATCH as usize) {
            self.items.shrink_to(2 * self.items.len());
        }
    }

    #[inline]
    fn free(&mut self, count: u64) {
        // A `Drop` that writes to the cache would otherwise free more, and recurse without end.
        if count > 0 && !FREEING.with(|freeing| freeing.replace(true)) {
            self.drop_oldest(count);
            FREEING.with(|freeing| freeing.set(false));
        }
    }

    #[inline]
    fn drop_oldest(&mut self, count: u64) {
        for _ in 0..count {
            let item = self.items.pop_front();
            self.freed += 1;
            contain_panic(|| drop(item));
        }
    }
}

impl<K, V, P> Drop for Bin<K, V, P> {
    /// A bin drops with its table, when no reader is left.
    fn drop(&mut self) {
        self.drop_oldest(self.items.len() as u64);
    }
}
