//! The hit path of a loading read.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use equivalent::Equivalent;

use super::request::Intent;
use crate::clock::Now;
use crate::eviction::record_use;
use crate::expiry::is_settled;
use crate::flight::Load;
use crate::flight::nesting::{self, Frame};
use crate::store::{Node, Store};
use crate::table::{EntryRef, KeyHash};

impl<K, V> Store<K, V> {
    /// Serves the read if it is a plain hit. Otherwise it says what to ask of a `Request`.
    #[inline(always)]
    pub(crate) fn try_hit<Q: Equivalent<K> + ?Sized, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        view: impl FnOnce(EntryRef<K, V>) -> R,
    ) -> Result<R, Intent> {
        let reader = self.reader_for(hash);
        let found = reader.find_value(hash, |stored| key.equivalent(stored));
        let (node, entry) = found.ok_or(Intent::Read)?;
        if !is_settled(&entry) {
            self.check_and_draw(node, entry)?;
        }
        record_use(&entry);
        Ok(self.finish_hit(view(entry), reader))
    }

    #[cold]
    #[inline(never)]
    fn check_and_draw(&self, node: Node<K, V>, entry: EntryRef<K, V>) -> Result<(), Intent> {
        let now = &mut self.expiry.now_for(&entry);
        if !self.touch_if_fresh(entry, now) {
            return Err(Intent::Read);
        }
        match node.pending() {
            None if self.expiry.draw_fires(&entry, now) && self.has_room_to_refresh() => {
                Err(Intent::DrawFired)
            }
            Some(load) if is_overdue(load, now) || nesting::is_inside_load(self.frame(load)) => {
                Err(Intent::Read)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_room_to_refresh(&self) -> bool {
        self.shields.limiter.as_ref().is_none_or(|limiter| !limiter.is_full())
    }

    #[inline]
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    pub(crate) fn frame(&self, load: &Load<K, V>) -> Frame {
        Frame {
            cache: self.address(),
            load: load.state.batch().unwrap_or(std::ptr::from_ref(load).addr()),
        }
    }
}

pub(super) fn is_overdue<K, V>(load: &Load<K, V>, now: &mut Now) -> bool {
    !now.is_before(load.state.deadline()) && !load.state.is_finished()
}

/// Keeps the rest of the protocol out of an async hit: out of its code, so that the hit is inlined,
/// and out of its future, so that this stays small however large the loader's is.
#[inline(never)]
pub(crate) fn out_of_line<F: Future>(future: F) -> impl Future<Output = F::Output> {
    #[inline(never)]
    fn poll<F: Future>(future: Pin<&mut F>, context: &mut Context) -> Poll<F::Output> {
        future.poll(context)
    }
    let mut future = Box::pin(future);
    poll_fn(move |context| poll(future.as_mut(), context))
}
