//! The source behind a cache. It has one value for all keys, and does what the test tells it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use herdless::{LoadError, ManualClock};

use super::{Gate, Key, explode};

const DOWN: &str = "the backend is down";

/// What callers get from a backend that [fails](Behaviour::Fail).
pub fn down() -> LoadError<String> {
    LoadError::Loader(Arc::new(DOWN.to_owned()))
}

#[derive(Clone, Copy)]
pub enum Behaviour {
    Answer(u64),
    Fail,
    Panic,
}

type Answer = Result<u64, String>;
type Script = Arc<dyn Fn(Key) -> Pin<Box<dyn Future<Output = Answer> + Send>> + Send + Sync>;

#[derive(Clone)]
pub struct Backend {
    state: Arc<Mutex<State>>,
    clock: ManualClock,
}

#[derive(Default)]
struct State {
    behaviour: Option<Behaviour>,
    script: Option<Script>,
    cost: Duration,
    gates: VecDeque<Gate>,
    loads: u64,
    running: u64,
    most_at_once: u64,
}

struct Running<'b>(&'b Backend);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl Backend {
    /// It answers 1 until it is told otherwise.
    pub fn new(clock: ManualClock) -> Self {
        Self { state: Arc::default(), clock }
    }

    /// A load reads the source first, and then waits at its gate.
    pub async fn load(&self, key: Key) -> Answer {
        let (behaviour, script, cost, gate) = {
            let mut state = self.state();
            state.loads += 1;
            state.running += 1;
            state.most_at_once = state.most_at_once.max(state.running);
            (state.behaviour, state.script.clone(), state.cost, state.gates.pop_front())
        };
        let _running = Running(self);
        if let Some(gate) = gate {
            gate.pass().await;
        }
        self.clock.advance(cost);
        if let Some(script) = script {
            return script(key).await;
        }
        match behaviour.unwrap_or(Behaviour::Answer(1)) {
            Behaviour::Answer(value) => Ok(value),
            Behaviour::Fail => Err(DOWN.to_owned()),
            Behaviour::Panic => explode(),
        }
    }

    /// For the loads that start from now on.
    pub fn will(&self, behaviour: Behaviour) {
        let mut state = self.state();
        (state.behaviour, state.script) = (Some(behaviour), None);
    }

    pub fn will_answer(&self, value: u64) {
        self.will(Behaviour::Answer(value));
    }

    pub fn will_run<F>(&self, script: impl Fn(Key) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.state().script = Some(Arc::new(move |key| Box::pin(script(key))));
    }

    /// Each load advances the clock by this much.
    pub fn will_take(&self, cost: Duration) {
        self.state().cost = cost;
    }

    /// A gate for the next load that has none yet.
    pub fn gate(&self) -> Gate {
        let gate = Gate::default();
        self.state().gates.push_back(gate.clone());
        gate
    }

    pub fn loads(&self) -> u64 {
        self.state().loads
    }

    pub fn running(&self) -> u64 {
        self.state().running
    }

    pub fn most_at_once(&self) -> u64 {
        self.state().most_at_once
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
