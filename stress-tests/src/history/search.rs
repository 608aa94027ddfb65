//! The search for an order: depth first, visiting each pair of progress and state once.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use super::event::{Event, Op};
use super::model::{Rules, State};

/// No order explains a history. This shows where the longest attempt stuck.
#[derive(Debug)]
pub struct Unexplained {
    state: State,
    /// Each thread's last few events that fitted, and its next.
    threads: Vec<(Vec<Event>, Option<Event>)>,
}

impl fmt::Display for Unexplained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "no event can follow {:?}", self.state)?;
        for (thread, (done, next)) in self.threads.iter().enumerate() {
            done.iter().try_for_each(|event| writeln!(f, "thread {thread} did  {event:?}"))?;
            next.iter().try_for_each(|event| writeln!(f, "thread {thread} next {event:?}"))?;
        }
        Ok(())
    }
}

/// Checks one key's history, given as each thread's events in its own order.
///
/// # Errors
///
/// If no order of the events respects both real time and the model.
pub fn check(threads: &[Vec<Event>], rules: Rules) -> Result<(), Unexplained> {
    let is_sweep = |event: &&Event| matches!(event.op, Op::Sweep | Op::SweepOdd);
    let sweeps: Vec<_> = threads.iter().flatten().filter(is_sweep).collect();
    let meets_sweep = |event| sweeps.iter().any(|sweep| sweep.overlaps(event));
    let met_sweep: Vec<Vec<_>> =
        threads.iter().map(|events| events.iter().map(meets_sweep).collect()).collect();

    let mut furthest = (vec![0; threads.len()], State::default());
    let (mut stack, mut seen) = (vec![furthest.clone()], HashSet::new());
    while let Some((progress, state)) = stack.pop() {
        let next_of = |thread: usize| Some((thread, *threads[thread].get(progress[thread])?));
        let mut next: Vec<_> = (0..threads.len()).filter_map(next_of).collect();
        // The event that ends first is tried first, and none that starts after it may pass it.
        next.sort_by_key(|(_, event)| Reverse(event.end));
        let Some(&(_, most_urgent)) = next.last() else { return Ok(()) };
        for (thread, event) in next.into_iter().filter(|(_, it)| it.start <= most_urgent.end) {
            for state in state.after(event, met_sweep[thread][progress[thread]], rules) {
                let mut progress = progress.clone();
                progress[thread] += 1;
                if seen.insert((progress.clone(), state)) {
                    stack.push((progress, state));
                }
            }
        }
        if progress.iter().sum::<usize>() > furthest.0.iter().sum() {
            furthest = (progress, state);
        }
    }

    let (progress, state) = furthest;
    let around = |(events, at): (&Vec<Event>, usize)| {
        (events[at.saturating_sub(4)..at].to_vec(), events.get(at).copied())
    };
    Err(Unexplained { state, threads: threads.iter().zip(progress).map(around).collect() })
}
