//! What has left the table but may still be in use by a reader.
//!
//! The table owns its garbage, so any thread can free it and dropping the table frees the rest.
//! crossbeam-epoch only reports how much of it has become safe.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;

use crossbeam_epoch::Guard;

use super::entry::{Blank, Entry, SharedEntry};
use super::epoch;
use super::group::Group;
use super::pending::Pending;
use crate::sync::{Acquire, Arc, AtomicU64, Relaxed, Release, contain_panic, thread_local};

/// Items are handed to the epoch collector in batches of at most this many.
const BATCH: u64 = 64;

/// A backlog this long means that a pinned thread is waiting for a core, so writers offer theirs.
/// A longer one sends more memory round through the allocator, which slows every write.
const CONGESTED: u64 = 8 * BATCH;

/// A bin keeps at most this much freed memory for new entries.
const BLANK_BYTES: usize = 8_192;

/// How deep a `Drop` that writes to a cache may go on to free more.
const MAX_NESTING: u8 = 4;

thread_local! {
    static FREEING: Cell<u8> = const { Cell::new(0) };
}

/// Whether this thread is inside the `Drop` of some garbage.
pub(super) fn is_freeing() -> bool {
    FREEING.with(Cell::get) > 0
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

pub(super) enum Retired<K, V, P> {
    Entry(SharedEntry<K, V>),
    Pending(#[expect(dead_code, reason = "held to be dropped")] Arc<Pending<K, V, P>>),
    Groups(#[expect(dead_code, reason = "held to be dropped")] Box<OldGroups>),
}

/// One thread's garbage, oldest first. Counts are totals since the bin was made.
pub(super) struct Bin<K, V, P> {
    items: VecDeque<Retired<K, V, P>>,
    freed: u64,
    /// How many the collector has been told of.
    sealed: u64,
    /// How many no reader can reach any more.
    safe: Arc<AtomicU64>,
    /// How much more weight the open batch takes. Each item counts as at least `least_weight`.
    room: u64,
    least_weight: u64,
    blanks: Vec<Blank<K, V>>,
}

impl<K, V, P> Default for Bin<K, V, P> {
    fn default() -> Self {
        let safe = Arc::new(AtomicU64::new(0));
        Self {
            items: VecDeque::new(),
            freed: 0,
            sealed: 0,
            safe,
            // Running the collector multiplies a model's executions, so only some models do.
            room: if cfg!(loom) { BATCH } else { 1 },
            least_weight: 1,
            blanks: Vec::new(),
        }
    }
}

impl<K, V, P> Bin<K, V, P> {
    #[inline(always)]
    pub fn push(&mut self, item: Retired<K, V, P>, weight: u64) {
        self.items.push_back(item);
        self.room = self.room.saturating_sub(weight.max(self.least_weight));
    }

    /// Reusing a freed entry's memory saves a write a fifth of its time.
    #[inline(always)]
    pub fn blank(&mut self) -> Blank<K, V> {
        self.blanks.pop().unwrap_or_else(Box::new_uninit)
    }

    pub fn retired(&self) -> u64 {
        self.freed + self.items.len() as u64
    }

    pub fn freed(&self) -> u64 {
        self.freed
    }

    #[inline(always)]
    pub fn has_full_batch(&self) -> bool {
        self.room == 0
    }

    pub fn is_congested(&self) -> bool {
        self.items.len() as u64 > CONGESTED
    }

    /// Starts the grace period of everything in the bin, and helps earlier ones along.
    pub fn seal(&mut self, guard: &Guard, next_batch_weight: u64) {
        self.least_weight = next_batch_weight.div_ceil(BATCH);
        self.room = next_batch_weight;
        let retired = self.retired();
        if self.sealed < retired {
            self.sealed = retired;
            let safe = Arc::clone(&self.safe);
            // Release pairs with the Acquire in `free_ripe`: the readers' unpinning, which the
            // collector has seen, comes before the free. Not `fetch_max`, which ThreadSanitizer
            // cannot see: it would report the free as a race.
            guard.defer(move || {
                safe.fetch_update(Release, Relaxed, |old| (old < retired).then_some(retired))
            });
        }
        epoch::let_advance();
        // Otherwise the closure would wait in this thread's bag, for ever if the thread idles.
        guard.flush();
    }

    /// Runs users' `Drop` code, so call it unpinned.
    pub fn free_ripe(&mut self) {
        let ripe = self.safe.load(Acquire) - self.freed;
        let nesting = FREEING.with(Cell::get);
        if ripe > 0 && nesting < MAX_NESTING {
            FREEING.with(|freeing| freeing.set(nesting + 1));
            self.drop_oldest(ripe as usize);
            FREEING.with(|freeing| freeing.set(nesting));
        }
        if self.items.capacity() / 8 > self.items.len().max(BATCH as usize) {
            self.items.shrink_to(2 * self.items.len());
        }
    }

    fn drop_oldest(&mut self, count: usize) {
        self.freed += count as u64;
        for item in self.items.drain(..count) {
            contain_panic(|| match item {
                Retired::Entry(entry)
                    if self.blanks.len() < BLANK_BYTES / size_of::<Entry<K, V>>() =>
                {
                    if let Some(blank) = entry.recycle() {
                        self.blanks.push(blank);
                    }
                }
                other => drop(other),
            });
        }
    }
}

impl<K, V, P> Drop for Bin<K, V, P> {
    /// A bin drops with its table, when no reader is left.
    fn drop(&mut self) {
        self.drop_oldest(self.items.len());
    }
}
