//! The duty to finish a load.

use std::sync::Weak;
use std::time::Duration;

use crate::clock::{NEVER, Nanos, after};
use crate::error::Failure;
use crate::expiry::{Birth, Lifetime};
use crate::flight::{Admission, Load, nesting};
use crate::stats::Counter;
use crate::store::{Origin, Store};
use crate::sync::Arc;
use crate::table::Parts;

/// The way back to the store: a borrow, or a weak handle for a load that may outlive the cache.
pub(crate) trait Home<K, V> {
    fn visit<R>(&self, visit: impl FnOnce(&Store<K, V>) -> R) -> Option<R>;
}

impl<K, V> Home<K, V> for &Store<K, V> {
    #[inline]
    fn visit<R>(&self, visit: impl FnOnce(&Store<K, V>) -> R) -> Option<R> {
        Some(visit(self))
    }
}

impl<K, V> Home<K, V> for Weak<Store<K, V>> {
    fn visit<R>(&self, visit: impl FnOnce(&Store<K, V>) -> R) -> Option<R> {
        self.upgrade().map(|store| visit(&store))
    }
}

/// If it drops before its load has finished, a waiter takes over.
pub(crate) struct Lead<K, V, H: Home<K, V>> {
    home: H,
    pub load: Arc<Load<K, V>>,
}

impl<K, V, H: Home<K, V>> Lead<K, V, H> {
    #[inline]
    pub(crate) fn new(home: H, load: Arc<Load<K, V>>) -> Self {
        Self { home, load }
    }

    pub(crate) fn fail(&self, failure: &Failure) {
        self.home.visit(|store| store.fail(&self.load, failure));
    }
}

impl<K, V, H: Home<K, V>> Drop for Lead<K, V, H> {
    #[inline]
    fn drop(&mut self) {
        if !self.load.state.is_finished() {
            self.home.visit(|store| store.abandon(&self.load));
        }
    }
}

/// When a loader started and ended, on the cache's clock.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    ended: Nanos,
    took: Nanos,
}

impl<K: Eq, V> Store<K, V> {
    /// How a load that the current caller leads should queue.
    pub(crate) fn admission(&self, is_optional: bool) -> Admission {
        if is_optional {
            Admission::IfIdle
        } else if nesting::is_inside_cache(self.address()) {
            Admission::Nested
        } else {
            Admission::Queue
        }
    }

    /// Marks the start of one loader call for these loads, and returns the time.
    #[inline]
    pub(crate) fn start_run<'l>(&self, loads: impl IntoIterator<Item = &'l Load<K, V>>) -> Nanos
    where
        K: 'l,
        V: 'l,
    {
        let (tally, now) = (self.counters.own(), self.expiry.clock.precise());
        for load in loads {
            tally.count(Counter::Loads);
            tally.add(Counter::EarlyRefreshes, load.state.is_refresh.into());
            if self.shields.load_timeout != NEVER {
                load.state.set_deadline(after(now, self.shields.load_timeout));
            }
        }
        now
    }

    #[inline]
    pub(crate) fn end_run(&self, started: Nanos) -> Run {
        let ended = self.expiry.clock.precise();
        let took = ended.saturating_sub(started);
        self.counters.own().add_load_time(Duration::from_nanos(took));
        self.telemetry.load_ended(Duration::from_nanos(took));
        Run { ended, took }
    }

    /// Runs the weigher and `ttl_by`.
    #[inline]
    pub(crate) fn parts_loaded(
        &self,
        load: &Load<K, V>,
        key: K,
        value: V,
        version: u64,
        run: Run,
    ) -> Parts<K, V> {
        let birth = Birth { at: Some(run.ended), load_time: run.took, lifetime: Lifetime::Default };
        let origin = Origin { birth, marks: load.state.marks.clone(), version };
        self.parts(key, value, origin)
    }
}
