//! Starts threads together, so that their start-up is outside the timing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// The number of cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Calls `work` on each state, in a thread of its own, once all those threads are running.
pub(crate) fn together<T: Send, R: Send>(
    states: &mut [T],
    work: impl Fn(&mut T) -> R + Sync,
) -> Vec<R> {
    let absent = AtomicUsize::new(states.len());
    let work = &|state: &mut T| {
        // A sleeping barrier would wake its threads at different times.
        absent.fetch_sub(1, Ordering::Relaxed);
        while absent.load(Ordering::Relaxed) > 0 {
            thread::yield_now();
        }
        work(state)
    };
    let (first, rest) = states.split_first_mut().expect("a cell has threads");
    thread::scope(|scope| {
        let others: Vec<_> =
            rest.iter_mut().map(|state| scope.spawn(move || work(state))).collect();
        // This thread works too, or the scheduler would place the others around a busy core.
        let mut results = vec![work(first)];
        results.extend(others.into_iter().map(|other| other.join().expect("a contender panicked")));
        results
    })
}
