//! A cache's name, and how to build it.

use std::time::Duration;

use crate::shape::ShapeName;
use crate::subject::Subject;

/// The settings that every contender of a cell gets.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The key and value types.
    pub shape: ShapeName,
    /// The most entries to keep.
    pub capacity: u64,
    /// The lifetime of an entry. Ceilings ignore it.
    pub ttl: Option<Duration>,
}

/// A cache that can be entered in a cell.
#[derive(Clone, Copy, Debug)]
pub struct Contender {
    /// Its name in results.
    pub name: &'static str,
    /// Builds an empty cache.
    pub build: fn(&Setup) -> Box<dyn Subject>,
}

/// Builds a [`Subject`] of the setup's shape with `new`, a function generic over the shape.
#[macro_export]
macro_rules! in_any_shape {
    ($new:ident, $setup:expr) => {{
        use $crate::{Kibibyte, ShapeName, Small, StringKey, subject};
        match $setup.shape {
            ShapeName::Small => subject::<Small, _>($new::<Small>($setup)),
            ShapeName::StringKey => subject::<StringKey, _>($new::<StringKey>($setup)),
            ShapeName::Kibibyte => subject::<Kibibyte, _>($new::<Kibibyte>($setup)),
        }
    }};
}
