//! The hit path.

use equivalent::Equivalent;

use super::{CHORE_PERIOD, Node, Reader, Store};
use crate::eviction::record_use;
use crate::expiry::{Freshness, is_settled};
use crate::stats::Counter;
use crate::table::{Entry, EntryRef, KeyHash, SharedEntry};

impl<K, V> Store<K, V> {
    /// Looks a key up, counts the read, and shows `view` the entry if it is fresh.
    #[inline]
    pub(crate) fn read<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        view: impl FnOnce(EntryRef<K, V>) -> R,
    ) -> Option<R>
    where
        Q: Equivalent<K> + ?Sized,
    {
        let reader = self.table.reader();
        let viewed = self.fresh(&reader, hash, key, is_settled).map(view);
        drop(reader);
        self.count_read(if viewed.is_some() { Counter::Hits } else { Counter::Misses });
        viewed
    }

    /// The key's entry if it is fresh. It counts as used.
    #[inline]
    pub(crate) fn fresh<'r, Q: Equivalent<K> + ?Sized>(
        &self,
        reader: &'r Reader<K, V>,
        hash: KeyHash,
        key: &Q,
        is_settled: impl FnOnce(&Entry<K, V>) -> bool,
    ) -> Option<EntryRef<'r, K, V>> {
        let entry = find(reader, hash, key)?.entry()?;
        (is_settled(&entry) || self.touch_if_fresh(entry)).then(|| {
            record_use(&entry);
            entry
        })
    }

    /// Call it unpinned: it may do chores.
    #[inline]
    pub(crate) fn count_read(&self, counter: Counter) {
        if self.counters.own().count(counter).is_multiple_of(CHORE_PERIOD) {
            self.do_chores(counter);
        }
    }

    #[inline(never)]
    fn touch_if_fresh(&self, entry: EntryRef<K, V>) -> bool {
        let now = &mut self.expiry.clock.now();
        let is_fresh = self.expiry.freshness(entry, now) == Freshness::Fresh;
        if is_fresh {
            self.expiry.touch(entry, now);
        }
        is_fresh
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

#[inline]
pub(crate) fn find<'r, K, V, Q>(
    reader: &'r Reader<K, V>,
    hash: KeyHash,
    key: &Q,
) -> Option<Node<'r, K, V>>
where
    Q: Equivalent<K> + ?Sized,
{
    reader.find(hash, |node| key.equivalent(node.key()))
}
