//! How much of the cache the window gets.
//!
//! Two signals pull against each other, each an estimate of the hits that one more entry would
//! earn: in the window, keys that come back just after leaving it; in main, entries that hits
//! only just saved.

const MIN_SHARE: f64 = 0.01;
const FIRST_SHARE: f64 = 0.05;
const MAX_SHARE: f64 = 0.8;

/// The entries gained for a key that comes straight back.
const GROWTH: f32 = 4.8;

/// The absence, in turnovers of the cache, at which a key brings a quarter of that.
const NEAR: f32 = 1.0 / 16.0;

/// The entries lost for an entry of main that one use saved.
const SHRINKAGE: f32 = 0.3;

/// The window's share of all tickets.
pub(super) struct WindowShare(f64);

impl Default for WindowShare {
    fn default() -> Self {
        Self(FIRST_SHARE)
    }
}

/// One thread's copy of the window's size, and the change that it will ask for.
#[derive(Default)]
pub(super) struct WindowSize {
    target: usize,
    main_share: f32,
    change: f32,
}

impl WindowSize {
    pub fn exchange(&mut self, shared: &mut WindowShare, tickets: usize) {
        let tickets = tickets.max(1) as f64;
        shared.0 = (shared.0 + f64::from(self.change) / tickets).clamp(MIN_SHARE, MAX_SHARE);
        *self = Self {
            target: ((shared.0 * tickets) as usize).max(1),
            main_share: 1.0 - shared.0 as f32,
            change: 0.0,
        };
    }

    /// The number of tickets that the window should hold.
    #[inline]
    pub fn target(&self) -> usize {
        self.target
    }

    /// A key has come back, `absence` turnovers after it left the window.
    #[inline]
    pub fn note_return(&mut self, absence: f32) {
        // Beyond this, not even a window that took over all of main would have kept the key.
        if absence < self.main_share {
            self.change += GROWTH * (NEAR / (NEAR + absence)).powi(2);
        }
    }

    /// An entry of main would have left but for its `uses`. The fewer, the narrower the escape.
    #[inline]
    pub fn note_escape(&mut self, uses: u8, worth: f32) {
        // A small main pushes back harder, or a loop just longer than the cache would crush it.
        let margin = f32::from(uses) * self.main_share.max(1.0 - MAX_SHARE as f32);
        self.change -= SHRINKAGE * worth.sqrt() / margin.powi(2);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn target_after(signals: usize, signal: impl Fn(&mut WindowSize)) -> usize {
        let (mut size, mut shared) = (WindowSize::default(), WindowShare::default());
        size.exchange(&mut shared, 1_000);
        (0..signals).for_each(|_| signal(&mut size));
        size.exchange(&mut shared, 1_000);
        size.target()
    }

    #[test]
    fn sooner_returns_widen_it_more_and_hopeless_ones_not_at_all() {
        let [soon, later, hopeless] =
            [0.0, 0.2, 1.0].map(|absence| target_after(20, |size| size.note_return(absence)));
        assert!(soon > later && later > hopeless);
        assert_eq!(hopeless, target_after(0, |_| ()));
    }

    #[test]
    fn neither_queue_is_squeezed_out() {
        assert_eq!(target_after(9_999, |size| size.note_return(0.0)), 800);
        assert_eq!(target_after(9_999, |size| size.note_escape(1, 1.0)), 10);
    }
}
