//! One caller, whose loader does what the input decides.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use arbitrary::Arbitrary;
use herdless_stress_tests::mischief::{Mischief, planned_panic};

use crate::judge::{Call, Ending, Id};
use crate::world::{Key, Value, World};

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Verdict {
    Succeed,
    Fail,
    Panic,
    /// Ask the cache for a key first. Only its own or a later one, since cycles would deadlock.
    Need(Key),
}

#[derive(Default)]
struct Gate {
    verdict: Cell<Option<Verdict>>,
    waker: Cell<Option<Waker>>,
}

impl Gate {
    fn poll(&self, context: &Context) -> Poll<Verdict> {
        let verdict = self.verdict.take();
        self.waker.set(verdict.is_none().then(|| context.waker().clone()));
        verdict.map_or(Poll::Pending, Poll::Ready)
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

type CallFuture = Pin<Box<dyn Future<Output = ()>>>;

pub struct Task {
    world: Rc<World>,
    gate: Rc<Gate>,
    future: Option<CallFuture>,
    /// New for each poll, so that a wake-up of an outdated waker is lost.
    woken: Arc<Woken>,
}

impl Task {
    pub fn new(world: &Rc<World>) -> Self {
        Self { world: Rc::clone(world), gate: Rc::default(), future: None, woken: Arc::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.future.is_none()
    }

    pub fn is_woken(&self) -> bool {
        !self.is_idle() && self.woken.0.load(Relaxed)
    }

    pub fn call(&mut self, key: Key, is_infallible: bool) {
        self.future = Some(call(Rc::clone(&self.world), Rc::clone(&self.gate), key, is_infallible));
        self.woken.0.store(true, Relaxed);
        self.poll();
    }

    pub fn cancel(&mut self) {
        self.future = None;
        self.gate.waker.take();
    }

    pub fn decide(&self, verdict: Verdict) {
        self.gate.verdict.set(Some(verdict));
        self.gate.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn poll(&mut self) {
        let Some(future) = &mut self.future else { return };
        let was_woken = std::mem::take(&mut self.woken).0.load(Relaxed);
        let (waker, before) = (Arc::clone(&self.woken).into(), self.world.judge.events());
        let poll = Mischief::NONE.during(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
        // A waiter's watchdog runs on real time, so the manual clock cannot wake it.
        if !was_woken && !self.world.judge.has_load_timeout() {
            assert_eq!(self.world.judge.events(), before, "a wake-up was lost");
        }
        if poll != Some(Poll::Pending) {
            self.cancel();
        }
    }
}

fn call(world: Rc<World>, gate: Rc<Gate>, key: Key, is_infallible: bool) -> CallFuture {
    Box::pin(async move {
        let call = world.judge.begin(key);
        let loader = || load(&world, &gate, &call, is_infallible);
        let result = if is_infallible {
            let loader = || async { loader().await.expect("it was told not to fail") };
            Ok(world.cache.get_or_insert_with_async(&key, loader).await)
        } else {
            world.cache.get_or_load_async(&key, loader).await
        };
        assert!(result.iter().all(|value| value.is_for(key)));
        world.judge.end(&call, result.map(|value| value.id), || world.stored(key));
    })
}

async fn load(
    world: &Rc<World>,
    gate: &Rc<Gate>,
    caller: &Call,
    is_infallible: bool,
) -> Result<Value, Id> {
    let run = world.judge.start_load(caller, world.stored(caller.key));
    loop {
        match poll_fn(|context| gate.poll(context)).await {
            Verdict::Need(key) if key >= caller.key => {
                world.judge.note_nesting();
                call(Rc::clone(world), Rc::clone(gate), key, false).await;
            }
            Verdict::Need(_earlier) => {}
            Verdict::Fail if !is_infallible => return Err(run.end(Ending::Failed)),
            Verdict::Succeed | Verdict::Fail => {
                return Ok(world.value(caller.key, run.end(Ending::Loaded)));
            }
            Verdict::Panic => {
                run.end(Ending::Panicked);
                planned_panic();
            }
        }
    }
}
