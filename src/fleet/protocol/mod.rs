//! The fleet protocol, on encoded keys and records. `entry.lua` is Redis's half of it.
//!
//! Three rules make an invalidation win:
//!
//! 1. The lease is the permission to write, and an invalidation destroys it with the record.
//! 2. An event is published only after Redis has changed, and a node that hears it voids its entry
//!    and its flight. So a reply that an event overtakes is never stored.
//! 3. A node that may have missed an event empties its cache once it is subscribed again.

mod lease;
mod node;
mod script;
mod waiters;
mod writes;

pub(super) use lease::{Busy, Claim, Lease, Place, Wanted};
pub(super) use node::Node;
pub(super) use script::Subject;
pub(super) use writes::Write;
