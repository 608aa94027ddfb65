//! The other caches, each with foldhash and otherwise as its documentation advises.

mod fibre;
mod moka;
mod papaya;
mod quick;

use herdless_bench_harness::Contender;

/// The hasher that herdless uses by default.
type Hasher = foldhash::fast::RandomState;

/// fibre_cache, through its sync and async handles.
pub const FIBRE: Contender = Contender { name: "fibre_cache", build: fibre::build };
/// `moka::sync::Cache`.
pub const MOKA: Contender = Contender { name: "moka", build: moka::build_sync };
/// `moka::future::Cache`.
pub const MOKA_FUTURE: Contender = Contender { name: "moka_future", build: moka::build_future };
/// quick_cache with a deadline in each value.
pub const QUICK_INSTANT: Contender =
    Contender { name: "quick_instant", build: quick::build_expiring };
/// quick_cache as it comes: no expiry.
pub const QUICK_PLAIN: Contender = Contender { name: "quick_plain", build: quick::build_plain };
/// papaya, a map: no expiry and no bound.
pub const PAPAYA: Contender = Contender { name: "papaya", build: papaya::build };
