//! Telling the listener.

use std::cell::{Cell, RefCell};

use super::Store;
use crate::stats::Counter;
use crate::sync::contain_panic;
use crate::table::SharedEntry;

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
    pub removed: RefCell<Vec<(SharedEntry<K, V>, RemovalCause)>>,
    pub chores_due: Cell<bool>,
}

impl<K, V> Aftermath<'_, K, V> {
    #[inline(never)]
    fn pay(&mut self) {
        if let Some(listener) = &self.store.hooks.on_removal {
            for (entry, cause) in self.removed.take() {
                contain_panic(|| listener(&entry.key, &entry.value, cause));
                contain_panic(|| drop(entry));
            }
        }
        if self.chores_due.get() {
            self.store.do_chores(Counter::Writes);
        }
    }
}

impl<K, V> Drop for Aftermath<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        if self.chores_due.get() || !self.removed.get_mut().is_empty() {
            self.pay();
        }
    }
}
