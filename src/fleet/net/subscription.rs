//! Receives a channel's messages, and says when some may have been lost.
//!
//! The subscription is to the very server that publishes. A cluster's plain `PUBLISH` would cross
//! the bus between servers, which can drop a message with no sign to the subscriber.

use std::convert::Infallible;

use redis::aio::MultiplexedConnection;
use redis::{PushInfo, PushKind, Value, cmd};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::endpoint::{Endpoint, Failure, pause_before_attempt, within};
use super::session::check_primary;

pub(crate) enum Notice<'a> {
    Message(&'a [u8]),
    /// Messages are being lost.
    Interrupted,
    /// No message is lost from here on.
    Resumed,
}

pub(crate) struct Subscription {
    connection: MultiplexedConnection,
    pushes: UnboundedReceiver<PushInfo>,
}

impl Subscription {
    pub(crate) async fn open(endpoint: &Endpoint, channel: &str) -> Result<Self, Failure> {
        let patience = endpoint.settings.patience();
        let (sender, pushes) = unbounded_channel();
        let (_, connection) = endpoint.open_any(sender).await?;
        let mut this = Self { connection, pushes };
        match within(patience, check_primary(&mut this.connection, channel)).await {
            Ok(()) => {}
            Err(failure) => {
                let (host, port) = redirection(&failure).ok_or(failure)?;
                let (sender, pushes) = unbounded_channel();
                let connection = endpoint.open(&endpoint.node(&host, port), sender).await?;
                this = Self { connection, pushes };
            }
        }
        let subscribe = cmd("SSUBSCRIBE").arg(channel).take();
        within(patience, subscribe.exec_async(&mut this.connection)).await?;
        Ok(this)
    }

    /// Delivers messages for ever, subscribing anew whenever the subscription is in doubt.
    pub(crate) async fn maintain(
        mut current: Option<Self>,
        endpoint: &Endpoint,
        channel: &str,
        hear: impl Fn(Notice<'_>),
    ) -> Infallible {
        let mut failures = 0_u32;
        loop {
            if let Some(subscription) = current.take() {
                subscription.listen(endpoint, channel, &hear).await;
                hear(Notice::Interrupted);
                failures = 0;
            }
            pause_before_attempt(failures, &endpoint.settings).await;
            failures = failures.saturating_add(1);
            current = Self::open(endpoint, channel).await.ok();
            if current.is_some() {
                hear(Notice::Resumed);
            }
        }
    }

    /// Returns once the connection has closed or gone silent, or the channel has moved.
    async fn listen(mut self, endpoint: &Endpoint, channel: &str, hear: impl Fn(Notice<'_>)) {
        let settings = &endpoint.settings;
        let heartbeats = async {
            loop {
                tokio::time::sleep(settings.heartbeat).await;
                let check = check_primary(&mut self.connection, channel);
                if within(settings.patience(), check).await.is_err() {
                    return;
                }
            }
        };
        let messages = async {
            while let Some(push) = self.pushes.recv().await {
                match (push.kind, push.data.as_slice()) {
                    (PushKind::SMessage, [_, Value::BulkString(message)]) => {
                        hear(Notice::Message(message));
                    }
                    (PushKind::Disconnection | PushKind::SUnsubscribe, _) => return,
                    _ => {}
                }
            }
        };
        tokio::select! {
            () = heartbeats => {}
            () = messages => {}
        }
    }
}

fn redirection(failure: &Failure) -> Option<(String, u16)> {
    let Failure::Redis(error) = failure else { return None };
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some((host.to_owned(), port.parse().ok()?))
}
