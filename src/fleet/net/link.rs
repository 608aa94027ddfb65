//! Keeps a working [`Session`] at hand, and bounds every request's time.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis::{ErrorKind, PushInfo, RedisResult, ServerErrorKind};
use tokio::sync::{Notify, Semaphore, watch};

use super::endpoint::{Endpoint, Failure, pause_before_attempt, within};
use super::session::Session;
use crate::fleet::error::FleetError;

/// Requests in flight at once. The rest queue before their timeout starts, or a burst of misses
/// would time itself out and fall on the backend.
const WINDOW: usize = 256;
/// The longest wait in that queue, in timeouts. Without it, a server that answers in time but too
/// slowly would let the queue, and every caller's wait, grow without end.
const LONGEST_QUEUEING: u32 = 8;

pub(crate) struct Link {
    endpoint: Arc<Endpoint>,
    /// The session in use, or why there is none.
    state: watch::Sender<Result<Arc<Session>, FleetError>>,
    /// Asks for a health check ahead of the next heartbeat.
    doubt: Arc<Notify>,
    window: Semaphore,
    timeouts: AtomicU64,
}

impl Link {
    pub(crate) fn new(endpoint: Arc<Endpoint>) -> Self {
        let unconnected = FleetError::Unreachable("not connected yet".to_owned());
        Self {
            endpoint,
            state: watch::Sender::new(Err(unconnected)),
            doubt: Arc::default(),
            window: Semaphore::new(WINDOW),
            timeouts: AtomicU64::new(0),
        }
    }

    /// Fails at once during a known outage, for callers that would rather not wait.
    pub(crate) fn check_up(&self) -> Result<(), FleetError> {
        self.state.borrow().clone().map(drop)
    }

    /// Runs `work` within the timeout, which includes any wait for a session.
    pub(crate) async fn request<T, F>(
        &self,
        work: impl FnOnce(Arc<Session>) -> F,
    ) -> Result<T, FleetError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let timeout = self.endpoint.settings.timeout;
        let timeouts_before = self.timeouts.load(Relaxed);
        let longest = LONGEST_QUEUEING * timeout;
        let turn = tokio::time::timeout(longest, self.window.acquire()).await;
        let _turn = turn.map_err(|_| FleetError::TimedOut(longest))?;
        // A silent server must not cost the queue one timeout after another.
        if self.timeouts.load(Relaxed) != timeouts_before {
            return Err(FleetError::TimedOut(timeout));
        }
        let attempt = async { work(self.next_session().await).await };
        within(timeout, attempt).await.map_err(|failure| {
            self.timeouts.fetch_add(matches!(failure, Failure::TimedOut(_)).into(), Relaxed);
            if casts_doubt(&failure) {
                self.doubt.notify_one();
            }
            let outage = self.check_up().err();
            outage.unwrap_or_else(|| self.endpoint.explain(failure))
        })
    }

    async fn next_session(&self) -> Arc<Session> {
        let mut state = self.state.subscribe();
        loop {
            if let Ok(session) = &*state.borrow_and_update() {
                return Arc::clone(session);
            }
            // The sender is in `self`, so this cannot fail.
            let _ = state.changed().await;
        }
    }

    pub(crate) async fn connect(&self) -> Result<(), FleetError> {
        let doubt = Arc::clone(&self.doubt);
        // The only push on this connection is the client's own notice that it has closed.
        let on_push = move |_: PushInfo| {
            doubt.notify_one();
            Ok::<_, Infallible>(())
        };
        let opened = Session::open(&self.endpoint, on_push).await;
        let state = opened.map(Arc::new).map_err(|failure| self.endpoint.explain(failure));
        self.state.send_replace(state.clone()).ok();
        state.map(drop)
    }

    /// Checks the session at each heartbeat, and replaces it when it fails.
    pub(crate) async fn maintain(
        &self,
        unused_key: &str,
        report: impl Fn(&FleetError),
    ) -> Infallible {
        let settings = &self.endpoint.settings;
        let mut failures = 0_u32;
        loop {
            let state = self.state.borrow().clone();
            if let Ok(session) = state {
                let Err(failure) =
                    within(settings.patience(), session.check_health(unused_key)).await
                else {
                    failures = 0;
                    let _ = tokio::time::timeout(settings.heartbeat, self.doubt.notified()).await;
                    continue;
                };
                let error = self.endpoint.explain(failure);
                report(&error);
                // A cluster's other shards may be fine, so its session serves until it is replaced.
                if !session.is_cluster() {
                    self.state.send_replace(Err(error)).ok();
                }
            }
            pause_before_attempt(failures, settings).await;
            failures = failures.saturating_add(1);
            // The state keeps the error, for callers to see.
            let _ = self.connect().await;
        }
    }
}

/// Whether another connection might do better. An error reply proves that this one works.
fn casts_doubt(failure: &Failure) -> bool {
    match failure {
        Failure::TimedOut(_) => true,
        Failure::Redis(error) => {
            error.code().is_none() || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fleet::settings::Settings;

    /// As behind a server that answers each request just in time, but fewer than arrive.
    #[tokio::test]
    async fn a_request_gives_up_on_a_queue_that_does_not_reach_it() {
        let settings = Settings { timeout: Duration::from_millis(1), ..Settings::default() };
        let never_dialled = Endpoint::new("redis://127.0.0.1", None, settings).unwrap();
        let link = Link::new(Arc::new(never_dialled));
        let _in_flight = link.window.acquire_many(WINDOW as u32).await;
        let request = link.request(|_| async { Ok(()) });
        let answer = tokio::time::timeout(Duration::from_secs(5), request).await;
        assert_eq!(answer, Ok(Err(FleetError::TimedOut(Duration::from_millis(8)))));
    }
}
