//! Interleavings of loads on one thread: the input polls, cancels, fails, panics and invalidates.

#![no_main]

mod judge;
mod task;
mod world;

use std::rc::Rc;

use arbitrary::Arbitrary;
use herdless_fuzz::Script;
use task::{Task, Verdict};
use world::{Key, Settings, World};

const TASKS: usize = 6;

/// Steps that visit every shard are slow, so an input gets only this many.
const SWEEPS: usize = 3;

#[derive(Arbitrary, Debug)]
enum Step {
    /// Starts a call in place of the task's last one, and polls it.
    Call {
        task: u8,
        key: Key,
        is_infallible: bool,
    },
    Poll {
        task: u8,
    },
    PollWoken,
    Cancel {
        task: u8,
    },
    /// Tells the task's current or next loader what to do.
    Decide {
        task: u8,
        verdict: Verdict,
    },
    Get(Key),
    Insert(Key),
    Invalidate(Key),
    InvalidateTag(Key),
    Clear,
    Advance(u8),
    Maintain,
}

libfuzzer_sys::fuzz_target!(|script: Script<Settings, Step>| {
    fastrand::seed(0);
    let world = Rc::new(World::new(script.settings));
    let mut tasks: [Task; TASKS] = std::array::from_fn(|_| Task::new(&world));
    let at = |task: u8| usize::from(task) % TASKS;
    let mut sweeps = 0..SWEEPS;
    for step in script.steps {
        match step {
            Step::Call { task, key, is_infallible } => tasks[at(task)].call(key, is_infallible),
            Step::Poll { task } => tasks[at(task)].poll(),
            Step::PollWoken => _ = poll_woken(&mut tasks),
            Step::Cancel { task } => tasks[at(task)].cancel(),
            Step::Decide { task, verdict } => tasks[at(task)].decide(verdict),
            Step::Get(key) => world.get(key),
            Step::Insert(key) => world.insert(key),
            Step::Invalidate(key) => world.invalidate(key),
            Step::InvalidateTag(key) => world.invalidate_tag(key),
            Step::Clear | Step::Maintain if sweeps.next().is_none() => {}
            Step::Clear => world.clear(),
            Step::Advance(by) => world.advance(by),
            Step::Maintain => world.cache.run_maintenance(),
        }
    }

    // Once every loader finishes, wake-ups alone must bring every call to its end.
    while !tasks.iter().all(Task::is_idle) {
        tasks.iter().for_each(|task| task.decide(Verdict::Succeed));
        assert!(poll_woken(&mut tasks), "a call waits for ever");
    }
    drop(tasks);
    Rc::into_inner(world).expect("no call is left").finish();
});

/// Whether any task had been woken.
fn poll_woken(tasks: &mut [Task]) -> bool {
    tasks.iter_mut().filter(|task| task.is_woken()).map(Task::poll).count() > 0
}
