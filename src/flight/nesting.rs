//! The loads whose loaders are running on this thread's stack right now.
//!
//! Frames are pushed around each call or poll of a loader. Neither thread nor waker identity would
//! do: two futures joined in one task are not nested.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::Poll;

use crate::sync::thread_local;

/// The addresses of a cache and of one of its loads, which stands for its whole batch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Frame {
    pub cache: usize,
    pub load: usize,
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

/// `None` while the thread exits, when nesting goes undetected.
#[inline]
fn with_frames<R>(access: impl FnOnce(&mut Vec<Frame>) -> R) -> Option<R> {
    FRAMES.try_with(|frames| access(&mut frames.borrow_mut())).ok()
}

pub(crate) fn is_inside_load(frame: Frame) -> bool {
    with_frames(|frames| frames.iter().any(|running| running.load == frame.load)) == Some(true)
}

pub(crate) fn is_inside_cache(cache: usize) -> bool {
    with_frames(|frames| frames.iter().any(|frame| frame.cache == cache)) == Some(true)
}

/// The frames for a task that is spawned on behalf of the running loaders. They name no load, as
/// those may end, and their addresses be reused, while the task runs.
#[cfg(feature = "tokio")]
pub(crate) fn inherit() -> Vec<Frame> {
    let mut inherited = with_frames(|frames| frames.clone()).unwrap_or_default();
    inherited.iter_mut().for_each(|frame| frame.load = 0);
    inherited.dedup();
    inherited
}

/// Runs user code inside `frames`, and catches its panic.
#[inline]
pub(crate) fn call_inside<R>(frames: &[Frame], code: impl FnOnce() -> R) -> std::thread::Result<R> {
    with_frames(|stack| stack.extend_from_slice(frames));
    let result = catch_unwind(AssertUnwindSafe(code));
    with_frames(|stack| stack.truncate(stack.len() - frames.len()));
    result
}

/// Runs `gather`, which leads many loads before it starts any, and gives it a batch to put them in.
/// User code that asks for one of them meanwhile is refused, since it would wait for this very call.
#[cfg(feature = "tokio")]
pub(crate) fn gather_loads<R>(gather: impl FnOnce(usize) -> R) -> R {
    let place_on_stack = 0u8;
    let batch = std::ptr::from_ref(&place_on_stack).addr();
    // No cache: no loader runs, so the loads queue as any others do.
    call_inside(&[Frame { cache: 0, load: batch }], || gather(batch))
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// [`call_inside`] for each poll of a loader.
#[inline]
pub(crate) fn run_inside<F: Future>(
    frames: &[Frame],
    mut loader: Pin<&mut F>,
) -> impl Future<Output = std::thread::Result<F::Output>> {
    poll_fn(move |context| {
        let polled = call_inside(frames, || loader.as_mut().poll(context));
        polled.map_or_else(|panic| Poll::Ready(Err(panic)), |polled| polled.map(Ok))
    })
}
