//! Running loads on tasks of their own, so that they outlive their callers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Poll;

use tokio::runtime::Handle;

use super::source::Source;
use crate::error::Failure;
use crate::flight::nesting::{self, Frame};
use crate::flight::{Admission, Load, Permit, Timer};
use crate::load::Lead;
use crate::store::Store;
use crate::sync::contain_panic;
use crate::table::Parts;

pub(super) type BackgroundLead<K, V> = Lead<K, V, Weak<Store<K, V>>>;

pub(super) struct Runner<K, V> {
    source: Box<dyn Source<K, V>>,
    /// The runtime that the cache was built on.
    home: Handle,
    home_is_gone: AtomicBool,
}

/// One call to the source. It holds the store weakly, so it never keeps a cache alive.
struct Job<K, V> {
    runner: Arc<Runner<K, V>>,
    store: Weak<Store<K, V>>,
    leads: Vec<BackgroundLead<K, V>>,
    is_at_home: bool,
}

impl<K, V> Runner<K, V>
where
    K: Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub fn new(source: impl Source<K, V>, home: Handle) -> Self {
        Self { source: Box::new(source), home, home_is_gone: AtomicBool::new(false) }
    }

    /// Starts these loads. They are optional if nobody has to wait for them.
    pub fn spawn(
        self: &Arc<Self>,
        store: &Arc<Store<K, V>>,
        leads: Vec<BackgroundLead<K, V>>,
        is_optional: bool,
    ) {
        if !self.source.takes_batches() {
            leads.into_iter().for_each(|lead| self.spawn_job(store, vec![lead], is_optional));
        } else if !leads.is_empty() {
            self.spawn_job(store, leads, is_optional);
        }
    }

    fn spawn_job(
        self: &Arc<Self>,
        store: &Arc<Store<K, V>>,
        leads: Vec<BackgroundLead<K, V>>,
        is_optional: bool,
    ) {
        let admission = store.admission(is_optional);
        let places = leads.iter().map(|lead| &lead.load.state.queue_place);
        let permit = match store
            .shields
            .limiter
            .as_ref()
            .map(|limiter| limiter.request(admission, places))
        {
            Some(None) if admission == Admission::IfIdle => return,
            Some(None) => return leads.iter().for_each(|lead| lead.fail(&Failure::Overloaded)),
            permit => permit.flatten(),
        };
        let mut frames = if is_optional { Vec::new() } else { nesting::inherit() };
        frames.extend(leads.iter().map(|lead| store.frame(&lead.load)));

        let (keys, is_refresh) = (leads.len(), leads[0].load.state.is_refresh);
        let is_at_home = !self.home_is_gone.load(Relaxed);
        let mut job =
            Job { runner: Arc::clone(self), store: Arc::downgrade(store), leads, is_at_home };
        let closed = Arc::clone(&store.closed);
        let task = store.telemetry.instrument(keys, is_refresh, async move {
            let (mut run, mut closed) = (pin!(job.run(permit, &frames)), closed.wait());
            poll_fn(|context| match run.as_mut().poll(context) {
                Poll::Pending => Pin::new(&mut closed).poll(context).map(drop),
                done => done,
            })
            .await;
        });
        // A runtime that has shut down drops the task at once, and `Job::drop` takes it from there.
        if is_at_home {
            self.home.spawn(task);
        } else if let Ok(current) = Handle::try_current() {
            current.spawn(task);
        }
    }
}

impl<K, V> Job<K, V>
where
    K: Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    async fn run(&mut self, permit: Option<Permit>, frames: &[Frame]) {
        if let Some(permit) = &permit {
            permit.granted().await;
        }
        let Some(timeout) = self.store.upgrade().map(|store| store.shields.load_timeout) else {
            return;
        };
        let outcome = {
            let loader = pin!(self.fetch(permit));
            Timer::new(timeout).limit(pin!(nesting::run_inside(frames, loader))).await
        };
        let failure = match outcome {
            None => Failure::TimedOut,
            Some(Err(_panic)) => Failure::Panicked,
            Some(Ok(results)) => {
                let Some(store) = self.store.upgrade() else { return };
                for (lead, parts) in self.leads.iter().zip(results.into_iter().flatten()) {
                    match parts {
                        Ok(parts) => contain_panic(|| drop(store.commit(&lead.load, parts))),
                        Err(failure) => lead.fail(&failure),
                    }
                }
                Failure::Omitted
            }
        };
        self.leads.drain(..).for_each(|lead| lead.fail(&failure));
    }

    /// All of a load's user code. `None` if the cache has been dropped.
    async fn fetch(&self, permit: Option<Permit>) -> Option<Vec<Result<Parts<K, V>, Failure>>> {
        let started = self.store.upgrade()?.start_run(self.loads());
        let keys = self.loads().map(|load| load.key.clone()).collect();
        let results = self.runner.source.fetch(keys).await;
        let store = self.store.upgrade()?;
        let run = store.end_run(started);
        drop(permit);
        let parts = |(load, result): (&Load<K, V>, Result<_, _>)| {
            result.map(|loaded| store.parts_loaded(load, load.key.clone(), loaded, run))
        };
        Some(self.loads().zip(results).map(parts).collect())
    }

    fn loads(&self) -> impl Iterator<Item = &Load<K, V>> {
        self.leads.iter().map(|lead| &*lead.load)
    }
}

impl<K, V> Drop for Job<K, V> {
    /// Leads are left only if the runtime, or the cache, has gone.
    fn drop(&mut self) {
        for lead in &self.leads {
            if self.is_at_home {
                // The waiters begin again, and one of them loads on its own runtime.
                self.runner.home_is_gone.store(true, Relaxed);
            } else {
                lead.fail(&Failure::Shutdown);
            }
        }
    }
}
