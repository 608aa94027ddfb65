//! The one place where loom's types replace the real ones.

#[cfg(loom)]
mod modelled;
#[cfg(not(loom))]
mod native;

#[cfg(loom)]
pub(crate) use modelled::*;
#[cfg(not(loom))]
pub(crate) use native::*;

pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;

/// Keeps `T` off its neighbours' cache lines, adjacent-line prefetch included.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub T);

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Locks a mutex whose data stays whole across a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs user code on behalf of a caller who did not ask for it. A panic reaches the panic hook and
/// goes no further.
#[inline]
pub(crate) fn contain_panic(user_code: impl FnOnce()) {
    // The models report faults by panicking in `Drop`, which must reach loom.
    if cfg!(loom) {
        return user_code();
    }
    drop(catch_unwind(AssertUnwindSafe(user_code)));
}
