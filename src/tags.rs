//! Tags: each has one [`Mark`] that its entries and loads share, so voiding them is one store.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use crate::sync::{AtomicI32, Relaxed};
use crate::table::{Ident, KeyHash, Mark, Marks, Parts, SHARDS, Slot, Table, Timing, Writer};

pub(crate) type Tagger<K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync>;

/// Models must repeat exactly.
#[cfg(loom)]
type Hasher = foldhash::fast::FixedState;
#[cfg(not(loom))]
type Hasher = foldhash::fast::RandomState;

type Registry<'t> = Writer<'t, String, Weak<Mark>, ()>;

/// The current mark of each tag in use.
pub(crate) struct Tags<K> {
    tagger: Tagger<K>,
    marks: Table<String, Weak<Mark>, ()>,
    hasher: Hasher,
    until_cleaning: Box<[AtomicI32]>,
}

impl<K> Tags<K> {
    pub(crate) fn new(tagger: Tagger<K>) -> Self {
        let until_cleaning = (0..SHARDS).map(|_| AtomicI32::new(0)).collect();
        Self { tagger, marks: Table::default(), hasher: Hasher::default(), until_cleaning }
    }

    pub(crate) fn names(&self, key: &K) -> Vec<String> {
        (self.tagger)(key)
    }

    pub(crate) fn marks_of(&self, key: &K) -> Marks {
        self.names(key).iter().map(|tag| self.current_mark(tag)).collect()
    }

    /// Whether anything had the tag. The next user of the tag makes a new mark.
    pub(crate) fn revoke(&self, tag: &str) -> bool {
        let registry = self.marks.writer();
        let mark = self.slot(&registry, tag).and_then(|slot| live_mark(&slot));
        mark.inspect(|mark| mark.revoke()).is_some()
    }

    fn current_mark(&self, tag: &str) -> Arc<Mark> {
        let registry = self.marks.writer();
        loop {
            let slot = self.slot(&registry, tag);
            if let Some(mark) = slot.as_ref().and_then(live_mark) {
                return mark;
            }
            let mark = Arc::new(Mark::default());
            let ident = Ident::new(self.hash(tag), 0);
            let (key, value) = (tag.to_owned(), Arc::downgrade(&mark));
            let draft =
                registry.draft(ident, Parts { key, value, timing: Timing::default(), extra: None });
            let stored = match slot {
                Some(slot) => slot.put(draft),
                None => {
                    self.make_room(ident.hash().shard());
                    registry.insert(draft)
                }
            };
            if stored.is_ok() {
                return mark;
            }
        }
    }

    /// Cleans a shard each time it has doubled, so unused tags never outnumber the others by much.
    fn make_room(&self, shard: usize) {
        if self.until_cleaning[shard].fetch_sub(1, Relaxed) <= 0 {
            self.forget_unused(shard);
        }
    }

    fn forget_unused(&self, shard: usize) {
        let registry = self.marks.writer();
        let kept = registry.slots(shard).filter(|slot| live_mark(slot).is_some() || !slot.remove());
        let kept = kept.count();
        registry.shrink(shard, kept);
        self.until_cleaning[shard].store(kept.try_into().unwrap_or(i32::MAX), Relaxed);
    }

    pub(crate) fn forget_all_unused(&self) {
        (0..SHARDS).for_each(|shard| self.forget_unused(shard));
        self.marks.free_all_garbage();
    }

    fn hash(&self, tag: &str) -> KeyHash {
        KeyHash::new(self.hasher.hash_one(tag))
    }

    fn slot<'w, 't>(&self, registry: &'w Registry<'t>, tag: &str) -> Option<TagSlot<'w, 't>> {
        registry.slot(self.hash(tag), |node| node.key() == tag)
    }
}

type TagSlot<'w, 't> = Slot<'w, 't, String, Weak<Mark>, ()>;

fn live_mark(slot: &TagSlot) -> Option<Arc<Mark>> {
    slot.node().entry()?.value.upgrade().filter(|mark| !mark.is_revoked())
}
