//! Timeouts that work on any executor, and on none.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_timer::Delay;

use crate::clock::{NEVER, Nanos};

/// It runs on real time, from the first time that something has to wait. The first timer in a
/// process starts `futures-timer`'s thread.
pub(crate) enum Timer {
    Never,
    Unstarted(Nanos),
    Running(Delay),
    Done,
}

impl Timer {
    #[inline]
    pub(crate) fn new(span: Nanos) -> Self {
        if span == NEVER { Self::Never } else { Self::Unstarted(span) }
    }

    /// `None` if the time runs out first.
    pub(crate) fn limit<F: Future + Unpin>(
        &mut self,
        mut future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |context| {
            if let Poll::Ready(output) = Pin::new(&mut future).poll(context) {
                return Poll::Ready(Some(output));
            }
            if let Self::Unstarted(span) = *self {
                *self = if span == 0 {
                    Self::Done
                } else {
                    Self::Running(Delay::new(Duration::from_nanos(span)))
                };
            }
            if let Self::Running(delay) = self
                && Pin::new(delay).poll(context).is_ready()
            {
                *self = Self::Done;
            }
            if matches!(self, Self::Done) { Poll::Ready(None) } else { Poll::Pending }
        })
    }
}
