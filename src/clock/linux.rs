//! Linux has a coarse twin of its monotonic clock, which is several times cheaper to read.

use rustix::time::{ClockId, clock_gettime};

use super::Nanos;

/// How far the coarse clock is trusted to lag. The kernel advances it every 1 to 10 ms, and any
/// CPU that sees it stall for five ticks advances it itself.
pub(crate) const SLACK: Nanos = 128_000_000;

#[inline]
fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
}

#[inline]
pub(super) fn precise() -> Nanos {
    read(ClockId::Monotonic)
}

#[inline]
pub(super) fn at_least() -> Nanos {
    read(ClockId::MonotonicCoarse)
}

/// A cheap time that is never behind the precise one.
#[inline]
pub(crate) fn at_most() -> Nanos {
    at_least() + SLACK
}
