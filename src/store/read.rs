//! The hit path.

use equivalent::Equivalent;

use super::{CHORE_PERIOD, Node, Reader, Store};
use crate::clock::Now;
use crate::eviction::record_use;
use crate::expiry::{Freshness, is_settled};
use crate::stats::Counter;
use crate::table::{Entry, EntryRef, KeyHash, SharedEntry};

impl<K, V> Store<K, V> {
    /// Looks a key up, counts the read, and shows `view` the entry if it is fresh.
    #[inline(always)]
    pub(crate) fn read<Q: Equivalent<K> + ?Sized, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        view: impl FnOnce(EntryRef<K, V>) -> R,
    ) -> Option<R> {
        let reader = self.reader_for(hash);
        let Some(entry) = self.fresh(&reader, hash, key, is_settled) else {
            drop(reader);
            self.count_read(Counter::Misses);
            return None;
        };
        Some(self.finish_hit(view(entry), reader))
    }

    /// Pins the thread. The pin is a barrier that loads wait behind, so the group is asked for first.
    #[inline(always)]
    pub(crate) fn reader_for(&self, hash: KeyHash) -> Reader<'_, K, V> {
        self.table.prefetch_group(hash);
        self.table.reader()
    }

    /// The key's entry if it is fresh. It counts as used.
    #[inline(always)]
    pub(crate) fn fresh<'r, Q: Equivalent<K> + ?Sized>(
        &self,
        reader: &'r Reader<K, V>,
        hash: KeyHash,
        key: &Q,
        is_settled: impl FnOnce(&Entry<K, V>) -> bool,
    ) -> Option<EntryRef<'r, K, V>> {
        let (_, entry) = reader.find_value(hash, |stored| key.equivalent(stored))?;
        (is_settled(&entry) || self.check_unsettled(entry)).then(|| {
            record_use(&entry);
            entry
        })
    }

    #[cold]
    #[inline(never)]
    fn check_unsettled(&self, entry: EntryRef<K, V>) -> bool {
        self.touch_if_fresh(entry, &mut self.expiry.now_for(&entry))
    }

    #[inline]
    pub(crate) fn touch_if_fresh(&self, entry: EntryRef<K, V>, now: &mut Now) -> bool {
        let is_fresh = self.expiry.freshness(entry, now) == Freshness::Fresh;
        if is_fresh {
            self.expiry.touch(entry, now);
        }
        is_fresh
    }

    #[inline(always)]
    pub(crate) fn finish_hit<R>(&self, viewed: R, reader: Reader<K, V>) -> R {
        drop(reader);
        self.count_read(Counter::Hits);
        viewed
    }

    /// Call it unpinned: it may do chores.
    #[inline(always)]
    fn count_read(&self, counter: Counter) {
        if self.counters.own().count(counter).is_multiple_of(CHORE_PERIOD) {
            self.do_chores(counter);
        }
    }

    /// For a look that does not count as a read.
    #[inline]
    pub(crate) fn is_fresh(&self, entry: EntryRef<K, V>) -> bool {
        is_settled(&entry)
            || self.expiry.freshness(entry, &mut self.expiry.clock.now()) == Freshness::Fresh
    }

    /// Adds a shard's entries, fresh or not, to `entries`.
    pub(crate) fn share_shard(&self, shard: usize, entries: &mut Vec<SharedEntry<K, V>>) {
        let reader = self.table.reader();
        entries.extend(reader.nodes(shard).filter_map(Node::entry).map(EntryRef::share));
    }
}
