//! One pinned stretch of writing. Every value enters and leaves the table through here, so the
//! budget, the tickets, the counters and the listener hear of each exactly once.

use std::cell::Cell;
use std::ops::Deref;

use equivalent::Equivalent;

use super::removal::{Aftermath, RemovalCause};
use super::{CHORE_PERIOD, Store};
use crate::clock::Nanos;
use crate::eviction::{Turn, countable};
use crate::flight::Flight;
use crate::stats::{Counter, Tally};
use crate::sync::Relaxed;
use crate::table::{self, Draft, EntryRef, Ident, KeyHash, Parts, Writer};

/// How many entries one write looks at, beyond its first shard, in search of expired ones.
const SWEEP_LIMIT: usize = 16_384;

pub(crate) type Slot<'w, 's, K, V> = table::Slot<'w, 's, K, V, Flight<K, V>>;

pub(crate) struct Edit<'s, K, V> {
    // The writer unpins before the aftermath runs listeners, so it must be declared first.
    writer: Writer<'s, K, V, Flight<K, V>>,
    aftermath: Aftermath<'s, K, V>,
    pub(super) tally: &'s Tally,
    now: Cell<Option<Nanos>>,
}

pub(crate) enum Put<'w, K, V> {
    Stored(EntryRef<'w, K, V>),
    /// Too heavy, or dead on arrival. The key's old value and load are gone all the same.
    Unfit(Draft<K, V>),
    /// The slot changed first. Look the key up again.
    Raced(Draft<K, V>),
}

impl<K, V> Store<K, V> {
    #[inline(always)]
    pub(crate) fn edit(&self) -> Edit<'_, K, V> {
        let tally = self.counters.own();
        let aftermath =
            Aftermath::new(self, tally.count(Counter::Writes).is_multiple_of(CHORE_PERIOD));
        Edit { writer: self.table.writer(), aftermath, tally, now: Cell::new(None) }
    }
}

impl<'s, K, V> Deref for Edit<'s, K, V> {
    type Target = Writer<'s, K, V, Flight<K, V>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.writer
    }
}

impl<'s, K, V> Edit<'s, K, V> {
    #[inline]
    pub(super) fn store(&self) -> &'s Store<K, V> {
        self.aftermath.store
    }

    #[inline(always)]
    pub(crate) fn slot_of<Q: Equivalent<K> + ?Sized>(
        &self,
        hash: KeyHash,
        key: &Q,
    ) -> Option<Slot<'_, 's, K, V>> {
        self.slot(hash, |node| key.equivalent(node.key()))
    }

    #[inline(always)]
    pub(crate) fn draft(&self, hash: KeyHash, parts: Parts<K, V>) -> Draft<K, V> {
        self.writer.draft(Ident::new(hash, self.tally.serial()), parts)
    }

    /// Stores `draft` in its key's slot, or in a new one, and makes room for it.
    #[inline(always)]
    pub(crate) fn put<'w>(
        &'w self,
        slot: Option<Slot<'w, 's, K, V>>,
        draft: Draft<K, V>,
    ) -> Put<'w, K, V>
    where
        K: Eq,
    {
        let store = self.store();
        let (new, deadline) = (draft.borrow(), store.expiry.deadline(draft.borrow()));
        if new.weight() > store.budget.capacity() || deadline <= new.born {
            let is_cleared = slot.is_none_or(|slot| self.remove(&slot, RemovalCause::Replaced));
            return if is_cleared { Put::Unfit(draft) } else { Put::Raced(draft) };
        }
        let old = slot.as_ref().and_then(|slot| slot.node.entry());
        let stored = match slot {
            Some(slot) => slot.put(draft),
            None => self.insert(draft),
        };
        let stored = match stored {
            Ok(stored) => stored,
            Err(draft) => return Put::Raced(draft),
        };

        if store.hooks.on_removal.is_none() {
            self.now.set(Some(stored.born));
        }
        store
            .deadlines
            .note(stored.ident.hash().shard(), if is_revoked(stored) { 0 } else { deadline });
        self.tally.count(Counter::Entries);
        let freed = old.map_or(0, |old| self.account_for(old, RemovalCause::Replaced));
        self.make_room_for(stored, countable(stored.weight()) - freed, old.is_none());
        Put::Stored(stored)
    }

    /// Removes the slot's value and cuts its load loose. False if the slot changed first.
    #[inline(always)]
    pub(crate) fn remove(&self, slot: &Slot<K, V>, cause: RemovalCause) -> bool {
        self.release_if(slot.remove(), slot, cause)
    }

    /// Like [`remove`](Self::remove), but a load carries on.
    pub(super) fn remove_entry(&self, slot: &Slot<K, V>, cause: RemovalCause) -> bool {
        self.release_if(slot.remove_entry(), slot, cause)
    }

    #[inline(always)]
    fn release_if(&self, is_removed: bool, slot: &Slot<K, V>, cause: RemovalCause) -> bool {
        if let Some(entry) = slot.node.entry().filter(|_| is_removed) {
            self.store().budget.deposit(self.account_for(entry, cause));
            self.store().evictor.turn(self).forget(1);
        }
        is_removed
    }

    /// Records that a value has left the table, and returns the weight that this frees.
    #[inline(always)]
    fn account_for(&self, entry: EntryRef<K, V>, cause: RemovalCause) -> i64 {
        let idle_until = entry.extra().map(|extra| extra.idle_until.load(Relaxed));
        let cause = if is_revoked(entry) {
            RemovalCause::Invalidated
        } else if cause == RemovalCause::Expired
            || self.is_past(idle_until.map_or(entry.expires, |idle| idle.min(entry.expires)))
        {
            self.tally.count(Counter::Expirations);
            RemovalCause::Expired
        } else {
            if cause == RemovalCause::Evicted {
                self.tally.count(Counter::Evictions);
            }
            cause
        };
        self.tally.add(Counter::Entries, 1u64.wrapping_neg());
        if self.store().hooks.on_removal.is_some() {
            self.aftermath.notify_later(entry, cause);
        }
        countable(entry.weight())
    }

    #[inline(always)]
    fn is_past(&self, moment: Nanos) -> bool {
        match self.now.get() {
            Some(now) => moment <= now,
            None => !self.store().expiry.clock.now().is_before(moment),
        }
    }

    #[inline(always)]
    fn make_room_for(&self, stored: EntryRef<K, V>, owed: i64, is_new_key: bool) {
        if is_new_key || owed != 0 {
            self.settle_weight(stored, owed, is_new_key);
        }
        if self.store().budget.overdraft() > 0 {
            self.pay_overdraft(Some(stored));
        }
    }

    #[inline(never)]
    fn settle_weight(&self, stored: EntryRef<K, V>, mut owed: i64, is_new_key: bool) {
        let Store { budget, evictor, deadlines, .. } = self.store();
        if owed > 0 {
            owed = budget.spend(owed);
        }
        if owed > 0 && deadlines.any_due(stored.born) {
            owed = self.expire_to_pay(owed, stored.born);
        }
        if is_new_key || owed > 0 {
            let mut turn = evictor.turn(self);
            if is_new_key {
                turn.admit(stored);
            }
            while owed > 0
                && let Some(freed) = self.evict(&mut turn, Some(stored.ident))
            {
                owed -= freed;
            }
        }
        match owed {
            0 => {}
            ..0 => budget.deposit(-owed),
            // Only removals that have yet to give their weight back leave nothing to evict.
            _ => budget.add_to_pool(-owed),
        }
    }

    #[cold]
    fn expire_to_pay(&self, mut owed: i64, now: Nanos) -> i64 {
        let mut looked_at = 0;
        while owed > 0
            && looked_at < SWEEP_LIMIT
            && let Some(shard) = self.store().deadlines.next_due(now)
        {
            looked_at += self.sweep(shard);
            owed = self.store().budget.spend(owed);
        }
        owed
    }

    /// Evicts until the cache is within its capacity, sparing `stored` if that can stay.
    #[cold]
    pub(super) fn pay_overdraft(&self, stored: Option<EntryRef<K, V>>) {
        let Store { budget, evictor, .. } = self.store();
        let keep =
            stored.filter(|entry| entry.weight() <= budget.capacity()).map(|entry| entry.ident);
        while let owed @ 1.. = budget.overdraft() {
            let collected =
                Some(budget.spend(owed)).filter(|&rest| rest < owed).map(|rest| owed - rest);
            let Some(paid) = collected.or_else(|| self.evict(&mut evictor.turn(self), keep)) else {
                break;
            };
            budget.add_to_pool(paid);
        }
    }

    #[inline(always)]
    fn evict(&self, turn: &mut Turn<K, V, Flight<K, V>>, keep: Option<Ident>) -> Option<i64> {
        turn.evict(keep).map(|victim| self.account_for(victim, RemovalCause::Evicted))
    }
}

#[inline]
fn is_revoked<K, V>(entry: EntryRef<K, V>) -> bool {
    entry.extra().is_some_and(|extra| extra.marks.any_revoked())
}
