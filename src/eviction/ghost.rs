//! A lossy memory of the keys that left the window unused, and of when they left.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::odometer::Stamp;
use crate::sync::random_u32;
use crate::table::{KeyHash, prefetch};

const RECORDS_PER_ENTRY: usize = 2;
const WAYS: usize = 4;

/// A record is one word: `[fingerprint: 12] [dearness: 3] [hand: 8] [turnover: 9]`.
const TURNOVER_BITS: u32 = 9;
const HAND_BITS: u32 = 8;
const DEARNESS_BITS: u32 = 3;
const DEARNESS_SHIFT: u32 = TURNOVER_BITS + HAND_BITS;
const FINGERPRINT_SHIFT: u32 = DEARNESS_SHIFT + DEARNESS_BITS;
const MAX_DEARNESS: u32 = (1 << DEARNESS_BITS) - 1;
const EMPTY: u32 = 0;

/// How things stood when a key left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Departure {
    /// In 1/64 of a turnover.
    pub turnover: Stamp<TURNOVER_BITS, 6>,
    /// Where main's hand stood when the key joined the window, in 1/16 of a lap.
    pub hand: Stamp<HAND_BITS, 4>,
    /// Whole octaves by which the key's load time exceeded the typical one. Saturates.
    pub dearness: u8,
}

#[derive(Default)]
#[repr(align(16))]
struct Bucket([AtomicU32; WAYS]);

/// Races only make it forget, and a key is mistaken for another about once in a thousand times.
pub(super) struct Ghost(Box<[Bucket]>);

impl Ghost {
    pub fn for_entries(entries: usize) -> Self {
        let buckets = (entries * RECORDS_PER_ENTRY).div_ceil(WAYS).max(1);
        Self((0..buckets).map(|_| Bucket::default()).collect())
    }

    /// The number of cached entries that it was made for.
    pub fn entries(&self) -> usize {
        self.0.len() * WAYS / RECORDS_PER_ENTRY
    }

    #[inline]
    pub fn remember(&self, hash: KeyHash, departure: Departure) {
        let (bucket, fingerprint) = self.locate(hash);
        let record = fingerprint << FINGERPRINT_SHIFT
            | u32::from(departure.dearness).min(MAX_DEARNESS) << DEARNESS_SHIFT
            | departure.hand.bits() << TURNOVER_BITS
            | departure.turnover.bits();
        // At random, or the keys of a loop would erase each other in the same way on every lap.
        bucket.0[random_u32() as usize % WAYS].store(record, Relaxed);
    }

    /// Recalls a key and forgets it.
    #[inline]
    pub fn take(&self, hash: KeyHash) -> Option<Departure> {
        let (bucket, fingerprint) = self.locate(hash);
        let mut records = bucket.0.iter().map(|cell| (cell, cell.load(Relaxed)));
        let (cell, record) = records.find(|(_, word)| word >> FINGERPRINT_SHIFT == fingerprint)?;
        cell.store(EMPTY, Relaxed);
        Some(Departure {
            turnover: Stamp::from_low_bits(record),
            hand: Stamp::from_low_bits(record >> TURNOVER_BITS),
            dearness: (record >> DEARNESS_SHIFT & MAX_DEARNESS) as u8,
        })
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        prefetch(std::ptr::from_ref(self.locate(hash).0).cast());
    }

    #[inline]
    fn locate(&self, hash: KeyHash) -> (&Bucket, u32) {
        let index = ((hash.bits() >> 16) * self.0.len() as u64) >> 32;
        let fingerprint = hash.bits() as u32 & u32::MAX >> FINGERPRINT_SHIFT;
        (&self.0[index as usize], fingerprint.max(EMPTY + 1))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn hash(key: u64) -> KeyHash {
        KeyHash::new(fastrand::Rng::with_seed(key).u64(..))
    }

    fn departure(turnover: u32, hand: u32, dearness: u8) -> Departure {
        Departure {
            turnover: Stamp::from_low_bits(turnover),
            hand: Stamp::from_low_bits(hand),
            dearness,
        }
    }

    #[test]
    fn a_key_is_recalled_once_with_all_its_fields() {
        let ghost = Ghost::for_entries(0);
        for (turnover, hand, dearness) in [(0, 0, 0), (511, 0, 7), (0, 255, 0), (300, 77, 200)] {
            ghost.remember(hash(1), departure(turnover, hand, dearness));
            let expected = departure(turnover, hand, dearness.min(7));
            assert_eq!(ghost.take(hash(1)), Some(expected));
            assert_eq!(ghost.take(hash(1)), None);
        }
    }

    #[test]
    fn it_recalls_most_recent_keys_and_few_strangers() {
        let ghost = Ghost::for_entries(10_000);
        (0..100_000).for_each(|key| ghost.remember(hash(key), departure(1, 1, 1)));
        let recalled = |from: u64| (from..from + 5_000).filter_map(|key| ghost.take(hash(key)));
        assert!(recalled(95_000).count() > 4_200);
        assert!(recalled(100_000).count() < 25);
    }

    #[test]
    fn no_key_of_a_loop_is_forgotten_on_every_lap() {
        let ghost = Ghost::for_entries(100);
        let mut was_recalled = [false; 200];
        for _ in 0..1_000 {
            for (key, was_recalled) in (0..).zip(&mut was_recalled) {
                *was_recalled |= ghost.take(hash(key)).is_some();
                ghost.remember(hash(key), departure(1, 1, 1));
            }
        }
        assert_eq!(was_recalled, [true; 200]);
    }
}
