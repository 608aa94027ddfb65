//! The table itself: its shards, and the garbage that it owns.

use std::marker::PhantomData;
use std::ptr;
use std::time::{Duration, Instant};

use super::entry::SharedEntry;
use super::epoch;
use super::garbage::{Bin, is_freeing};
use super::group::{Group, Groups, prefetch_home};
use super::hash::{KeyHash, SHARDS};
use super::pending::Pending;
use super::per_thread::PerThread;
use super::try_lock::TryLock;
use super::word::Node;
use crate::sync::{self, Arc, AtomicI32, AtomicPtr, AtomicU64, Relaxed, contain_panic};

/// How long [`Table::free_all_garbage`] gives pinned threads to move on.
const PATIENCE: Duration = Duration::from_millis(500);

/// The references that one slot holds.
type Owned<K, V, P> = (Option<SharedEntry<K, V>>, Option<Arc<Pending<K, V, P>>>);

/// Maps keys to values `V`, to loads with state `P`, or to both.
pub(crate) struct Table<K, V, P> {
    /// Packed [`Groups`], or null for a shard that holds nothing.
    pub(super) shards: [AtomicPtr<Group>; SHARDS],
    /// How many more nodes each shard may hold away from their home group. A hint: races may
    /// bring a rebuild forward or put it off.
    pub(super) room: Box<[AtomicI32]>,
    pub(super) bins: PerThread<TryLock<Bin<K, V, P>>>,
    /// Garbage of this weight makes a batch, however few the items.
    pub(super) batch_weight: AtomicU64,
    /// Invariant, since a shared table stores what it is given.
    _owns: PhantomData<std::sync::Mutex<Owned<K, V, P>>>,
}

impl<K, V, P> Default for Table<K, V, P> {
    fn default() -> Self {
        Self {
            shards: std::array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
            room: (0..SHARDS).map(|_| AtomicI32::new(0)).collect(),
            bins: PerThread::default(),
            batch_weight: AtomicU64::new(u64::MAX),
            _owns: PhantomData,
        }
    }
}

impl<K, V, P> Table<K, V, P> {
    pub(crate) fn set_batch_weight(&self, weight: u64) {
        self.batch_weight.store(weight, Relaxed);
    }

    /// Starts fetching the line that a lookup of `hash` reads first.
    #[inline(always)]
    pub(crate) fn prefetch_group(&self, hash: KeyHash) {
        if !cfg!(loom) {
            prefetch_home(self.shards[hash.shard()].load(Relaxed), hash);
        }
    }

    /// Moves one thread's garbage a step toward being freed. Threads take turns.
    pub(crate) fn free_some_garbage(&self, turn: u64) {
        if let Some(mut bin) = self.bins.by_turn(turn).and_then(TryLock::try_lock) {
            self.advance(&mut bin);
        }
    }

    /// Frees all that has been retired so far, unless a thread stays pinned for too long.
    pub(crate) fn free_all_garbage(&self) {
        let would_wait_for_itself = epoch::is_pinned() || is_freeing();
        let give_up =
            Instant::now() + if would_wait_for_itself { Duration::ZERO } else { PATIENCE };
        self.bins.for_each(&mut |bin| {
            let mut goal = None;
            for attempt in 0u32.. {
                if let Some(mut bin) = bin.try_lock() {
                    let goal = *goal.get_or_insert(bin.retired());
                    self.advance(&mut bin);
                    if bin.freed() >= goal {
                        break;
                    }
                }
                // Two epochs must pass, so the first few attempts are expected to fail.
                if attempt >= 3 {
                    if cfg!(loom) || Instant::now() >= give_up {
                        break;
                    }
                    sync::yield_now();
                }
            }
        });
    }

    fn advance(&self, bin: &mut Bin<K, V, P>) {
        if bin.freed() < bin.retired() {
            bin.seal(&epoch::pin(), self.batch_weight.load(Relaxed));
            bin.free_ripe();
        }
    }
}

impl<K, V, P> Drop for Table<K, V, P> {
    fn drop(&mut self) {
        for shard in &self.shards {
            // SAFETY: a shard's current groups are not garbage, and we free them last.
            let Some(groups) = (unsafe { Groups::new(shard.load(Relaxed)) }) else { continue };
            for place in groups.places() {
                // SAFETY: `&mut self` shuts everybody else out.
                let Some(node) = (unsafe { Node::<K, V, P>::new(place.word) }) else { continue };
                // SAFETY: the slot owns these references, and is never read again.
                let owned: Owned<K, V, P> = unsafe {
                    let entry = node.entry().map(|entry| SharedEntry::from_ptr(entry.as_ptr()));
                    let pending = place.word.pointer::<Pending<K, V, P>>();
                    (entry, node.pending().map(|_| Arc::from_raw(pending)))
                };
                contain_panic(|| drop(owned));
            }
            // SAFETY: `Groups::pack` leaked this box, and the borrow above has ended.
            drop(unsafe { Box::from_raw(groups.as_slice_ptr()) });
        }
    }
}
