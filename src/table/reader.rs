//! Lookups under one epoch pin.

use std::ops::ControlFlow::{Break, Continue};
use std::ptr::NonNull;

use crossbeam_epoch::Guard;

use super::entry::EntryRef;
use super::group::{Groups, Place, prefetch};
use super::hash::KeyHash;
use super::shards::Table;
use super::word::Node;
use crate::sync::{self, Acquire};

/// Keeps everything that it finds alive. Reading writes nothing to the table.
pub(crate) struct Reader<'t, K, V, P> {
    pub(super) table: &'t Table<K, V, P>,
    pub(super) guard: Guard,
}

/// What the first step of a lookup shows.
pub(crate) enum Glance<'r, K, V> {
    /// A value with no load. Its key is very likely, but not surely, the wanted one.
    Likely(EntryRef<'r, K, V>),
    Absent,
    /// Only [`Reader::find`] can tell.
    Unsure,
}

impl<K, V, P> Table<K, V, P> {
    #[inline(always)]
    pub(crate) fn reader(&self) -> Reader<'_, K, V, P> {
        Reader { table: self, guard: sync::pin() }
    }
}

impl<'t, K, V, P> Reader<'t, K, V, P> {
    #[inline]
    pub(crate) fn table(&self) -> &'t Table<K, V, P> {
        self.table
    }

    /// The node with this hash that `is_wanted` accepts.
    #[inline]
    pub(crate) fn find<'r>(
        &'r self,
        hash: KeyHash,
        is_wanted: impl FnMut(Node<'r, K, V, P>) -> bool,
    ) -> Option<Node<'r, K, V, P>> {
        self.find_in(self.groups(hash.shard())?, hash, is_wanted).map(|(_, node)| node)
    }

    /// The straight-line start of [`find`](Self::find), small enough to inline into every caller.
    #[inline(always)]
    pub(crate) fn glance(&self, hash: KeyHash) -> Glance<'_, K, V> {
        match self.groups(hash.shard()).map(|groups| groups.glance(hash)) {
            Some(Ok(place)) if place.word.is_plain_entry() => {
                // SAFETY: the word is an entry's untagged address, kept alive as in `node`.
                Glance::Likely(unsafe {
                    EntryRef::new(NonNull::new_unchecked(place.word.0.cast()))
                })
            }
            None | Some(Err(false)) => Glance::Absent,
            _ => Glance::Unsure,
        }
    }

    /// Starts fetching the entry that a lookup of `hash` would look at first.
    #[inline(always)]
    pub(crate) fn prefetch_node(&self, hash: KeyHash) {
        if !cfg!(loom)
            && let Glance::Likely(entry) = self.glance(hash)
        {
            // The header may straddle two lines.
            let first = entry.as_ptr().as_ptr().cast::<u8>();
            prefetch(first.wrapping_add(8));
            prefetch(first.wrapping_add(47));
        }
    }

    /// Every node that stays in the shard throughout, and perhaps some that come or go.
    pub(crate) fn nodes(&self, shard: usize) -> impl Iterator<Item = Node<'_, K, V, P>> {
        self.groups(shard).into_iter().flat_map(Groups::places).filter_map(|at| self.node(at))
    }

    #[inline]
    pub(super) fn groups(&self, shard: usize) -> Option<Groups<'_>> {
        // SAFETY: groups that are current under our pin are freed only after it. Acquire pairs
        // with the Release in `rebuild`, which follows the filling of the groups.
        unsafe { Groups::new(self.table.shards[shard].load(Acquire)) }
    }

    /// `place` must lie in groups that this reader loaded.
    #[inline]
    pub(super) fn node<'r>(&'r self, place: Place<'r>) -> Option<Node<'r, K, V, P>> {
        // SAFETY: the groups were current at some time under our pin, so each word in them, frozen
        // or not, was in the table at some time under it.
        unsafe { Node::new(place.word) }
    }

    #[inline(always)]
    pub(super) fn find_in<'r>(
        &'r self,
        groups: Groups<'r>,
        hash: KeyHash,
        mut is_wanted: impl FnMut(Node<'r, K, V, P>) -> bool,
    ) -> Option<(Place<'r>, Node<'r, K, V, P>)> {
        groups.probe(hash, |place| match self.node(place) {
            Some(node) if is_wanted(node) => Break((place, node)),
            _ => Continue(()),
        })
    }
}
