//! Lets a test see, and stop at, each atomic step that a thread takes inside the cache.

use std::cell::Cell;
use std::sync::atomic::Ordering;

pub(super) use std::sync::atomic as raw;

/// An access that is about to happen.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The address of the atomic.
    pub address: usize,
    /// True also for a CAS that will fail.
    pub is_write: bool,
}

type Observer = Box<dyn FnMut(Step)>;

thread_local! {
    static OBSERVER: Cell<Option<Observer>> = const { Cell::new(None) };
}

/// Runs `work`, and calls `observer` before each step that it takes on this thread.
pub fn observe<R>(observer: impl FnMut(Step) + 'static, work: impl FnOnce() -> R) -> R {
    OBSERVER.set(Some(Box::new(observer)));
    let result = work();
    OBSERVER.set(None);
    result
}

/// It has no size, so everything keeps its real layout.
#[derive(Default)]
pub(super) struct Watch {}

impl Watch {
    pub fn before_load<A>(&self, atomic: &A, _: Ordering) {
        report(atomic, false);
    }

    pub fn before_write<A>(&self, atomic: &A, _: Ordering) {
        report(atomic, true);
    }
}

fn report<A>(atomic: &A, is_write: bool) {
    if let Ok(Some(mut observer)) = OBSERVER.try_with(Cell::take) {
        observer(Step { address: std::ptr::from_ref(atomic).addr(), is_write });
        OBSERVER.set(Some(observer));
    }
}
