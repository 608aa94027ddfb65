//! What an entry is worth keeping: its load time per unit of weight, against the typical entry's.
//!
//! Everything is compared in octaves (powers of two), so neither time nor weight has a fixed unit.

use crate::clock::Nanos;

/// Shorter loads measure the processor's caches more than the loader.
const SHORTEST_LOAD: Nanos = 1_000;

/// Entries within this many octaves of the typical one, a factor of 2.8, are all worth the same.
const DEAD_BAND: f32 = 1.5;

/// About how many recent samples define the typical load time and weight.
const TYPICAL_MEMORY: f32 = 1_024.0;

/// Flukes are rare, so judging them takes more samples.
const FLUKE_MEMORY: f32 = 16_384.0;

/// Load times start out with the credit of this many reloads without a fluke, so that one early
/// mistake by the ghost does not discredit them.
const BENEFIT_OF_DOUBT: f32 = 64.0;

/// The shares of flukes up to which load times count in full, and from which not at all.
const FEW_FLUKES: f32 = 0.15;
const ALL_FLUKES: f32 = 0.55;

/// What it took to make an entry, and what it takes to keep it.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Zero if unknown.
    pub load_time: Nanos,
    pub weight: u64,
}

/// What all threads have learnt about costs.
#[derive(Default)]
pub(super) struct SharedAppraiser {
    load_time: Mean,
    weight: Mean,
    /// Over all loads: the dearness of those beyond the dead band.
    dearness: Mean,
    /// Over reloads: the part of that dearness which the key's previous load did not have.
    flukes: Mean,
}

/// One thread's copy of the means, and its samples since it took the copy.
#[derive(Default)]
pub(super) struct Appraiser {
    typical_load_time: Option<f32>,
    typical_weight: f32,
    /// From 0 if slow loads strike keys at random, to 1 if the same keys are always the slow ones.
    trust: f32,
    load_times: Samples,
    weights: Samples,
    dearness: Samples,
    flukes: Samples,
}

impl Appraiser {
    pub fn exchange(&mut self, shared: &mut SharedAppraiser) {
        shared.load_time.absorb(self.load_times, TYPICAL_MEMORY);
        shared.weight.absorb(self.weights, TYPICAL_MEMORY);
        shared.dearness.absorb(self.dearness, FLUKE_MEMORY);
        shared.flukes.absorb(self.flukes, FLUKE_MEMORY);
        let confidence = shared.flukes.count / (shared.flukes.count + BENEFIT_OF_DOUBT);
        let fluke_share =
            confidence * shared.flukes.value / shared.dearness.value.max(f32::EPSILON);
        *self = Self {
            typical_load_time: (shared.load_time.count > 0.0).then_some(shared.load_time.value),
            typical_weight: shared.weight.value,
            trust: ((ALL_FLUKES - fluke_share) / (ALL_FLUKES - FEW_FLUKES)).clamp(0.0, 1.0),
            ..Self::default()
        };
    }

    /// Learns from a new entry, and from the dearness of its key's previous load if that is known.
    #[inline]
    pub fn observe(&mut self, cost: Cost, previous_dearness: Option<u8>) {
        self.weights.add(octaves(cost.weight));
        let Some(load_time) = load_octaves(cost) else {
            return;
        };
        self.load_times.add(load_time);
        let dearness = self.dearness(cost);
        let dearness = if dearness < DEAD_BAND { 0.0 } else { dearness };
        self.dearness.add(dearness);
        if let Some(previous) = previous_dearness {
            self.flukes.add((dearness - f32::from(previous)).max(0.0));
        }
    }

    /// The octaves by which the load time exceeds the typical one. An unknown one is typical.
    #[inline]
    pub fn dearness(&self, cost: Cost) -> f32 {
        let times = load_octaves(cost).zip(self.typical_load_time);
        times.map_or(0.0, |(own, typical)| own - typical)
    }

    /// How many typical entries' hits one hit on this entry is worth, weight for weight.
    #[inline]
    pub fn worth(&self, cost: Cost) -> f32 {
        let heaviness = octaves(cost.weight) - self.typical_weight;
        let octaves = self.trust * self.dearness(cost) - heaviness;
        if octaves.abs() < DEAD_BAND { 1.0 } else { octaves.exp2() }
    }
}

#[inline]
fn load_octaves(cost: Cost) -> Option<f32> {
    (cost.load_time > 0).then(|| octaves(cost.load_time.max(SHORTEST_LOAD)))
}

/// The base-2 logarithm to within 0.09, read off a float's exponent and mantissa.
#[inline]
fn octaves(amount: u64) -> f32 {
    if amount <= 1 {
        return 0.0;
    }
    let above_one = (amount as f32).to_bits() - 1f32.to_bits();
    above_one as f32 / (1 << (f32::MANTISSA_DIGITS - 1)) as f32
}

#[derive(Clone, Copy, Default)]
struct Samples {
    sum: f32,
    count: f32,
}

impl Samples {
    #[inline]
    fn add(&mut self, sample: f32) {
        self.sum += sample;
        self.count += 1.0;
    }
}

/// A mean that forgets old samples.
#[derive(Default)]
struct Mean {
    value: f32,
    count: f32,
}

impl Mean {
    fn absorb(&mut self, samples: Samples, memory: f32) {
        if samples.count > 0.0 {
            self.count = (self.count + samples.count).min(memory).max(samples.count);
            let value = self.value + (samples.sum - samples.count * self.value) / self.count;
            // A mean that decays towards zero would end up subnormal, which is slow to work with.
            self.value = if value < f32::EPSILON { 0.0 } else { value };
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const MILLISECOND: Nanos = 1_000_000;

    fn cost(load_time: Nanos, weight: u64) -> Cost {
        Cost { load_time, weight }
    }

    /// An appraiser that has seen 97 keys loaded in turn, at a cost that depends on key and load.
    fn trained(cost_of: impl Fn(u64, u64) -> Cost) -> Appraiser {
        let (mut appraiser, mut shared) = (Appraiser::default(), SharedAppraiser::default());
        let mut previous = [None; 97];
        for load in 0..20_000 {
            let key = load % 97;
            let cost = cost_of(key, load);
            let dearness = appraiser.dearness(cost).round() as u8;
            appraiser.observe(cost, previous[key as usize].replace(dearness));
            appraiser.exchange(&mut shared);
        }
        appraiser
    }

    #[test]
    fn keys_that_are_always_slow_are_dear_in_any_unit() {
        for unit in [1_000, MILLISECOND, 1_000 * MILLISECOND] {
            let appraiser = trained(|key, _| cost(if key == 0 { 64 * unit } else { unit }, 1));
            assert_eq!(appraiser.worth(cost(unit, 1)), 1.0);
            assert_eq!(appraiser.worth(cost(0, 1)), 1.0);
            assert!((56.0..64.0).contains(&appraiser.worth(cost(64 * unit, 1))));
        }
    }

    #[test]
    fn slow_loads_that_strike_at_random_are_not() {
        let slow = cost(64 * MILLISECOND, 1);
        let usual = cost(MILLISECOND, 1);
        let appraiser = trained(|_, load| if load % 100 == 0 { slow } else { usual });
        assert_eq!(appraiser.worth(slow), 1.0);
    }

    #[test]
    fn loads_under_a_microsecond_are_all_alike() {
        let appraiser = trained(|key, _| cost(if key == 0 { 900 } else { 20 }, 1));
        assert_eq!(appraiser.worth(cost(900, 1)), 1.0);
    }

    #[test]
    fn weight_offsets_load_time() {
        let appraiser = trained(|_, _| cost(MILLISECOND, 64));
        let worth = |load_time, weight| (appraiser.worth(cost(load_time, weight)) * 8.0).round();
        assert_eq!(worth(8 * MILLISECOND, 8 * 64), 8.0);
        assert_eq!(worth(0, 8), 64.0);
        assert_eq!(worth(MILLISECOND, 8 * 64), 1.0);
        assert!(appraiser.worth(cost(u64::MAX, 0)).is_finite());
    }
}
