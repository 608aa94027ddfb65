//! One caller's way to a value that was not a plain hit.

use super::hit::is_overdue;
use crate::clock::{NEVER, after};
use crate::error::{Failure, LoadError};
use crate::eviction::record_use;
use crate::expiry::{Freshness, has_failed_since_expiry};
use crate::flight::{Flight, Load, Outcome, Timer, nesting};
use crate::key::ToKey;
use crate::stats::Counter;
use crate::store::Store;
use crate::sync::Arc;
use crate::table::{EntryRef, Ident, KeyHash, SharedEntry};

pub(crate) type Answer<K, V> = Result<SharedEntry<K, V>, Failure>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Read,
    /// A read that should refresh, if it wins the *refreshing* bit.
    DrawFired,
    /// A load is wanted however fresh the value is.
    Reload,
}

pub(crate) enum Step<K, V> {
    Done(Answer<K, V>),
    /// The caller has published this load, and must make it a [`Lead`](super::Lead) at once. The
    /// entry is there if the load is a refresh that the caller need not wait for.
    Lead(Arc<Load<K, V>>, Option<SharedEntry<K, V>>),
    /// The caller has joined this load.
    Wait(Arc<Load<K, V>>),
}

/// What one look at the slot came to.
enum Look<K, V> {
    Decided(Step<K, V>),
    Overdue(Arc<Load<K, V>>),
    Raced,
}

pub(crate) struct Request<'a, K, V, Q: ?Sized> {
    pub(super) store: &'a Store<K, V>,
    pub(super) hash: KeyHash,
    pub(super) key: &'a Q,
    pub intent: Intent,
    /// The caller cannot take an error, so it outlasts limits and others' failures.
    pub(super) is_infallible: bool,
    pub patience: Timer,
    ignores_remembered: bool,
    is_counted: bool,
}

impl<'a, K: Eq, V, Q: ToKey<K> + ?Sized> Request<'a, K, V, Q> {
    #[inline]
    pub(crate) fn new(store: &'a Store<K, V>, hash: KeyHash, key: &'a Q, intent: Intent) -> Self {
        let is_reload = intent == Intent::Reload;
        let patience = Timer::new(store.shields.wait_timeout);
        Self {
            store,
            hash,
            key,
            intent,
            is_infallible: false,
            patience,
            ignores_remembered: is_reload,
            is_counted: is_reload,
        }
    }

    #[inline]
    pub(crate) fn infallible(self) -> Self {
        Self { is_infallible: true, patience: Timer::Never, ignores_remembered: true, ..self }
    }

    /// A caller that is `gathering` a batch may join that batch's loads, for a key that it repeats.
    #[inline]
    pub(crate) fn begin(&mut self, gathering: Option<usize>) -> Step<K, V> {
        let step = loop {
            match self.look(gathering) {
                Look::Decided(step) => break step,
                Look::Overdue(load) => self.store.fail(&load, &Failure::TimedOut),
                Look::Raced => {}
            }
        };
        if !std::mem::replace(&mut self.is_counted, true) {
            let tally = self.store.counters.own();
            let is_hit = matches!(step, Step::Done(Ok(_)) | Step::Lead(_, Some(_)));
            tally.count(if is_hit { Counter::Hits } else { Counter::Misses });
            tally.add(Counter::SharedLoads, matches!(step, Step::Wait(_)).into());
        }
        step
    }

    #[inline]
    fn look(&self, gathering: Option<usize>) -> Look<K, V> {
        let Self { store, hash, key, .. } = *self;
        let writer = store.table.writer();
        // A value's `Drop` that asked for our key would wait for a load that we have yet to run.
        writer.free_nothing();
        let new_load = |is_refresh| {
            let key = key.to_key();
            let flight = Flight::new(is_refresh, store.marks_of(&key));
            (key, flight)
        };
        let Some(slot) = writer.slot(hash, |node| key.equivalent(node.key())) else {
            store.evictor.prefetch_history(hash);
            let (key, flight) = new_load(false);
            let load = writer.start_load(Ident::new(hash, 0), key, flight);
            return load.map_or(Look::Raced, |load| Look::Decided(Step::Lead(load, None)));
        };

        let now = &mut store.expiry.clock.now();
        let entry = slot.node().entry();
        let freshness = entry.map_or(Freshness::Dead, |entry| store.expiry.freshness(entry, now));
        let is_servable = matches!(freshness, Freshness::Fresh | Freshness::Revalidate);
        let offer = entry.filter(|_| self.intent != Intent::Reload);
        let serve = |entry| Look::Decided(Step::Done(Ok(self.serve(entry, freshness))));

        // Once a reload has failed, only the caller who retries waits to see whether it fails again.
        let is_in_outage = |entry: &EntryRef<K, V>| {
            freshness == Freshness::Fallback && has_failed_since_expiry(entry)
        };

        if let Some(load) = slot.node().share_pending() {
            let remembered = load.state.remembered.get();
            let is_outdated =
                remembered.is_some_and(|it| self.ignores_remembered || !now.is_before(it.until));
            return if is_outdated || load.state.marks.any_revoked() {
                slot.remove_pending();
                Look::Raced
            } else if let Some(remembered) = remembered {
                Look::Decided(Step::Done(Err(remembered.failure.clone())))
            } else if let frame = store.frame(&load)
                && nesting::is_inside_load(frame)
                && gathering != Some(frame.load)
            {
                Look::Decided(Step::Done(Err(Failure::Recursive)))
            } else if is_overdue(&load, now) {
                Look::Overdue(load)
            } else if let Some(entry) = offer.filter(|entry| is_servable || is_in_outage(entry)) {
                serve(entry)
            } else if load.state.join() {
                if let Some(limiter) = &store.shields.limiter
                    && nesting::is_inside_cache(store.address())
                {
                    limiter.expedite(&load.state.queue_place);
                }
                Look::Decided(Step::Wait(load))
            } else {
                Look::Raced
            };
        }

        if let Some(entry) = offer {
            // A value that replaced the one we drew for is still calm, as is one that backs off.
            let wants_load = match freshness {
                Freshness::Fresh => {
                    self.intent == Intent::DrawFired && store.expiry.may_reload(&entry, now)
                }
                Freshness::Revalidate => {
                    store.expiry.may_reload(&entry, now) && store.has_room_to_refresh()
                }
                Freshness::Fallback => store.expiry.may_reload(&entry, now),
                Freshness::Dead => true,
            };
            if !wants_load {
                return serve(entry);
            }
        }
        let (key, flight) = new_load(is_servable);
        slot.start_refresh(key, flight).map_or(Look::Raced, |load| {
            let current = offer.filter(|_| is_servable).map(|entry| self.serve(entry, freshness));
            // A reload of an expired value is a use of its key, which the new value inherits.
            entry.filter(|_| current.is_none()).inspect(|entry| record_use(entry));
            Look::Decided(Step::Lead(load, current))
        })
    }

    fn serve(&self, entry: EntryRef<K, V>, freshness: Freshness) -> SharedEntry<K, V> {
        let expiry = &self.store.expiry;
        record_use(&entry);
        expiry.touch(entry, &mut expiry.clock.now());
        if freshness != Freshness::Fresh {
            self.store.counters.own().count(Counter::StaleServed);
        }
        entry.share()
    }

    /// Waits for a load that the caller has joined. `None` means: begin again.
    pub(crate) async fn wait(&mut self, load: &Load<K, V>) -> Option<Answer<K, V>> {
        let Store { expiry, shields, .. } = self.store;
        let mut outcome = load.state.signal().wait();
        loop {
            // A load that still queues has no deadline yet, and cannot pass it before we look again.
            let deadline = Some(load.state.deadline()).filter(|&deadline| deadline != NEVER);
            let mut watchdog = Timer::new(match deadline {
                _ if load.state.is_finished() => NEVER,
                Some(deadline) => deadline.saturating_sub(expiry.clock.precise()),
                None => shields.load_timeout,
            });
            let watched = std::pin::pin!(watchdog.limit(&mut outcome));
            match self.patience.limit(watched).await {
                None => return Some(Err(Failure::TimedOut)),
                Some(None) if deadline == Some(load.state.deadline()) => {
                    self.store.fail(load, &Failure::TimedOut)
                }
                Some(None) => {}
                Some(Some(Outcome::Loaded(entry))) => return Some(Ok(entry.clone())),
                Some(Some(Outcome::Failed(failure))) => return Some(Err(failure.clone())),
                Some(Some(Outcome::Abandoned)) => return None,
            }
        }
    }

    /// Turns an answer into the caller's result. `None` means: the failure was not one that this
    /// caller can take, so begin again.
    #[inline]
    pub(crate) fn conclude<E: Send + Sync + 'static>(
        &mut self,
        answer: Answer<K, V>,
        own_refresh: bool,
    ) -> Option<Result<SharedEntry<K, V>, LoadError<E>>> {
        match answer {
            Ok(entry) => Some(Ok(entry)),
            Err(Failure::Recursive) => Some(Err(LoadError::Recursive)),
            Err(failure) => {
                self.ignores_remembered = true;
                let error = failure.downcast().filter(|_| !self.is_infallible)?;
                Some(self.fallback(own_refresh).ok_or(error))
            }
        }
    }

    /// The value to return in place of an error. It is looked up anew, so invalidation wins.
    #[cold]
    fn fallback(&self, own_refresh: bool) -> Option<SharedEntry<K, V>> {
        let expiry = &self.store.expiry;
        if self.intent == Intent::Reload || !own_refresh && expiry.stale_if_error == 0 {
            return None;
        }
        let reader = self.store.table.reader();
        let (_, entry) = reader.find_value(self.hash, |stored| self.key.equivalent(stored))?;
        let now = &mut expiry.clock.now();
        let freshness = expiry.freshness(entry, now);
        let may_serve = freshness != Freshness::Dead
            && now.is_before(after(entry.expires, expiry.stale_if_error));
        may_serve.then(|| self.serve(entry, freshness))
    }
}
