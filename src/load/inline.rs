//! Driving a request with the caller's own loader.

use std::panic::resume_unwind;
use std::pin::pin;

use super::lead::Lead;
use super::request::{Answer, Intent, Request, Step};
use crate::error::{Failure, LoadError};
use crate::flight::{Admission, Permit, nesting};
use crate::key::ToKey;
use crate::store::Store;
use crate::table::SharedEntry;

type InlineLead<'a, K, V> = Lead<K, V, &'a Store<K, V>>;

impl<'a, K: Eq, V, Q: ToKey<K> + ?Sized> Request<'a, K, V, Q> {
    /// The loader is borrowed so that the caller's future holds it only once.
    #[inline]
    pub(crate) async fn run<E, F, Fut>(
        &mut self,
        loader: &mut Option<F>,
    ) -> Result<SharedEntry<K, V>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<V, E>>,
    {
        loop {
            let (answer, own_refresh) = match self.begin(None) {
                Step::Done(answer) => (Some(answer), false),
                Step::Wait(load) => (self.wait(&load).await, false),
                Step::Lead(load, current) => {
                    let (lead, is_refresh) = (Lead::new(self.store, load), current.is_some());
                    let admitted = match self.store.shields.limiter {
                        None => Ok(None),
                        Some(_) => self.queue(&lead, is_refresh).await,
                    };
                    match (admitted, current) {
                        (Ok(permit), _) => {
                            (Some(self.load(&lead, permit, loader).await), is_refresh)
                        }
                        (Err(_), Some(current)) => return Ok(current),
                        (Err(refusal), None) => (Some(Err(refusal)), false),
                    }
                }
            };
            if let Some(result) = answer.and_then(|answer| self.conclude(answer, own_refresh)) {
                return result;
            }
            self.intent = Intent::Read;
        }
    }

    async fn queue(
        &mut self,
        lead: &InlineLead<'a, K, V>,
        is_refresh: bool,
    ) -> Result<Option<Permit>, Failure> {
        let Some(limiter) = &self.store.shields.limiter else { return Ok(None) };
        let admission = match self.store.admission(is_refresh) {
            Admission::Queue if self.is_infallible => Admission::Insist,
            admission => admission,
        };
        let Some(permit) =
            limiter.request(admission, std::iter::once(&lead.load.state.queue_place))
        else {
            if !is_refresh {
                lead.fail(&Failure::Overloaded);
            }
            return Err(Failure::Overloaded);
        };
        self.patience.limit(permit.granted()).await.ok_or(Failure::TimedOut)?;
        Ok(Some(permit))
    }

    #[inline]
    async fn load<E, F, Fut>(
        &self,
        lead: &InlineLead<'a, K, V>,
        permit: Option<Permit>,
        loader: &mut Option<F>,
    ) -> Answer<K, V>
    where
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<V, E>>,
    {
        let (store, key, load) = (self.store, self.key, &*lead.load);
        let frames = [store.frame(load)];
        // The weigher and the key's `Clone` run inside the frame too: waiting for this load from
        // there would be a deadlock, and their panics fail it.
        let outcome = nesting::run_inside(
            &frames,
            pin!(store.telemetry.instrument(1, load.state.is_refresh, async {
                let started = store.start_run([load]);
                let result = loader.take().expect("a request leads at most one run")().await;
                let run = store.end_run(started);
                drop(permit);
                result.map(|value| store.parts_loaded(load, key.to_key(), value, 0, run))
            })),
        )
        .await;
        match outcome {
            Ok(Ok(parts)) => Ok(store.commit(load, parts)),
            Ok(Err(error)) => {
                let failure = Failure::from_loader(error);
                lead.fail(&failure);
                Err(failure)
            }
            Err(panic) => {
                lead.fail(&Failure::Panicked);
                resume_unwind(panic)
            }
        }
    }
}
