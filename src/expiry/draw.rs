//! Probabilistic early recomputation: fire when `now − β·δ·ln U ≥ expiry`.

use std::f64::consts::LN_2;
use std::time::Duration;

use crate::sync::random_u32;

/// U has 32 bits, so −ln U is at most this. No draw fires further than this many β·δ from expiry.
pub(super) const REACH: f64 = u32::BITS as f64 * LN_2;

/// The early-refresh draw (PER, also called XFetch) on its own.
///
/// It is true with probability `exp(−remaining / (beta · load_time))`, and always once nothing
/// remains. The caches add a floor on `load_time`, a quiet first half of each lifetime, and a CAS
/// that lets one caller through. The randomness is [`fastrand`]'s, so `fastrand::seed` makes a
/// thread's draws repeatable.
///
/// From Vattani, Chierichetti and Lowenstein, "Optimal Probabilistic Cache Stampede Prevention",
/// VLDB 2015.
///
/// ```
/// use std::time::Duration;
///
/// let load_time = Duration::from_millis(30);
/// assert!(!herdless::should_refresh(Duration::from_secs(60), load_time, 1.0));
/// assert!(herdless::should_refresh(Duration::ZERO, load_time, 1.0));
/// ```
pub fn should_refresh(remaining: Duration, load_time: Duration, beta: f64) -> bool {
    remaining.is_zero()
        || Draw::new().lead(beta * load_time.as_secs_f64()) >= remaining.as_secs_f64()
}

/// One U, which is `(bits + 1) / 2³²`.
#[derive(Clone, Copy)]
pub(super) struct Draw(u32);

impl Draw {
    #[inline]
    pub fn new() -> Self {
        Self(random_u32())
    }

    /// How long before expiry this draw fires, when β·δ is `scale`.
    pub fn lead(self, scale: f64) -> f64 {
        scale * (REACH - (f64::from(self.0) + 1.0).ln())
    }

    /// An upper bound on [`lead`](Self::lead) that needs no logarithm.
    #[inline]
    pub fn lead_at_most(self, scale: f64) -> f64 {
        scale * LN_2 * f64::from(self.0.leading_zeros() + 1)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_cheap_bound_never_hides_a_draw_that_fires() {
        let powers = (0..32).map(|bit| 1u32 << bit);
        for bits in powers.flat_map(|power| [power - 1, power, power + 1]).chain([u32::MAX]) {
            let draw = Draw(bits);
            assert!(draw.lead(1.0) <= draw.lead_at_most(1.0), "{bits}");
            assert!((-1e-9..=REACH).contains(&draw.lead(1.0)), "{bits}");
        }
    }
}
