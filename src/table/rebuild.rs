//! Growing and shrinking a shard: freeze every slot, copy in private, publish with one CAS.
//!
//! Any writer that meets a frozen slot does the same, and losers discard their copy, so a
//! rebuilder that stops holds nobody up. Readers use the frozen groups meanwhile.

use std::ptr::{self, NonNull};

use super::garbage::{OldGroups, Retired};
use super::group::{Group, Groups, Place, SLOTS};
use super::hash::KeyHash;
use super::word::{Node, Word};
use super::writer::Writer;
use crate::sync::{Relaxed, SeqCst};

/// A new shard has at most this many nodes for each group, and more than half as many.
const FILL: usize = SLOTS.div_ceil(2);

/// A shard is crowded once this share of its slots have been added away from their home group,
/// which happens when 60% to 80% of them are in use.
const DISPLACED_SHARE: usize = 16;

/// A node to add during a rebuild.
pub(super) struct Newcomer<'a, K, V, P> {
    pub hash: KeyHash,
    pub word: Word,
    pub is_same_key: &'a dyn Fn(Node<K, V, P>) -> bool,
}

impl<K, V, P> Writer<'_, K, V, P> {
    /// Gives memory back if a shard that holds about `nodes` is mostly empty.
    pub(crate) fn shrink(&self, shard: usize, nodes: usize) {
        let groups = self.groups(shard);
        if groups.is_some_and(|groups| nodes < groups.len()) {
            self.rebuild(shard, groups, None);
        }
    }

    /// Replaces the shard's `old` groups. False if another thread did, or if the newcomer's key
    /// turns out to be present.
    #[cold]
    pub(super) fn rebuild(
        &self,
        shard: usize,
        old: Option<Groups<'_>>,
        newcomer: Option<Newcomer<'_, K, V, P>>,
    ) -> bool {
        if self.groups(shard) != old {
            return false;
        }
        let frozen = old.into_iter().flat_map(Groups::places).map(freeze);
        let nodes: Vec<_> = frozen.filter_map(|place| self.node(place)).collect();
        if let (Some(old), Some(newcomer)) = (old, &newcomer)
            && self.find_in(old, newcomer.hash, newcomer.is_same_key).is_some()
        {
            return false;
        }

        let count = nodes.len() + usize::from(newcomer.is_some());
        let size = count.div_ceil(FILL).next_power_of_two();
        let packed = match count {
            0 => ptr::null_mut(),
            _ => Groups::pack((0..size).map(|_| Group::empty()).collect()),
        };
        // SAFETY: just packed, and ours until the CAS below; after that our pin protects it.
        let new = unsafe { Groups::new(packed) };
        if let Some(new) = new {
            for (position, node) in nodes.iter().enumerate() {
                if let Some(ahead) = nodes.get(position + 16) {
                    ahead.word.prefetch();
                }
                place_privately(new, node.ident().hash(), node.word.thawed());
            }
            newcomer.inspect(|newcomer| place_privately(new, newcomer.hash, newcomer.word));
        }

        // It releases the groups to `Reader::groups`, and is SeqCst as `AtomicWord::replace` is,
        // because it may publish a newcomer. The new slots take over the frozen ones' references.
        // Our pin keeps `old`'s address from being reused.
        let expected = old.map_or(ptr::null_mut(), Groups::packed);
        let won =
            self.table.shards[shard].compare_exchange(expected, packed, SeqCst, Relaxed).is_ok();
        let unlinked = if won { old } else { new };
        let unlinked =
            unlinked.and_then(|groups| NonNull::new(groups.as_slice_ptr())).map(OldGroups);
        if won {
            let room = size * SLOTS / DISPLACED_SHARE + 1;
            self.table.room[shard].store(room.try_into().unwrap_or(i32::MAX), Relaxed);
            if let Some(old) = unlinked {
                // Large groups should not wait for a batch to fill.
                let weight = if old.0.len() > 16 { u64::MAX } else { 0 };
                self.retire(Retired::Groups(Box::new(old)), weight);
            }
        }
        won
    }
}

fn freeze(mut place: Place<'_>) -> Place<'_> {
    while !place.word.is_frozen() {
        let frozen = place.word.frozen();
        place.word = place.slot.replace(place.word, frozen).err().unwrap_or(frozen);
    }
    place
}

/// The groups must be unpublished, and have an empty slot.
fn place_privately(groups: Groups<'_>, hash: KeyHash, word: Word) {
    for index in groups.home(hash).. {
        let group = &groups[groups.wrap(index)];
        let control = group.control();
        if let Some(position) = group.slots.iter().position(|slot| slot.peek() == Word::EMPTY) {
            group.slots[position].set(word);
            group.control.store(control.0 ^ control.retag(position, hash.tag()), Relaxed);
            return;
        }
        group.control.store(control.count_overflow(1).0, Relaxed);
    }
}
