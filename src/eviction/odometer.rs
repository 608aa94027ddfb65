//! Logical time, counted in laps of a queue so that it means the same at any capacity.

const FRACTION_BITS: u32 = 32;

/// One thread's view of a count of laps that all threads advance.
#[derive(Default)]
pub(super) struct Odometer {
    merged: Laps,
    unmerged: Laps,
    step: Laps,
}

/// A wrapping fixed-point number.
pub(super) type Laps = u64;

/// A reading of `BITS` bits, `FRACTION` of them after the point. It wraps round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp<const BITS: u32, const FRACTION: u32>(u32);

impl Odometer {
    /// Adds this thread's steps to `shared`, and takes over everyone's.
    pub fn exchange(&mut self, shared: &mut Laps, steps_per_lap: usize) {
        *shared = shared.wrapping_add(self.unmerged);
        *self = Self {
            merged: *shared,
            unmerged: 0,
            step: (1 << FRACTION_BITS) / steps_per_lap.max(1) as Laps,
        };
    }

    #[inline]
    pub fn step(&mut self) {
        self.unmerged = self.unmerged.wrapping_add(self.step);
    }

    #[inline]
    pub fn stamp<const BITS: u32, const FRACTION: u32>(&self) -> Stamp<BITS, FRACTION> {
        let now = self.merged.wrapping_add(self.unmerged);
        Stamp::from_low_bits((now >> (FRACTION_BITS - FRACTION)) as u32)
    }

    /// The stamp of `laps` ago.
    #[inline]
    pub fn backdated<const BITS: u32, const FRACTION: u32>(
        &self,
        laps: f32,
    ) -> Stamp<BITS, FRACTION> {
        let ticks = (laps * (1 << FRACTION) as f32) as u32;
        Stamp::from_low_bits(self.stamp::<BITS, FRACTION>().0.wrapping_sub(ticks))
    }

    #[inline]
    pub fn laps_since<const BITS: u32, const FRACTION: u32>(
        &self,
        then: Stamp<BITS, FRACTION>,
    ) -> f32 {
        // A thread with a fresher view may have made the stamp, so the near future counts as now.
        let slack = 1 << (BITS - 4);
        let now = self.stamp::<BITS, FRACTION>();
        let ticks = (now.0 + slack).wrapping_sub(then.0) % (1 << BITS);
        ticks.saturating_sub(slack) as f32 / (1 << FRACTION) as f32
    }
}

impl<const BITS: u32, const FRACTION: u32> Stamp<BITS, FRACTION> {
    #[inline]
    pub fn from_low_bits(word: u32) -> Self {
        Self(word % (1 << BITS))
    }

    #[inline]
    pub fn bits(self) -> u32 {
        self.0
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn distances_survive_wrapping() {
        let mut odometer = Odometer::default();
        odometer.exchange(&mut Laps::MAX.clone(), 8);
        for _ in 0..20 {
            let then = odometer.stamp::<8, 4>();
            (0..20).for_each(|_| odometer.step());
            assert_eq!(odometer.laps_since(then), 2.5);
            assert_eq!(odometer.backdated(2.5), then);
        }
    }

    #[test]
    fn steps_of_all_threads_add_up_and_the_near_future_is_now() {
        let (mut shared, mut ahead, mut behind) = (0, Odometer::default(), Odometer::default());
        ahead.exchange(&mut shared, 4);
        behind.exchange(&mut shared, 4);
        let start = behind.stamp::<8, 4>();
        (0..3).for_each(|_| ahead.step());
        behind.step();
        assert_eq!(behind.laps_since(ahead.stamp::<8, 4>()), 0.0);
        ahead.exchange(&mut shared, 4);
        behind.exchange(&mut shared, 4);
        assert_eq!(behind.laps_since(start), 1.0);
    }
}
