//! `max_concurrent_loads`: a first-come queue for the backend.
//!
//! A load that a running loader needs starts at once, even over the limit. Otherwise loaders could
//! hold every permit while they wait for loads that have none.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::sync::{AtomicBool, AtomicU64, Mutex, MutexGuard, Relaxed, lock};

const NOT_QUEUED: u64 = 0;
const EXPEDITED: u64 = u64::MAX;

/// Where a load stands in the queue. Used only under the limiter's lock, hence Relaxed.
#[derive(Default)]
pub(crate) struct QueuePlace(AtomicU64);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    /// A refresh: now or not at all.
    IfIdle,
    Queue,
    /// Queue, even if the queue is full.
    Insist,
    /// On behalf of a running loader.
    Nested,
}

pub(crate) struct Limiter {
    max_running: usize,
    max_queued: usize,
    state: Mutex<State>,
    /// A hint that lets hits skip a refresh without the lock.
    is_full: AtomicBool,
}

#[derive(Default)]
struct State {
    running: usize,
    /// A place leaves the queue when it is granted. Loads queue only while `running` is at the limit.
    queue: BTreeMap<u64, Waker>,
    last_place: u64,
}

/// A place in the queue, and then the right to run a loader.
pub(crate) struct Permit {
    limiter: Arc<Limiter>,
    place: u64,
}

impl Limiter {
    pub(crate) fn new(max_running: usize, max_queued: usize) -> Self {
        Self { max_running, max_queued, state: Mutex::default(), is_full: AtomicBool::new(false) }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Asks for one call to the backend, on behalf of the loads at `places`. `None` is a refusal.
    pub(crate) fn request<'p>(
        self: &Arc<Self>,
        admission: Admission,
        places: impl Iterator<Item = &'p QueuePlace> + Clone,
    ) -> Option<Permit> {
        let mut state = match admission {
            Admission::IfIdle => self.state.try_lock().ok()?,
            _ => lock(&self.state),
        };
        let is_urgent = admission == Admission::Nested
            || places.clone().any(|place| place.0.load(Relaxed) == EXPEDITED);
        let mut place = NOT_QUEUED;
        if is_urgent || state.running < self.max_running {
            state.running += 1;
        } else if admission == Admission::Insist
            || admission == Admission::Queue && state.queue.len() < self.max_queued
        {
            state.last_place += 1;
            place = state.last_place;
            state.queue.insert(place, Waker::noop().clone());
            places.for_each(|queued| queued.0.store(place, Relaxed));
        } else {
            return None;
        }
        self.unlock(state, None);
        Some(Permit { limiter: Arc::clone(self), place })
    }

    /// Lets a load start now, because a running loader waits for it.
    pub(crate) fn expedite(&self, place: &QueuePlace) {
        let mut state = lock(&self.state);
        let granted = state.queue.remove(&place.0.swap(EXPEDITED, Relaxed));
        self.unlock(state, granted);
    }

    fn unlock(&self, mut state: MutexGuard<State>, granted: Option<Waker>) {
        state.running += usize::from(granted.is_some());
        self.is_full.store(state.running >= self.max_running, Relaxed);
        drop(state);
        granted.into_iter().for_each(Waker::wake);
    }
}

impl Permit {
    pub(crate) fn granted(&self) -> impl Future<Output = ()> + Unpin {
        poll_fn(|context| {
            if self.place == NOT_QUEUED {
                return Poll::Ready(());
            }
            // Declared before the guard, so that the displaced waker drops outside the lock.
            let mut waker = context.waker().clone();
            let mut state = lock(&self.limiter.state);
            let Some(queued) = state.queue.get_mut(&self.place) else { return Poll::Ready(()) };
            std::mem::swap(queued, &mut waker);
            Poll::Pending
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.limiter.state);
        let never_granted = state.queue.remove(&self.place);
        state.running -= usize::from(never_granted.is_none());
        let has_room = state.running < self.limiter.max_running;
        let next = has_room.then(|| state.queue.pop_first()).flatten();
        self.limiter.unlock(state, next.map(|(_, waker)| waker));
    }
}
