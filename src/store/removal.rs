//! Telling the listener.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

use super::Store;
use crate::stats::Counter;
use crate::sync::contain_panic;
use crate::table::{EntryRef, SharedEntry};

/// Why a value left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// By `invalidate`, `remove`, `compute`, `clear`, `invalidate_if` or `invalidate_tag`.
    Invalidated,
    /// By a newer value of its key.
    Replaced,
    /// It was past its TTL or its `time_to_idle`, whatever then removed it.
    Expired,
    /// To make room.
    Evicted,
}

/// What a write owes once it has unpinned. It is paid on drop, so also after a panic.
pub(super) struct Aftermath<'s, K, V> {
    pub store: &'s Store<K, V>,
    /// It owns no memory unless `is_owed`, which spares most writes a destructor.
    removed: ManuallyDrop<RefCell<Vec<Removal<K, V>>>>,
    chores_due: bool,
    is_owed: Cell<bool>,
}

type Removal<K, V> = (SharedEntry<K, V>, RemovalCause);

impl<'s, K, V> Aftermath<'s, K, V> {
    #[inline(always)]
    pub fn new(store: &'s Store<K, V>, chores_due: bool) -> Self {
        Self { store, removed: ManuallyDrop::default(), chores_due, is_owed: Cell::new(chores_due) }
    }

    #[inline(never)]
    pub fn notify_later(&self, entry: EntryRef<K, V>, cause: RemovalCause) {
        self.is_owed.set(true);
        self.removed.borrow_mut().push((entry.share(), cause));
    }

    #[inline(never)]
    fn pay(&mut self) {
        if let Some(listener) = &self.store.hooks.on_removal {
            for (entry, cause) in self.removed.take() {
                contain_panic(|| listener(&entry.key, &entry.value, cause));
                contain_panic(|| drop(entry));
            }
        }
        if self.chores_due {
            self.store.do_chores(Counter::Writes);
        }
    }
}

impl<K, V> Drop for Aftermath<'_, K, V> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_owed.get() {
            self.pay();
        }
    }
}
