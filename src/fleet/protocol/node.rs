//! One member of a fleet: its connections, and what it does on hearing an event.

use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use redis::cmd;
use tokio::runtime::Handle;

use super::waiters::Waiters;
use crate::fleet::error::FleetError;
use crate::fleet::net::{Endpoint, Link, Notice, Subscription};
use crate::fleet::settings::Settings;
use crate::fleet::stats::Counters;
use crate::fleet::wire::{Change, Event, Namespace};

type Invalidate = Box<dyn Fn(Change<'_>) + Send + Sync>;

pub(crate) struct Node {
    pub(crate) namespace: Namespace,
    pub(crate) counters: Counters,
    pub(crate) runtime: Handle,
    pub(super) link: Link,
    pub(super) waiters: Waiters,
    endpoint: Arc<Endpoint>,
    channel: String,
    id: u64,
    next_token: AtomicU64,
    subscribed: AtomicBool,
    invalidate_locally: OnceLock<Invalidate>,
}

impl Node {
    pub(crate) fn new(endpoint: Endpoint, namespace: Namespace, runtime: Handle) -> Self {
        let endpoint = Arc::new(endpoint);
        // Seeded by the operating system: identical containers must not draw identical ids.
        let random = || RandomState::new().hash_one(());
        Self {
            channel: namespace.channel(endpoint.database()),
            namespace,
            counters: Counters::default(),
            runtime,
            link: Link::new(Arc::clone(&endpoint)),
            waiters: Waiters::default(),
            endpoint,
            id: random(),
            next_token: AtomicU64::new(random()),
            subscribed: AtomicBool::new(false),
            invalidate_locally: OnceLock::new(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.endpoint.settings
    }

    /// Joins the node to its local cache. A `Fleet` is consumed by one cache, so this runs once.
    pub(crate) fn attach(&self, invalidate: impl Fn(Change<'_>) + Send + Sync + 'static) {
        self.invalidate_locally.get_or_init(|| Box::new(invalidate));
    }

    pub(crate) async fn connect(&self) -> Result<Subscription, FleetError> {
        self.link.connect().await?;
        let opened = Subscription::open(&self.endpoint, &self.channel).await;
        self.subscribed.store(opened.is_ok(), Release);
        opened.map_err(|failure| self.endpoint.explain(failure))
    }

    /// Keeps both connections alive, until the task is aborted.
    pub(crate) async fn maintain(self: Arc<Self>, subscription: Option<Subscription>) {
        let hear = |notice: Notice<'_>| self.hear(notice);
        let report = |_error: &FleetError| {
            #[cfg(feature = "tracing")]
            tracing::warn!(
                target: "herdless",
                namespace = self.namespace.as_str(),
                error = %_error,
                "reconnecting to Redis"
            );
        };
        tokio::join!(
            self.link.maintain(&self.channel, report),
            Subscription::maintain(subscription, &self.endpoint, &self.channel, hear),
        );
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.link.check_up().is_ok() && self.is_subscribed()
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.subscribed.load(Acquire)
    }

    /// Never 0, which stands for no version.
    pub(crate) fn new_token(&self) -> u64 {
        self.next_token.fetch_add(1, Relaxed).max(1)
    }

    pub(super) async fn publish(&self, event: Event<'_>) -> Result<(), FleetError> {
        let command = cmd("SPUBLISH").arg(&self.channel).arg(event.encode(self.id)).take();
        let channel = self.channel.as_bytes();
        self.link.request(|session| async move { session.send(channel, command).await }).await
    }

    /// Voids what this node holds or is loading, then lets waiters ask again.
    pub(super) fn apply(&self, change: Change<'_>) {
        if let Some(invalidate) = self.invalidate_locally.get() {
            // A panic in a listener or a `Drop` must not end the subscription.
            let _ = catch_unwind(AssertUnwindSafe(|| invalidate(change)));
        }
        self.wake(change);
    }

    /// The change has destroyed any lease that it concerns.
    pub(super) fn wake(&self, change: Change<'_>) {
        match change {
            Change::Key(key) => self.waiters.wake(key),
            Change::Tag(_) | Change::All => self.waiters.wake_all(),
        }
    }

    fn hear(&self, notice: Notice<'_>) {
        match notice {
            Notice::Message(message) => match Event::decode(message) {
                Some((Event::Released(key), _)) => self.waiters.wake(key),
                // Applied before it was sent. A second time would drop what was loaded since.
                Some((Event::Invalidated(_), sender)) if sender == self.id => {}
                Some((Event::Invalidated(change), _)) => {
                    self.apply(change);
                    self.counters.invalidations.bump();
                }
                // From a later version, perhaps: assume the most that it could mean.
                None => self.apply(Change::All),
            },
            // Local values stay meanwhile: emptying every node now would stampede the backend
            // just when Redis cannot shield it.
            Notice::Interrupted => {
                #[cfg(feature = "tracing")]
                tracing::warn!(target: "herdless", namespace = self.namespace.as_str(), "lost the Redis subscription");
                self.subscribed.store(false, Release);
                self.waiters.wake_all();
            }
            Notice::Resumed => {
                self.apply(Change::All);
                self.counters.gaps.bump();
                self.subscribed.store(true, Release);
            }
        }
    }
}
