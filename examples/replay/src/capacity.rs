//! The capacities to try.

use std::num::NonZeroUsize;
use std::str::FromStr;

#[derive(Clone, Copy, Debug)]
pub enum Capacity {
    Entries(NonZeroUsize),
    PercentOfKeys(f64),
}

impl FromStr for Capacity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let capacity = match text.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|&percent| percent > 0.0 && percent <= 100.0)
                .map(Self::PercentOfKeys),
            None => text.parse().ok().map(Self::Entries),
        };
        capacity.ok_or("expected a whole number above 0, or a percentage up to 100%")
    }
}

/// The distinct entry counts of at least `min`, ascending, for a log with `keys` distinct keys.
pub fn resolve(capacities: &[Capacity], keys: usize, min: usize) -> Vec<NonZeroUsize> {
    let mut entries: Vec<_> = capacities
        .iter()
        .map(|&capacity| match capacity {
            Capacity::Entries(entries) => entries,
            Capacity::PercentOfKeys(percent) => {
                let entries = (keys as f64 * percent / 100.0) as usize;
                NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN)
            }
        })
        .filter(|entries| entries.get() >= min)
        .collect();
    entries.sort_unstable();
    entries.dedup();
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_are_sorted_distinct_and_at_least_one() {
        let given = ["500", "10%", "101", "0.01%"].map(|text| text.parse().unwrap());
        let entries = |min| Vec::from_iter(resolve(&given, 1_011, min).iter().map(|n| n.get()));
        assert_eq!(entries(1), [1, 101, 500]);
        assert_eq!(entries(101), [101, 500]);
    }

    #[test]
    fn bad_capacities_are_refused() {
        for text in ["0", "0%", "101%", "NaN%", "-5", "1.5", "many", ""] {
            assert!(text.parse::<Capacity>().is_err(), "{text}");
        }
    }
}
