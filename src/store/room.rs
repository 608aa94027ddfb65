//! Making room: unused capacity is spent first, then expired entries, and live ones last.

use super::removal::RemovalCause;
use super::{Edit, Store};
use crate::clock::Nanos;
use crate::table::{EntryRef, SHARDS};

/// How many entries one write looks at, beyond its first shard, in search of expired ones.
const SWEEP_LIMIT: usize = 16_384;

impl<K, V> Store<K, V> {
    pub(crate) fn set_capacity(&self, capacity: u64) {
        let now = self.expiry.clock.precise();
        // Expired entries leave before live ones.
        if capacity < self.budget.used() && self.deadlines.any_due(now) {
            (0..SHARDS).for_each(|shard| _ = self.edit().sweep(shard));
        }
        self.budget.set_capacity(capacity);
        self.size_garbage_batches();
        self.edit().pay_overdraft(None);
        // Later sweeps shrink the shards that have become sparse.
        (0..SHARDS).for_each(|shard| self.deadlines.note(shard, 0));
    }
}

impl<K, V> Edit<'_, K, V> {
    /// Pays for `stored`, which weighs `owed` more than what it replaced, or banks the difference.
    #[inline(never)]
    pub(super) fn settle_weight(&self, stored: EntryRef<K, V>, mut owed: i64, is_new_key: bool) {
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
                && let Some(victim) = turn.evict(Some(stored.ident))
            {
                owed -= self.account_for(victim, RemovalCause::Evicted, Some(stored.born));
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
            let evicted = || {
                Some(self.account_for(evictor.turn(self).evict(keep)?, RemovalCause::Evicted, None))
            };
            let Some(paid) = collected.or_else(evicted) else { break };
            budget.add_to_pool(paid);
        }
    }
}
