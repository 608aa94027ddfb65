//! The primitives of a loom build.

use std::pin::Pin;

pub(crate) use crossbeam_epoch::{is_pinned, pin};
pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::hint::spin_loop;
pub(crate) use loom::sync::atomic::{
    AtomicBool, AtomicI32, AtomicI64, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, fence,
};
pub(crate) use loom::sync::{Arc, Mutex, MutexGuard};
pub(crate) use loom::thread::yield_now;

/// Loom's macro does not take a `const` block.
macro_rules! modelled_thread_local {
    (static $name:ident: $type:ty = const { $value:expr };) => {
        loom::thread_local! { static $name: $type = $value; }
    };
}
pub(crate) use modelled_thread_local as thread_local;

/// Stands in for arc-swap, which loom cannot run.
pub(crate) struct ArcSwap<T>(std::sync::Mutex<std::sync::Arc<T>>);

impl<T> ArcSwap<T> {
    pub(crate) fn from_pointee(value: T) -> Self {
        Self(std::sync::Mutex::new(value.into()))
    }

    pub(crate) fn load(&self) -> std::sync::Arc<T> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn rcu(&self, change: impl FnOnce(&std::sync::Arc<T>) -> T) {
        let mut current = self.0.lock().unwrap();
        *current = change(&current).into();
    }
}

/// Loom needs every run to be repeatable. With zero, a draw fires whenever it can.
pub(crate) fn random_u32() -> u32 {
    0
}

pub(crate) fn block_on<F: Future>(future: Pin<&mut F>) -> F::Output {
    loom::future::block_on(future)
}

pub(crate) fn thread_index() -> usize {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    loom::lazy_static! {
        static ref NEXT: AtomicUsize = AtomicUsize::new(0);
    }
    loom::thread_local! {
        static INDEX: usize = NEXT.fetch_add(1, Relaxed);
    }
    INDEX.with(|index| *index)
}

pub(crate) use thread_index as known_thread_index;
