//! The hit path of a loading read.

use equivalent::Equivalent;

use super::request::Intent;
use crate::clock::Now;
use crate::eviction::record_use;
use crate::expiry::{Freshness, is_settled};
use crate::flight::Load;
use crate::flight::nesting::{self, Frame};
use crate::stats::Counter;
use crate::store::{Node, Store, find};
use crate::table::{EntryRef, KeyHash};

impl<K, V> Store<K, V> {
    /// Serves the read if it is a plain hit. Otherwise it says what to ask of a `Request`.
    #[inline]
    pub(crate) fn try_hit<Q: Equivalent<K> + ?Sized, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        view: impl FnOnce(EntryRef<K, V>) -> R,
    ) -> Result<R, Intent> {
        let reader = self.table.reader();
        let node = find(&reader, hash, key).ok_or(Intent::Read)?;
        let entry = node.entry().ok_or(Intent::Read)?;
        if !is_settled(&entry) {
            self.check_unsettled(node, entry)?;
        }
        record_use(&entry);
        let viewed = view(entry);
        drop(reader);
        self.count_read(Counter::Hits);
        Ok(viewed)
    }

    #[inline(never)]
    fn check_unsettled(&self, node: Node<K, V>, entry: EntryRef<K, V>) -> Result<(), Intent> {
        let now = &mut self.expiry.clock.now();
        if self.expiry.freshness(entry, now) != Freshness::Fresh {
            return Err(Intent::Read);
        }
        self.expiry.touch(entry, now);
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
        Frame { cache: self.address(), load: std::ptr::from_ref(load).addr() }
    }
}

pub(super) fn is_overdue<K, V>(load: &Load<K, V>, now: &mut Now) -> bool {
    !now.is_before(load.state.deadline()) && !load.state.is_finished()
}
