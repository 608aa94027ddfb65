//! Lifetimes, jitter and the early-refresh draw.

mod deadlines;
mod draw;
mod freshness;
mod lifetimes;
mod load_time;
mod tuning;

pub(crate) use deadlines::Deadlines;
pub use draw::should_refresh;
pub(crate) use freshness::{Freshness, has_failed_since_expiry, is_settled, is_settled_at};
pub(crate) use lifetimes::{Birth, Expiry, Lifetime};
pub(crate) use load_time::load_time_of;
#[cfg(feature = "redis")]
pub(crate) use load_time::unpack as unpack_load_time;
pub(crate) use tuning::{Beta, LiveTuning, Tuning};
