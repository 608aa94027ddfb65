//! One capacity for the whole cache, without a counter that every write touches.
//!
//! Unused capacity lies in a shared pool or in a thread's purse. A writer that evicts passes the
//! victim's weight straight to its new entry, and touches neither. Nobody evicts while a purse
//! holds anything, so the capacity is usable in full.
//!
//! Amounts publish nothing, so their orderings are Relaxed.

use crate::sync::{AtomicBool, AtomicI64, AtomicU64, Padded, Relaxed, SeqCst};
use crate::table::PerThread;

/// Capacities and weights count as at most this, so that sums cannot overflow.
const MAX_WEIGHT: u64 = 1 << 52;

/// While the pool is deep, a thread draws enough for this many writes at once.
const WRITES_PER_DRAW: i64 = 32;

/// The pool is deep if it could serve this many such draws.
const DEEP: i64 = 128;

#[inline]
pub(crate) fn countable(weight: u64) -> i64 {
    weight.min(MAX_WEIGHT) as i64
}

pub(crate) struct Budget {
    capacity: AtomicU64,
    /// Negative while a writer still has to evict.
    pool: Padded<AtomicI64>,
    purses: PerThread<AtomicI64>,
    /// False if every purse is empty. A depositor fills a purse and then reads this; a collector
    /// clears this and then reads the purses. SeqCst makes one of them see the other.
    any_purse: Padded<AtomicBool>,
}

impl Budget {
    pub(crate) fn new(capacity: u64) -> Self {
        Self {
            capacity: AtomicU64::new(capacity),
            pool: Padded(AtomicI64::new(countable(capacity))),
            purses: PerThread::default(),
            any_purse: Padded(AtomicBool::new(false)),
        }
    }

    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    /// The caller then pays any [`overdraft`](Self::overdraft).
    pub(crate) fn set_capacity(&self, capacity: u64) {
        let old = self.capacity.swap(capacity, Relaxed);
        self.add_to_pool(countable(capacity) - countable(old));
    }

    pub(crate) fn used(&self) -> u64 {
        let mut unused = self.pool.load(Relaxed);
        self.purses.for_each(&mut |purse| unused += purse.load(Relaxed));
        (countable(self.capacity()) - unused).try_into().unwrap_or(0)
    }

    /// Pays what it can of `owed` from unused capacity, and returns the rest.
    #[inline]
    pub(crate) fn spend(&self, mut owed: i64) -> i64 {
        if self.any_purse.load(Relaxed) {
            owed -= take(self.purses.own(), owed);
        }
        if owed > 0 && self.pool.load(Relaxed) > 0 {
            owed -= self.draw(owed);
        }
        if owed > 0 && self.any_purse.load(Relaxed) {
            owed -= self.collect(owed);
        }
        owed
    }

    #[inline]
    pub(crate) fn deposit(&self, amount: i64) {
        self.purses.own().fetch_add(amount, SeqCst);
        if !self.any_purse.load(SeqCst) {
            // Relaxed: a collector that overwrites this comes after our load, so it sees the purse.
            self.any_purse.store(true, Relaxed);
        }
    }

    /// Above zero while the cache holds too much.
    #[inline]
    pub(crate) fn overdraft(&self) -> i64 {
        -self.pool.load(Relaxed)
    }

    pub(crate) fn add_to_pool(&self, amount: i64) {
        self.pool.fetch_add(amount, Relaxed);
    }

    fn draw(&self, owed: i64) -> i64 {
        if owed > self.pool.load(Relaxed) / (DEEP * WRITES_PER_DRAW) {
            return take(&self.pool, owed);
        }
        // Deposit first: a pause between the two steps must not make the cache look full.
        self.deposit(owed * (WRITES_PER_DRAW - 1));
        self.add_to_pool(-owed * WRITES_PER_DRAW);
        owed
    }

    /// Takes up to `owed` from the purses.
    #[cold]
    fn collect(&self, owed: i64) -> i64 {
        let mut taken = 0;
        self.purses.for_each(&mut |purse| taken += take(purse, owed - taken));
        if taken < owed {
            self.any_purse.store(false, SeqCst);
            self.purses.for_each(&mut |purse| {
                if purse.load(SeqCst) > 0 {
                    self.any_purse.store(true, SeqCst);
                }
            });
        }
        taken
    }
}

#[inline]
fn take(source: &AtomicI64, wanted: i64) -> i64 {
    let taking = |held: i64| Some(held.min(wanted)).filter(|&amount| amount > 0);
    let held = source.fetch_update(Relaxed, Relaxed, |held| Some(held - taking(held)?));
    held.map_or(0, |held| held.min(wanted))
}
