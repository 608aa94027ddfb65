//! Asking Redis for a key, and holding the lease if this node is to load it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, ToRedisArgs};
use tokio::task::JoinHandle;

use super::node::Node;
use super::script::{Call, Subject, retention};
use super::waiters::Waiter;
use crate::fleet::error::FleetError;
use crate::fleet::wire::{Event, micros};

/// Which record would do instead of a load.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// Not this version: the caller has it already, or cannot decode it.
    pub(crate) other_than: u64,
    /// Only one whose load ended after this.
    pub(crate) newer_than: Option<Instant>,
}

pub(crate) enum Claim<'a> {
    /// `age` was right at some moment after `asked`.
    Record {
        bytes: Vec<u8>,
        version: u64,
        age: Duration,
        asked: Instant,
    },
    Busy(Busy<'a>),
    Granted(Lease),
}

/// Another load holds the lease.
pub(crate) struct Busy<'a> {
    waiter: Waiter<'a>,
    longest: Duration,
    place: Place,
}

/// A load's place in line for the lease. The default is the end of the line.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place(u64);

impl Busy<'_> {
    /// Returns when it is worth asking again, from this place.
    pub(crate) async fn wait(mut self) -> Place {
        let _ = tokio::time::timeout(self.longest, self.waiter.woken()).await;
        self.place
    }
}

impl Node {
    /// One round trip.
    pub(crate) async fn claim<'a>(
        self: &'a Arc<Self>,
        subject: &Arc<Subject>,
        wanted: Wanted,
        place: Place,
    ) -> Result<Claim<'a>, FleetError> {
        self.link.check_up()?;
        // First, since the holder's event may overtake the reply.
        let waiter = self.waiters.register(subject.key.bytes());
        let ticket = Ticket {
            node: Arc::clone(self),
            subject: Arc::clone(subject),
            token: self.new_token(),
        };
        // Also first: Redis may grant the lease though this call is cancelled or times out.
        let mut lease = Lease { ticket, since: Instant::now(), renewal: None, may_be_held: true };
        let settings = self.settings();
        let max_age = wanted.newer_than.map_or(Duration::MAX, |moment| moment.elapsed());
        let arguments = (micros(settings.lease), wanted.other_than, micros(max_age), place.0);
        let (answer, time, number, bytes): (String, u64, u64, Vec<u8>) =
            lease.ticket.call("acquire", arguments).await?;
        let time = Duration::from_micros(time);
        lease.may_be_held = answer == "granted";
        Ok(match answer.as_str() {
            "granted" => Claim::Granted(lease.renewed()),
            "record" => Claim::Record { bytes, version: number, age: time, asked: lease.since },
            _ => {
                // Without the subscription no event will come.
                let longest = if self.is_subscribed() { time } else { time.min(settings.timeout) };
                Claim::Busy(Busy { waiter, longest, place: Place(number) })
            }
        })
    }
}

/// The right to load one key for the fleet, renewed until it is committed or dropped.
pub(crate) struct Lease {
    ticket: Ticket,
    since: Instant,
    renewal: Option<JoinHandle<()>>,
    may_be_held: bool,
}

impl Lease {
    /// Renews on a task of its own, which another thread can run while the loader keeps this one busy.
    fn renewed(mut self) -> Self {
        self.since = Instant::now();
        self.renewal = Some(self.ticket.node.runtime.spawn(self.ticket.clone().renew()));
        self
    }

    /// The version of the record that this lease writes.
    pub(crate) fn version(&self) -> u64 {
        self.ticket.token
    }

    /// Stores `record`, or removes the key's record if there is none. Its `lifetime` counts from
    /// `born`. Returns false, and changes nothing, if the lease was invalidated or lost.
    pub(crate) async fn commit(
        mut self,
        record: Option<&[u8]>,
        born: Instant,
        lifetime: Option<Duration>,
    ) -> Result<bool, FleetError> {
        let held_for = micros(born.saturating_duration_since(self.since));
        let held = self
            .ticket
            .end("commit", (record.unwrap_or_default(), held_for, retention(lifetime)))
            .await?;
        self.may_be_held = false;
        Ok(held)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(renewal) = &self.renewal {
            renewal.abort();
        }
        if self.may_be_held {
            let ticket = self.ticket.clone();
            // If this fails too, the lease runs out.
            self.ticket.node.runtime.spawn(async move { ticket.end("release", None::<u8>).await });
        }
    }
}

#[derive(Clone)]
struct Ticket {
    node: Arc<Node>,
    subject: Arc<Subject>,
    token: u64,
}

impl Ticket {
    async fn call<T: FromRedisValue>(
        &self,
        operation: &'static str,
        arguments: impl ToRedisArgs,
    ) -> Result<T, FleetError> {
        let Self { node, subject, token } = self;
        let call = Call { namespace: &node.namespace, subject, operation, token: *token };
        node.link.request(|session| async move { call.run(&session, arguments).await }).await
    }

    async fn renew(self) {
        let lease = self.node.settings().lease;
        loop {
            tokio::time::sleep(lease / 3).await;
            if self.call("renew", micros(lease)).await == Ok(false) {
                return;
            }
        }
    }

    /// Ends the lease and wakes its waiters. Returns whether it was still held.
    async fn end(
        &self,
        operation: &'static str,
        arguments: impl ToRedisArgs,
    ) -> Result<bool, FleetError> {
        let settings = self.node.settings();
        let kept_for_next = micros(settings.timeout.min(settings.lease));
        let (held, awaited): (bool, bool) =
            self.call(operation, (kept_for_next, arguments)).await?;
        // An event costs Redis a write to every node, so none is sent unless somebody waits.
        if awaited {
            // Waiters that miss it ask again when the lease would have ended.
            let _ = self.node.publish(Event::Released(self.subject.key.bytes())).await;
        }
        Ok(held)
    }
}
