//! Measures any cache that implements [`Adapter`]. It names no cache itself, so a change to one
//! does not rebuild it.

mod adapter;
mod cell;
mod contender;
mod latency;
mod options;
mod requests;
mod runner;
mod shape;
mod subject;
mod threads;
mod throughput;

pub use adapter::Adapter;
pub use cell::{Cell, Metric, Regime, Workload, size_label};
pub use contender::{Contender, Setup};
pub use options::Options;
pub use requests::{KeySpace, Pattern, Requests};
pub use runner::run;
pub use shape::{Kibibyte, Shape, ShapeName, Small, StringKey, load};
pub use subject::{Call, Subject, subject};
pub use threads::cores;
