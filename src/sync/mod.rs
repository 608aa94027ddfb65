//! The one place where a check's types replace the real ones: loom's under `cfg(loom)`, and ones
//! that report each atomic step under `cfg(herdless_steps)`. See `docs/models.md`.

#[cfg(loom)]
pub(crate) mod modelled;
#[cfg(not(loom))]
#[cfg_attr(herdless_steps, allow(unused_imports))]
mod native;
#[cfg(herdless_steps)]
pub mod stepped;
#[cfg(any(loom, herdless_steps))]
mod watched;

#[cfg(loom)]
use modelled as watch;
#[cfg(herdless_steps)]
use stepped as watch;

#[cfg(loom)]
pub(crate) use modelled::*;
#[cfg(not(loom))]
pub(crate) use native::*;
#[cfg(any(loom, herdless_steps))]
#[allow(unused_imports)]
pub(crate) use watched::{
    AtomicBool, AtomicI32, AtomicI64, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64,
    AtomicUsize, Mutex, MutexGuard,
};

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
