//! Without a coarse clock, `Instant` answers every question.

use std::sync::LazyLock;
use std::time::Instant;

use super::{Nanos, nanos};

pub(crate) const SLACK: Nanos = 0;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
pub(crate) fn precise() -> Nanos {
    nanos(ORIGIN.elapsed())
}

pub(crate) use {precise as at_least, precise as at_most};
