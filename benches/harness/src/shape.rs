//! The key and value types under test.

use std::cell::Cell;
use std::hash::Hash;
use std::sync::Arc;

/// Chooses a [`Shape`] at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShapeName {
    /// See [`Small`].
    Small,
    /// See [`StringKey`].
    StringKey,
    /// See [`Kibibyte`].
    Kibibyte,
}

impl ShapeName {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Small => "u64",
            Self::StringKey => "str",
            Self::Kibibyte => "1kib",
        }
    }

    pub(crate) fn keys(self, ids: impl Iterator<Item = u64>) -> Keys {
        let mut keys = Keys::default();
        match self {
            Self::Small | Self::Kibibyte => keys.numbers.extend(ids),
            Self::StringKey => keys.strings.extend(ids.map(|id| format!("orders:{id:016x}"))),
        }
        keys
    }
}

/// Keys made ahead of the timing. A shape uses one of the two lists.
#[derive(Default)]
pub struct Keys {
    numbers: Vec<u64>,
    strings: Vec<String>,
}

/// A key type and a value type.
///
/// Each value carries a mark: 1 if it was inserted, 0 if it was loaded. The loops add up the marks
/// that they read, which both uses each value and proves that every read was a hit.
pub trait Shape: 'static {
    /// The key type.
    type Key: Hash + Eq + Clone + Send + Sync + 'static;
    /// The value type.
    type Value: Clone + Send + Sync + 'static;
    /// Whether to compile the less common calls too. One shape is enough, and builds faster.
    const EVERY_CALL: bool = false;

    /// The list of `keys` that this shape uses.
    fn keys(keys: &Keys) -> &[Self::Key];
    /// Makes a value.
    fn value(mark: u8) -> Self::Value;
    /// Reads a value's mark.
    fn mark(value: &Self::Value) -> u64;
}

/// `u64 → u64`.
pub struct Small;

impl Shape for Small {
    type Key = u64;
    type Value = u64;
    const EVERY_CALL: bool = true;

    #[inline]
    fn keys(keys: &Keys) -> &[u64] {
        &keys.numbers
    }
    #[inline]
    fn value(mark: u8) -> u64 {
        mark.into()
    }
    #[inline]
    fn mark(value: &u64) -> u64 {
        *value
    }
}

/// A 23-byte `String → u64`.
pub struct StringKey;

impl Shape for StringKey {
    type Key = String;
    type Value = u64;

    #[inline]
    fn keys(keys: &Keys) -> &[String] {
        &keys.strings
    }
    #[inline]
    fn value(mark: u8) -> u64 {
        mark.into()
    }
    #[inline]
    fn mark(value: &u64) -> u64 {
        *value
    }
}

/// `u64 →` 1 KiB behind an `Arc`, which is how caches that clone on a hit ask to hold it.
pub struct Kibibyte;

impl Shape for Kibibyte {
    type Key = u64;
    type Value = Arc<[u8; 1024]>;

    #[inline]
    fn keys(keys: &Keys) -> &[u64] {
        &keys.numbers
    }
    #[inline]
    fn value(mark: u8) -> Self::Value {
        Arc::new([mark; 1024])
    }
    #[inline]
    fn mark(value: &Self::Value) -> u64 {
        value[512].into()
    }
}

thread_local! {
    static LOADS: Cell<u64> = const { Cell::new(0) };
}

/// Every contender's loader. It costs next to nothing, so that the cache is what gets timed.
pub fn load<S: Shape>() -> S::Value {
    LOADS.set(LOADS.get() + 1);
    S::value(0)
}

/// The number of loads on this thread since the last call.
pub(crate) fn take_loads() -> u64 {
    LOADS.take()
}
