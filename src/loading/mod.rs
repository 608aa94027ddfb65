//! A cache that owns its loader, and runs it on Tokio tasks.

mod build;
mod cache;
mod runner;
mod source;

pub use cache::{LoadingCache, WeakLoadingCache};
#[cfg(feature = "redis")]
pub(crate) use {
    runner::{Job, Purpose, Resolution, Tier},
    source::{Bulk, OneByOne, Source},
};
