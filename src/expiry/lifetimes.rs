//! The times that a new entry is given.

use super::draw::REACH;
use super::load_time;
use crate::clock::{CacheClock, NEVER, Nanos, after};
use crate::error::ConfigError;
use crate::sync::{ArcSwap, random_u32};
use crate::table::Timing;

/// Set in an entry's `calm` word when the system's clock alone cannot vouch for a hit. It makes
/// the word negative, so the one comparison of a settled hit fails.
pub(super) const ALWAYS_CHECK: u64 = 1 << 63;

/// From this TTL up, an insert dates its entry by the cheap clock, and so a few milliseconds early.
const LONG_TTL: Nanos = 10_000_000_000;

/// The settings that can change on a running cache.
#[derive(Clone, Copy)]
pub(crate) struct Tunable {
    pub ttl: Option<Nanos>,
    pub beta: f64,
}

/// One cache's rules about time.
pub(crate) struct Expiry {
    pub clock: CacheClock,
    pub tunable: ArcSwap<Tunable>,
    pub jitter: f64,
    pub min_lead: f64,
    pub time_to_idle: Option<Nanos>,
    pub stale_while_revalidate: Nanos,
    pub stale_if_error: Nanos,
}

#[derive(Clone, Copy)]
pub(crate) enum Lifetime {
    /// The cache's `ttl`, with jitter.
    Default,
    /// The shorter of that and this span, which counts from the start of the load.
    AtMost(Nanos),
    /// This span, from the end of the load.
    Exactly(Nanos),
}

/// How a value came about.
#[derive(Clone, Copy)]
pub(crate) struct Birth {
    /// When its load ended; `None` for now.
    pub at: Option<Nanos>,
    pub load_time: Nanos,
    pub lifetime: Lifetime,
}

impl Birth {
    #[inline]
    pub(crate) fn inserted(lifetime: Lifetime) -> Self {
        Self { at: None, load_time: 0, lifetime }
    }
}

impl Expiry {
    #[inline]
    pub(crate) fn timing(&self, birth: Birth, has_marks: bool) -> Timing {
        let Tunable { ttl, beta } = **self.tunable.load();
        let born = birth.at.unwrap_or_else(|| {
            let is_long = matches!(birth.lifetime, Lifetime::Default)
                && ttl.is_none_or(|ttl| ttl >= LONG_TTL)
                && self.time_to_idle.is_none();
            if is_long { self.clock.at_least() } else { self.clock.precise() }
        });
        let by_ttl = || ttl.map_or(NEVER, |ttl| after(born, self.jittered(ttl)));
        let expires = match birth.lifetime {
            Lifetime::Default => by_ttl(),
            Lifetime::AtMost(NEVER) => by_ttl(),
            Lifetime::AtMost(span) => {
                after(born.saturating_sub(birth.load_time), span).min(by_ttl())
            }
            Lifetime::Exactly(span) => after(born, span),
        };
        let always_check =
            has_marks || self.time_to_idle.is_some() || self.clock.is_custom() && expires != NEVER;
        let calm = self.first_draw(born, expires, birth.load_time, beta);
        Timing {
            born,
            calm: if always_check { calm | ALWAYS_CHECK } else { calm },
            expires,
            load_time: load_time::pack(birth.load_time),
        }
    }

    #[inline]
    fn jittered(&self, ttl: Nanos) -> Nanos {
        if ttl == NEVER {
            return NEVER;
        }
        let share = self.jitter * f64::from(random_u32()) / 2f64.powi(32);
        ttl.saturating_sub(from_float(to_float(ttl) * share))
    }

    /// β·δ′, where δ′ is the load time with its floor.
    #[inline]
    pub(super) fn scale(&self, lifetime: Nanos, load_time: Nanos, beta: f64) -> f64 {
        beta * to_float(load_time).max(self.min_lead * to_float(lifetime))
    }

    /// The moment before which no draw can fire.
    #[inline]
    pub(super) fn first_draw(
        &self,
        born: Nanos,
        expires: Nanos,
        load_time: Nanos,
        beta: f64,
    ) -> Nanos {
        if expires == NEVER {
            return NEVER;
        }
        let lifetime = expires.saturating_sub(born);
        expires - from_float(REACH * self.scale(lifetime, load_time, beta)).min(lifetime / 2)
    }
}

// Signed conversions are single instructions, and `Nanos` always fit.
#[inline]
pub(super) fn to_float(span: Nanos) -> f64 {
    span as i64 as f64
}

#[inline]
pub(super) fn from_float(span: f64) -> Nanos {
    span as i64 as Nanos
}

pub(crate) fn check_beta(beta: f64) -> Result<(), ConfigError> {
    ConfigError::unless(
        beta.is_finite() && beta >= 0.0,
        "beta",
        format_args!("must be finite and at least 0, not {beta}"),
    )
}
