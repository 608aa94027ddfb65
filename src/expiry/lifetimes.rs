//! The times that a new entry is given.

use super::load_time;
use super::tuning::{LiveTuning, Tuning};
use crate::clock::{CacheClock, NEVER, Nanos, SLACK, after};
use crate::table::Timing;

/// Set in an entry's `calm` word when the system's clock alone cannot vouch for a hit. It makes
/// the word negative, so the one comparison of a settled hit fails.
pub(super) const ALWAYS_CHECK: u64 = 1 << 63;

/// From this TTL up, an insert dates its entry by the cheap clock, and so a few milliseconds early.
const LONG_TTL: Nanos = 10_000_000_000;

/// One cache's rules about time.
pub(crate) struct Expiry {
    pub clock: CacheClock,
    pub tuning: LiveTuning,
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
    #[inline(always)]
    pub(crate) fn timing(&self, tuning: &Tuning, birth: Birth, always_check: bool) -> Timing {
        let born = birth.at.unwrap_or_else(|| {
            let is_long = matches!(birth.lifetime, Lifetime::Default)
                && tuning.ttl() >= LONG_TTL
                && !always_check;
            if is_long { self.clock.at_least() } else { self.clock.precise() }
        });
        let expires = match birth.lifetime {
            Lifetime::Default | Lifetime::AtMost(NEVER) => after(born, tuning.jittered_ttl()),
            Lifetime::AtMost(span) => after(born.saturating_sub(birth.load_time), span)
                .min(after(born, tuning.jittered_ttl())),
            Lifetime::Exactly(span) => after(born, span),
        };
        let calm = tuning.first_draw(born, expires, birth.load_time);
        let always_check =
            always_check || is_brief(born, expires) || self.clock.is_custom() && expires != NEVER;
        Timing {
            born,
            calm: if always_check { calm | ALWAYS_CHECK } else { calm },
            expires,
            load_time: load_time::pack(birth.load_time),
        }
    }
}

/// Whether the cheap clock could never vouch for an entry with this lifetime.
#[inline(always)]
pub(super) fn is_brief(born: Nanos, expires: Nanos) -> bool {
    expires < born + SLACK
}
