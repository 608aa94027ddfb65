//! What the callers of one load share. Nothing here tells a thread from a task, beyond a `Waker`.

mod limiter;
pub(crate) mod nesting;
mod signal;
mod state;
mod timer;

pub(crate) use limiter::{Admission, Limiter, Permit};
#[cfg(feature = "tokio")]
pub(crate) use signal::Signal;
pub(crate) use state::{Flight, Load, Outcome, Remembered};
pub(crate) use timer::Timer;
