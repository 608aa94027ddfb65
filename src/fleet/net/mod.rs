//! Two self-repairing connections to Redis: one for commands and one for events.

mod endpoint;
mod link;
mod session;
mod subscription;

pub(super) use endpoint::Endpoint;
pub(super) use link::Link;
pub(super) use session::Session;
pub(super) use subscription::{Notice, Subscription};
