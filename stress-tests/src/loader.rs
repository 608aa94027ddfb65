//! The ways in which a load can end.

use std::future::pending;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::mischief::{misbehave, planned_panic};

/// Polls `future` a few times, and cancels it if it is still pending.
pub fn impatiently<F: Future>(future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    (0..3).find_map(|_| match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => {
            misbehave();
            None
        }
    })
}

/// Gives `result`, or for one call in eight never finishes.
pub async fn perhaps_hang<T>(result: T) -> T {
    if fastrand::u8(..8) == 0 { pending().await } else { result }
}

/// Mostly `Ok(value())`, sometimes `Err(error)`, and now and then a planned panic.
pub fn perhaps_fail<V, E>(value: impl FnOnce() -> V, error: E) -> Result<V, E> {
    match fastrand::u8(..) {
        0..2 => planned_panic(),
        2..24 => Err(error),
        _ => Ok(value()),
    }
}
