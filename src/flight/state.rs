//! The state of one load.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::limiter::QueuePlace;
use super::signal::Signal;
use crate::clock::{NEVER, Nanos};
use crate::error::Failure;
use crate::sync::{Acquire, AtomicU8, AtomicU64, Relaxed, Release};
use crate::table::{Marks, OnceBox, Pending, SharedEntry};

/// A load as it stands in its key's slot.
pub(crate) type Load<K, V> = Pending<K, V, Flight<K, V>>;

const JOINED: u8 = 1;
const FINISHED: u8 = 2;

pub(crate) enum Outcome<K, V> {
    Loaded(SharedEntry<K, V>),
    Failed(Failure),
    /// The leader went away. Waiters start again, and one of them leads.
    Abandoned,
}

/// A failure that answers for its key under `error_ttl`, for as long as the load keeps its slot.
pub(crate) struct Remembered {
    pub failure: Failure,
    pub until: Nanos,
    /// Its count is the number of failures that the cache remembers.
    pub _counted: Arc<()>,
}

pub(crate) struct Flight<K, V> {
    status: AtomicU8,
    /// Whether the old value could still be served when the load began.
    pub is_refresh: bool,
    /// Made by the first waiter; most loads have none.
    signal: OnceBox<Signal<Outcome<K, V>>>,
    pub remembered: OnceBox<Remembered>,
    /// When `load_timeout` runs out. It publishes nothing, so Relaxed serves.
    deadline: AtomicU64,
    pub queue_place: QueuePlace,
    /// An address that names its batch, or zero. Only whoever gathers or runs that batch acts on it.
    batch: AtomicUsize,
    /// Taken before the load begins, so an `invalidate_tag` during it voids the result.
    pub marks: Marks,
}

impl<K, V> Flight<K, V> {
    #[inline]
    pub(crate) fn new(is_refresh: bool, marks: Marks) -> Self {
        Self {
            status: AtomicU8::new(0),
            is_refresh,
            signal: OnceBox::default(),
            remembered: OnceBox::default(),
            deadline: AtomicU64::new(NEVER),
            queue_place: QueuePlace::default(),
            batch: 0.into(),
            marks,
        }
    }

    /// Asks for the outcome to be kept. False if it is too late for that.
    pub(crate) fn join(&self) -> bool {
        self.signal();
        // Acquire pairs with `finish`: if we are late, we see what it did to the table. The signal
        // needs no ordering from here, since its box settles on one whoever fills it.
        self.status.fetch_or(JOINED, Acquire) & FINISHED == 0
    }

    /// Set only if somebody has [joined](Self::join).
    pub(crate) fn signal(&self) -> &Signal<Outcome<K, V>> {
        self.signal.get_or_init(Signal::default)
    }

    /// Wakes the waiters. Only the first call counts, and returns true.
    #[inline]
    pub(crate) fn finish(&self, outcome: impl FnOnce() -> Outcome<K, V>) -> bool {
        // Release pairs with the Acquire in `join`.
        let status = self.status.fetch_or(FINISHED, Release);
        if status == JOINED {
            self.signal().set(outcome());
        }
        status & FINISHED == 0
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.status.load(Relaxed) & FINISHED != 0
    }

    #[inline]
    pub(crate) fn batch(&self) -> Option<usize> {
        Some(self.batch.load(Relaxed)).filter(|&batch| batch != 0)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn set_batch(&self, batch: usize) {
        self.batch.store(batch, Relaxed);
    }

    /// [`NEVER`] until the loader starts.
    #[inline]
    pub(crate) fn deadline(&self) -> Nanos {
        self.deadline.load(Relaxed)
    }

    pub(crate) fn set_deadline(&self, deadline: Nanos) {
        self.deadline.store(deadline, Relaxed);
    }
}
