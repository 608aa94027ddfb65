//! The `metrics` and `tracing` integrations. Without those features, nothing here does anything.

#![cfg_attr(not(all(feature = "metrics", feature = "tracing")), allow(unused_variables))]

use std::time::Duration;

use crate::error::Failure;

#[cfg(feature = "metrics")]
mod metrics;

pub(crate) struct Telemetry {
    pub name: String,
    #[cfg(feature = "metrics")]
    pub metrics: metrics::Publisher,
}

impl Telemetry {
    pub(crate) fn new(name: String) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            metrics: metrics::Publisher::new(&name),
            name,
        }
    }

    /// Gives a loader its span, a child of the caller's.
    #[inline]
    pub(crate) fn instrument<F: Future>(
        &self,
        keys: usize,
        is_refresh: bool,
        loader: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        #[cfg(feature = "tracing")]
        let loader = tracing::Instrument::instrument(
            loader,
            tracing::debug_span!(target: "herdless", "load", cache = self.name, keys, refresh = is_refresh),
        );
        loader
    }

    #[inline]
    pub(crate) fn load_ended(&self, took: Duration) {
        #[cfg(feature = "metrics")]
        self.metrics.record_load(took);
    }

    /// Keys and errors may hold secrets, so neither is logged.
    pub(crate) fn load_failed(&self, failure: &Failure, is_refresh: bool) {
        #[cfg(feature = "tracing")]
        tracing::warn!(target: "herdless", cache = self.name, refresh = is_refresh, "{}", failure.summary());
    }
}
