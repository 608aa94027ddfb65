//! The process-wide collector that all caches share, and its brake.
//!
//! Every 128th pin tries to advance the epoch, which reads each thread's pin and writes a line that
//! all of them read. That would cost hits a third of their speed on two cores, and more on many. So
//! one participant, the *brake*, stays pinned. It comes first in the collector's list, so once it is
//! an epoch behind, each try ends at it having written nothing. Whoever has garbage repins it.
//!
//! A pin too many can only delay freeing, so the loom models do without the brake.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use crossbeam_epoch::{Collector, Guard, LocalHandle};

/// Not the default one, whose other users would not release the brake.
static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);

/// Nobody waits for this lock.
static BRAKE: Mutex<Option<Brake>> = Mutex::new(None);

/// Whether a thread has registered, and so gone ahead of the brake in the list. A hint.
static IS_OVERTAKEN: AtomicBool = AtomicBool::new(false);

struct Brake(Guard);

// SAFETY: a guard is `!Send` because it shares unsynchronised counters with its handle and that
// handle's other guards. This guard's handle has been dropped and made no other, so the counters are
// the guard's alone. Nothing else in a participant is tied to a thread (`Local` in crossbeam-epoch).
unsafe impl Send for Brake {}

thread_local! {
    static HANDLE: LocalHandle = register();
}

#[cold]
fn register() -> LocalHandle {
    let handle = COLLECTOR.register();
    IS_OVERTAKEN.store(true, Relaxed);
    // This also lets the records of exited threads be freed, in a program that only reads.
    let_advance();
    handle
}

#[inline(always)]
pub(super) fn pin() -> Guard {
    #[cold]
    fn while_exiting() -> Guard {
        register().pin()
    }
    HANDLE.try_with(LocalHandle::pin).unwrap_or_else(|_| while_exiting())
}

pub(super) fn is_pinned() -> bool {
    HANDLE.try_with(LocalHandle::is_pinned) == Ok(true)
}

/// Allows the epoch one more step.
pub(super) fn let_advance() {
    let Ok(mut brake) = BRAKE.try_lock() else { return };
    match &mut *brake {
        Some(Brake(guard)) if !IS_OVERTAKEN.load(Relaxed) => guard.repin(),
        brake => {
            IS_OVERTAKEN.store(false, Relaxed);
            *brake = None;
            *brake = Some(Brake(COLLECTOR.register().pin()));
        }
    }
}
