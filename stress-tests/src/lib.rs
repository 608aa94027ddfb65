//! Workloads and checkers that the stress tests, the soak and the fuzz targets share.

pub mod churn;
pub mod history;
pub mod ledger;
pub mod loader;
pub mod mischief;
pub mod spread;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::thread;

/// Runs `work` on `count` threads that start and end together, and returns their results in order.
pub fn on_threads<R: Send>(count: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let (together, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                together.wait();
                let result = catch_unwind(AssertUnwindSafe(|| work(index)));
                // crossbeam-epoch forgets an exited thread without a release, so ThreadSanitizer
                // would see that thread's last reads race with the frees of those still working.
                together.wait();
                result
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads
            .into_iter()
            .map(|it| {
                it.join().and_then(|result| result).unwrap_or_else(|panic| resume_unwind(panic))
            })
            .collect()
    })
}

/// `rounds`, times the `HERDLESS_STRESS` environment variable if that is set.
pub fn scaled(rounds: u64) -> u64 {
    let parse = |text: String| text.parse().expect("HERDLESS_STRESS must be a whole number");
    rounds * std::env::var("HERDLESS_STRESS").map_or(1, parse).max(1)
}
