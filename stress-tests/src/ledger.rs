//! Counting values, to show that each is dropped once and reported once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

const UNHEARD: u8 = 0xa5;
const HEARD: u8 = 0x5a;
const DROPPED: u8 = 0;

/// Issues [`Token`]s. It counts faults, since the cache would swallow a panic in `Drop`.
#[derive(Debug, Default)]
pub struct Ledger {
    faults: Arc<AtomicU64>,
}

impl Ledger {
    /// A token to put in a value.
    pub fn issue(&self) -> Token {
        Token { state: AtomicU8::new(UNHEARD), faults: Arc::clone(&self.faults) }
    }

    /// How many tokens have not been dropped.
    ///
    /// # Panics
    ///
    /// If one was dropped twice, or reported twice.
    pub fn live(&self) -> usize {
        assert_eq!(self.faults.load(Relaxed), 0, "values were dropped or reported twice");
        Arc::strong_count(&self.faults) - 1
    }
}

/// The part of a value that a [`Ledger`] counts.
#[derive(Debug)]
pub struct Token {
    state: AtomicU8,
    faults: Arc<AtomicU64>,
}

impl Token {
    /// For the removal listener.
    pub fn hear_of_removal(&self) {
        if self.state.swap(HEARD, Relaxed) != UNHEARD {
            self.faults.fetch_add(1, Relaxed);
        }
    }

    /// Panics if the token has been dropped, as far as that shows without a sanitizer.
    #[inline]
    pub fn assert_alive(&self) {
        assert!(matches!(self.state.load(Relaxed), UNHEARD | HEARD), "read a dropped value");
    }
}

impl Clone for Token {
    fn clone(&self) -> Self {
        self.assert_alive();
        Self { state: AtomicU8::new(UNHEARD), faults: Arc::clone(&self.faults) }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if !matches!(self.state.swap(DROPPED, Relaxed), UNHEARD | HEARD) {
            self.faults.fetch_add(1, Relaxed);
        }
    }
}
