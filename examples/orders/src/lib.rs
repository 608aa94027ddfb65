//! The table of orders that the `stampede` and `service` examples query.

mod model;
pub mod sql;
mod sqlite;

pub use model::{Filter, NewOrder, Order, Status};
pub use sqlite::Sqlite;

/// How many orders the examples start with.
pub const SAMPLE_ORDERS: u32 = 1_284_503;

/// The sample orders belong to `customer-0`, `customer-1` and so on, up to this many.
pub const SAMPLE_CUSTOMERS: u32 = 41;
