//! The hit path of a loading read.

use equivalent::Equivalent;

use super::request::Intent;
use crate::clock::Now;
use crate::eviction::record_use;
use crate::expiry::is_settled;
use crate::flight::Load;
use crate::flight::nesting::{self, Frame};
use crate::store::{Reader, Store, find};
use crate::table::{EntryRef, Glance, KeyHash};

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
        let entry = match reader.glance(hash) {
            Glance::Likely(entry) if key.equivalent(&entry.key) && is_settled(&entry) => entry,
            Glance::Absent => return Err(Intent::Read),
            _ => self.find_and_draw(&reader, hash, key)?,
        };
        record_use(&entry);
        Ok(self.finish_hit(view(entry), reader))
    }

    #[cold]
    #[inline(never)]
    fn find_and_draw<'r, Q: Equivalent<K> + ?Sized>(
        &self,
        reader: &'r Reader<K, V>,
        hash: KeyHash,
        key: &Q,
    ) -> Result<EntryRef<'r, K, V>, Intent> {
        let node = find(reader, hash, key).ok_or(Intent::Read)?;
        let entry = node.entry().ok_or(Intent::Read)?;
        let now = &mut self.expiry.clock.now();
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
            _ => Ok(entry),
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
