//! Running loads on tasks of their own, so that they outlive their callers.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Poll;

use tokio::runtime::Handle;

use super::source::Source;
use crate::clock::NEVER;
use crate::error::Failure;
use crate::flight::nesting::{self, Frame};
use crate::flight::{Admission, Load, Permit, Timer};
use crate::load::Lead;
use crate::store::Store;
use crate::table::Parts;

pub(super) type BackgroundLead<K, V> = Lead<K, V, Weak<Store<K, V>>>;

pub(crate) type Resolution<'j> = Pin<Box<dyn Future<Output = ()> + Send + 'j>>;

/// Something between the loads and the source, such as a cache that processes share.
pub(crate) trait Tier<K, V>: Send + Sync + 'static {
    /// Must [`settle`](Job::settle) each of the job's loads, by itself or with the result of
    /// [`call_loader`](Job::call_loader).
    fn resolve<'j>(&'j self, job: &'j Job<K, V>) -> Resolution<'j>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Miss,
    /// Optional, since nobody has to wait for it.
    Refresh,
    /// The caller asked for a new load.
    Reload,
}

pub(super) struct Runner<K, V> {
    source: Box<dyn Source<K, V>>,
    tier: Option<Box<dyn Tier<K, V>>>,
    /// The runtime that the cache was built on.
    home: Handle,
    home_is_gone: AtomicBool,
}

/// One task's loads. It holds the store weakly, so it never keeps a cache alive.
pub(crate) struct Job<K, V> {
    runner: Arc<Runner<K, V>>,
    pub store: Weak<Store<K, V>>,
    leads: Vec<BackgroundLead<K, V>>,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub purpose: Purpose,
    frames: Vec<Frame>,
    is_at_home: bool,
}

impl<K, V> Runner<K, V>
where
    K: Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub fn new(source: impl Source<K, V>, tier: Option<Box<dyn Tier<K, V>>>, home: Handle) -> Self {
        Self { source: Box::new(source), tier, home, home_is_gone: AtomicBool::new(false) }
    }

    pub fn spawn(
        self: &Arc<Self>,
        store: &Arc<Store<K, V>>,
        leads: Vec<BackgroundLead<K, V>>,
        purpose: Purpose,
    ) {
        if !self.source.takes_batches() {
            leads.into_iter().for_each(|lead| self.spawn_job(store, vec![lead], purpose));
        } else if !leads.is_empty() {
            self.spawn_job(store, leads, purpose);
        }
    }

    fn spawn_job(
        self: &Arc<Self>,
        store: &Arc<Store<K, V>>,
        leads: Vec<BackgroundLead<K, V>>,
        purpose: Purpose,
    ) {
        let is_optional = purpose == Purpose::Refresh;
        let admission = store.admission(is_optional);
        let frame = store.frame(&leads[0].load);
        leads.iter().for_each(|lead| lead.load.state.set_batch(frame.load));
        let places = leads.iter().map(|lead| &lead.load.state.queue_place);
        let permit = match store
            .shields
            .limiter
            .as_ref()
            .map(|limiter| limiter.request(admission, places))
        {
            Some(None) if admission == Admission::IfIdle => return,
            Some(None) => return fail_all(&leads, &[frame], &Failure::Overloaded),
            permit => permit.flatten(),
        };
        let mut frames = if is_optional { Vec::new() } else { nesting::inherit() };
        frames.push(frame);

        let (keys, is_refresh) = (leads.len(), leads[0].load.state.is_refresh);
        let is_at_home = !self.home_is_gone.load(Relaxed);
        let mut job = Job {
            runner: Arc::clone(self),
            store: Arc::downgrade(store),
            leads,
            purpose,
            frames,
            is_at_home,
        };
        let closed = Arc::clone(&store.closed);
        let task = store.telemetry.instrument(keys, is_refresh, async move {
            let (mut run, mut closed) = (pin!(job.run(permit)), closed.wait());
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
    async fn run(&mut self, permit: Option<Permit>) {
        if let Some(permit) = &permit {
            permit.granted().await;
        }
        if let Some(tier) = &self.runner.tier {
            // The permit is held throughout, so a load that others wait for never queues.
            let _contained = nesting::run_inside(&[], pin!(tier.resolve(self))).await;
        } else {
            let loads: Vec<_> = self.loads().map(|load| (load, 0)).collect();
            for (result, &(load, _)) in
                self.call_loader(&loads, permit).await.into_iter().zip(&loads)
            {
                self.settle(load, result);
            }
        }
        // Only a panic leaves a load unsettled.
        fail_all(&std::mem::take(&mut self.leads), &self.frames, &Failure::Panicked);
    }

    /// One call to the source, for loads that each come with the version to give their value.
    pub async fn call_loader(
        &self,
        loads: &[(&Load<K, V>, u64)],
        permit: Option<Permit>,
    ) -> Vec<Result<Parts<K, V>, Failure>> {
        let Some(timeout) = self.store.upgrade().map(|store| store.shields.load_timeout) else {
            return Vec::new();
        };
        let loader = pin!(self.fetch(loads, permit));
        let contained = pin!(nesting::run_inside(&self.frames, loader));
        let failure = match Timer::new(timeout).limit(contained).await {
            None => Failure::TimedOut,
            Some(Err(_panic)) => Failure::Panicked,
            Some(Ok(values)) => return values.unwrap_or_default(),
        };
        loads.iter().map(|_| Err(failure.clone())).collect()
    }

    /// All of a load's user code. `None` if the cache has been dropped.
    async fn fetch(
        &self,
        loads: &[(&Load<K, V>, u64)],
        permit: Option<Permit>,
    ) -> Option<Vec<Result<Parts<K, V>, Failure>>> {
        let started = self.store.upgrade()?.start_run(loads.iter().map(|&(load, _)| load));
        let keys = loads.iter().map(|(load, _)| load.key.clone()).collect();
        let results = self.runner.source.fetch(keys).await;
        let store = self.store.upgrade()?;
        let run = store.end_run(started);
        drop(permit);
        let values = loads.iter().zip(results).map(|(&(load, version), result)| {
            // A tier's work from here on does not count against `load_timeout`.
            load.state.set_deadline(NEVER);
            result.map(|value| store.parts_loaded(load, load.key.clone(), value, version, run))
        });
        Some(values.collect())
    }

    pub fn settle(&self, load: &Load<K, V>, result: Result<Parts<K, V>, Failure>) {
        let Some(store) = self.store.upgrade() else { return };
        // In the job's frames, for the reason that `fail_all` gives.
        let _contained = nesting::call_inside(&self.frames, || match result {
            Ok(parts) => drop(store.commit(load, parts)),
            Err(failure) => store.fail(load, &failure),
        });
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load<K, V>> {
        self.leads.iter().map(|lead| &*lead.load)
    }
}

impl<K, V> Drop for Job<K, V> {
    /// Leads are left only if the runtime, or the cache, has gone.
    fn drop(&mut self) {
        if !self.is_at_home {
            fail_all(&self.leads, &self.frames, &Failure::Shutdown);
        } else if !self.leads.is_empty() {
            // The waiters begin again, and one of them loads on its own runtime.
            self.runner.home_is_gone.store(true, Relaxed);
        }
    }
}

/// Inside `frames`, a listener that asks for a key still to be settled is refused. Outside, it would
/// wait for this very call.
fn fail_all<K, V>(leads: &[BackgroundLead<K, V>], frames: &[Frame], failure: &Failure) {
    let _contained =
        nesting::call_inside(frames, || leads.iter().for_each(|lead| lead.fail(failure)));
}
