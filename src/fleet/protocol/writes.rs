//! Inserts and invalidations: change Redis, then this node, then tell the others.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{RedisResult, cmd};

use super::node::Node;
use super::script::{Call, Subject, retention};
use crate::fleet::error::FleetError;
use crate::fleet::net::Session;
use crate::fleet::wire::{Change, EncodedKey, Event};

pub(crate) enum Write {
    Insert { subject: Subject, version: u64, record: Vec<u8>, lifetime: Option<Duration> },
    Invalidate(EncodedKey),
    InvalidateTag(String),
    Clear,
}

impl Write {
    fn change(&self) -> Change<'_> {
        match self {
            Self::Insert { subject: Subject { key, .. }, .. } | Self::Invalidate(key) => {
                Change::Key(key.bytes())
            }
            Self::InvalidateTag(tag) => Change::Tag(tag),
            Self::Clear => Change::All,
        }
    }
}

impl Node {
    /// Runs on a task of its own, so that a cancelled caller cannot leave the write half done.
    ///
    /// Once Redis has confirmed it, `store_locally` may bring this node up to date and say so.
    /// Otherwise the node drops what the write concerns.
    pub(crate) async fn write(
        self: &Arc<Self>,
        write: Write,
        store_locally: impl FnOnce() -> bool + Send + 'static,
    ) -> Result<(), FleetError> {
        let write = Arc::new(write);
        let task = Arc::clone(self).carry_out(Arc::clone(&write), store_locally);
        self.runtime.spawn(task).await.unwrap_or_else(|_| {
            self.apply(write.change());
            Err(FleetError::Unreachable("the fleet's Tokio runtime has shut down".to_owned()))
        })
    }

    async fn carry_out(
        self: Arc<Self>,
        write: Arc<Write>,
        store_locally: impl FnOnce() -> bool,
    ) -> Result<(), FleetError> {
        let mut changed = self.change(&write).await;
        // A full server refuses the new value, but can still lose the old one.
        if let (Err(FleetError::Refused(_)), Write::Insert { subject, .. }) = (&changed, &*write) {
            changed = self.change(&Write::Invalidate(subject.key.clone())).await.and(changed);
        }
        // Only now: until Redis has changed, a read here could fetch the old record again.
        if changed.is_ok() && store_locally() {
            self.wake(write.change());
        } else {
            self.apply(write.change());
        }
        let runtime = self.runtime.clone();
        let announce = async move { self.publish(Event::Invalidated(write.change())).await };
        // After an error Redis may have made the change all the same, or a part of it. But the
        // caller waits for the event only if Redis answers.
        if let Ok(()) | Err(FleetError::Refused(_)) = changed {
            return announce.await.and(changed);
        }
        runtime.spawn(announce);
        changed
    }

    async fn change(&self, write: &Write) -> Result<(), FleetError> {
        self.link.request(|session| self.change_redis(session, write)).await
    }

    async fn change_redis(&self, session: Arc<Session>, write: &Write) -> RedisResult<()> {
        let (namespace, cluster) = (&self.namespace, session.is_cluster());
        let doomed = match write {
            Write::Insert { subject, version, record, lifetime } => {
                let call = Call { namespace, subject, operation: "insert", token: *version };
                return call.run(&session, (record, retention(*lifetime))).await;
            }
            Write::Invalidate(key) => {
                vec![namespace.partition_of(key.bytes(), cluster).entry(key.bytes())]
            }
            Write::InvalidateTag(tag) => {
                namespace.partitions(cluster).map(|part| part.tag_generation(tag)).collect()
            }
            Write::Clear => namespace.partitions(cluster).map(|part| part.generation()).collect(),
        };
        let deletions =
            doomed.iter().map(|key| session.send::<()>(key, cmd("DEL").arg(key).take()));
        join_all(deletions).await.into_iter().collect()
    }
}
