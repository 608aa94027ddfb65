//! What the clock says about a stored entry.
//!
//! An entry's `calm` word is the moment before which nobody reloads it: at first the earliest that
//! a draw can fire, later the end of a back-off. It and `idle_until` publish nothing, so all their
//! orderings are Relaxed.

use super::draw::Draw;
use super::lifetimes::{ALWAYS_CHECK, Expiry, is_brief};
use super::load_time::load_time_of;
use super::tuning::from_float;
use crate::clock::{NEVER, Nanos, Now, after, system_time_at_most};
use crate::sync::Relaxed;
use crate::table::{Entry, EntryRef};

/// Bounds on the pause between failed reloads. After expiry it doubles from one to the other.
const SHORTEST_RETRY: Nanos = 250_000_000;
const LONGEST_RETRY: Nanos = 4_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    Fresh,
    /// Expired, and inside the `stale_while_revalidate` window.
    Revalidate,
    /// Expired, and inside the `stale_if_error` window only.
    Fallback,
    Dead,
}

/// The whole time check of nearly every hit: the entry is fresh and no draw can fire.
#[inline(always)]
pub(crate) fn is_settled<K, V>(entry: &Entry<K, V>) -> bool {
    let calm = entry.calm.load(Relaxed);
    // `ALWAYS_CHECK` puts the word above `NEVER`.
    if calm < NEVER { system_time_at_most() < calm } else { calm == NEVER }
}

/// [`is_settled`], for a batch that reads `system_time_at_most` once.
#[inline(always)]
pub(crate) fn is_settled_at<K, V>(entry: &Entry<K, V>, at_most: Nanos) -> bool {
    (at_most as i64) < entry.calm.load(Relaxed) as i64
}

pub(crate) fn has_failed_since_expiry<K, V>(entry: &Entry<K, V>) -> bool {
    entry.calm.load(Relaxed) & !ALWAYS_CHECK > entry.expires
}

impl Expiry {
    /// The present. For an entry too short-lived for the cheap clock, it does not try that first.
    #[inline]
    pub(crate) fn now_for<K, V>(&self, entry: &Entry<K, V>) -> Now<'_> {
        if is_brief(entry.born, entry.expires) {
            self.clock.precise_now()
        } else {
            self.clock.now()
        }
    }

    #[inline]
    pub(crate) fn freshness<K, V>(&self, entry: EntryRef<K, V>, now: &mut Now) -> Freshness {
        let is_void = entry.extra().is_some_and(|extra| {
            extra.marks.any_revoked() || !now.is_before(extra.idle_until.load(Relaxed))
        });
        if is_void {
            Freshness::Dead
        } else if now.is_before(entry.expires) {
            Freshness::Fresh
        } else if now.is_before(after(entry.expires, self.stale_while_revalidate)) {
            Freshness::Revalidate
        } else if now.is_before(after(entry.expires, self.stale_if_error)) {
            Freshness::Fallback
        } else {
            Freshness::Dead
        }
    }

    /// When the entry turns [`Freshness::Dead`], unless it is read or revoked first.
    #[inline]
    pub(crate) fn deadline<K, V>(&self, entry: EntryRef<K, V>) -> Nanos {
        let idle_until = entry.extra().map_or(NEVER, |extra| extra.idle_until.load(Relaxed));
        let grace = self.stale_while_revalidate.max(self.stale_if_error);
        after(entry.expires, grace).min(idle_until)
    }

    /// Records a read, if the last record is more than a sixteenth of `time_to_idle` old.
    #[inline]
    pub(crate) fn touch<K, V>(&self, entry: EntryRef<K, V>, now: &mut Now) {
        if let (Some(idle), Some(extra)) = (self.time_to_idle, entry.extra()) {
            let until = extra.idle_until.load(Relaxed);
            if until != NEVER && !now.is_before(until - idle + idle / 16) {
                extra.idle_until.fetch_max(after(now.precise(), idle), Relaxed);
            }
        }
    }

    #[inline]
    pub(crate) fn may_reload<K, V>(&self, entry: &Entry<K, V>, now: &mut Now) -> bool {
        !now.is_before(entry.calm.load(Relaxed) & !ALWAYS_CHECK)
    }

    /// Draws for a fresh entry. Nearly every "no" needs neither precise clock nor logarithm.
    #[inline]
    pub(crate) fn draw_fires<K, V>(&self, entry: &Entry<K, V>, now: &mut Now) -> bool {
        if now.is_surely_before(entry.calm.load(Relaxed) & !ALWAYS_CHECK) {
            return false;
        }
        let lifetime = entry.expires.saturating_sub(entry.born);
        let scale = self.tuning.get().scale(lifetime, load_time_of(entry));
        let fires_from = |lead: f64| entry.expires.saturating_sub(from_float(lead.max(0.0)));
        let draw = Draw::new();
        !now.is_before(fires_from(draw.lead_at_most(scale)))
            && self.may_reload(entry, now)
            && !now.is_before(fires_from(draw.lead(scale)))
    }

    /// Puts off the next reload after one has failed: by half of the time left while the entry is
    /// fresh, and by the time since its expiry after that.
    pub(crate) fn back_off<K, V>(&self, entry: &Entry<K, V>, error_ttl: Nanos) {
        let now = self.clock.precise();
        let retry = if now < entry.expires {
            let shortest = SHORTEST_RETRY.max(entry.expires.saturating_sub(entry.born) / 100);
            (now + ((entry.expires - now) / 2).max(shortest)).min(entry.expires)
        } else {
            let pause = (now - entry.expires).clamp(SHORTEST_RETRY, LONGEST_RETRY);
            after(now, pause.max(error_ttl)) | ALWAYS_CHECK
        };
        let _ = entry.calm.fetch_update(Relaxed, Relaxed, |calm| {
            (retry & !ALWAYS_CHECK > calm & !ALWAYS_CHECK).then_some(retry | calm & ALWAYS_CHECK)
        });
    }

    /// Makes a stored entry follow a new β.
    pub(crate) fn recalm<K, V>(&self, entry: &Entry<K, V>) {
        if has_failed_since_expiry(entry) {
            return;
        }
        let first_draw =
            self.tuning.get().first_draw(entry.born, entry.expires, load_time_of(entry));
        let _ = entry
            .calm
            .fetch_update(Relaxed, Relaxed, |calm| Some(first_draw | calm & ALWAYS_CHECK));
    }
}
