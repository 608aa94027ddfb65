//! Seeded streams of keys, made before anything is timed.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::shape::{Keys, ShapeName};

const SEED: u64 = 2015;
const ZIPF_EXPONENT: f64 = 0.99;

/// How popular each key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// Every request is for the same key.
    Hot,
    /// Zipf with exponent 0.99.
    Zipf,
    /// All keys alike.
    Uniform,
}

impl Pattern {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Hot => "hot",
            Self::Zipf => "zipf",
            Self::Uniform => "uniform",
        }
    }
}

/// Which keys are asked for, relative to those that fill the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySpace {
    /// The same keys.
    Stored,
    /// As many other keys.
    Absent,
    /// Four times as many keys, of which the stored ones are the most popular.
    Wider,
}

/// A list of keys, each with a roll of 0 to 99 that decides whether it is a write.
pub struct Requests {
    pub(crate) keys: Keys,
    pub(crate) rolls: Vec<u8>,
}

impl Requests {
    /// Each stored key once, shuffled so that popular entries are not neighbours in memory.
    pub fn fill(shape: ShapeName, entries: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(SEED);
        let mut ranks: Vec<u64> = (0..entries).collect();
        ranks.shuffle(&mut rng);
        Self::from_ranks(shape, ranks, rng)
    }

    /// A stream long enough that repeating it does not shrink the working set.
    pub fn stream(shape: ShapeName, entries: u64, space: KeySpace, pattern: Pattern) -> Self {
        let (first, count) = match space {
            KeySpace::Stored => (0, entries),
            KeySpace::Absent => (entries, entries),
            KeySpace::Wider => (0, 4 * entries),
        };
        let span = if pattern == Pattern::Hot { 1 } else { count };
        let length = (4 * span).next_power_of_two().clamp(1 << 16, 1 << 24);
        let zipf = Zipf::new(span as f64, ZIPF_EXPONENT).expect("a cell has entries");
        let mut rng = SmallRng::seed_from_u64(SEED);
        let ranks = (0..length).map(|_| match pattern {
            Pattern::Zipf => first + rng.sample(zipf) as u64 - 1,
            Pattern::Hot | Pattern::Uniform => first + rng.random_range(0..span),
        });
        Self::from_ranks(shape, ranks.collect(), rng)
    }

    fn from_ranks(shape: ShapeName, ranks: Vec<u64>, mut rng: SmallRng) -> Self {
        // An odd multiplier keeps ranks distinct while spreading them over all 64 bits.
        let ids = ranks.iter().map(|rank| rank.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Self {
            keys: shape.keys(ids),
            rolls: ranks.iter().map(|_| rng.random_range(0..100)).collect(),
        }
    }

    /// The positions of all the requests.
    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.rolls.len()
    }
}
