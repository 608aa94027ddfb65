//! The decisions: where a new key queues, and what becomes of the ticket at a queue's head.

use std::sync::Arc;

use super::ghost::Ghost;
use crate::sync::Relaxed;
use crate::table::{Entry, EntryRef, Ident};

const MAX_USES: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queue {
    Window,
    Main,
}

pub(super) const QUEUES: [Queue; 2] = [Queue::Window, Queue::Main];

/// About how many tickets each queue holds.
pub(super) type Lengths = [usize; QUEUES.len()];

pub(super) enum Verdict {
    Evict,
    Requeue(Queue, Ident),
}

/// All that a hit does for eviction. It writes nothing once the count has saturated.
#[inline]
pub(crate) fn record_use<K, V>(entry: &Entry<K, V>) {
    let uses = entry.uses.load(Relaxed);
    if uses < MAX_USES {
        entry.uses.store(uses + 1, Relaxed);
    }
}

/// The state that all threads share, reached only when a thread exchanges chunks.
#[derive(Default)]
pub(super) struct SharedPolicy {
    ghost: Option<Arc<Ghost>>,
}

/// One thread's copy of the policy.
#[derive(Default)]
pub(super) struct Policy {
    ghost: Option<Arc<Ghost>>,
    has_evicted: bool,
}

impl Policy {
    /// Merges what this thread has learnt, and takes over what the others have.
    pub fn exchange(&mut self, shared: &mut SharedPolicy, lengths: Lengths) {
        let entries = lengths.iter().sum();
        if std::mem::take(&mut self.has_evicted)
            && !shared.ghost.as_ref().is_some_and(|ghost| ghost.suits(entries))
        {
            shared.ghost = Some(Arc::new(Ghost::for_entries(entries)));
        }
        if self.ghost.as_ref().map(Arc::as_ptr) != shared.ghost.as_ref().map(Arc::as_ptr) {
            self.ghost.clone_from(&shared.ghost);
        }
    }

    #[inline]
    pub fn admit<K, V>(&mut self, entry: EntryRef<K, V>, _lengths: Lengths) -> (Queue, Ident) {
        let is_back = self.ghost.as_ref().is_some_and(|ghost| ghost.recalls(entry.ident.hash()));
        (if is_back { Queue::Main } else { Queue::Window }, entry.ident)
    }

    /// The queue whose head is examined next. If that is empty, another is.
    #[inline]
    pub fn choose(&mut self, [window, main]: Lengths) -> Queue {
        if window * 9 >= main { Queue::Window } else { Queue::Main }
    }

    #[inline]
    pub fn judge<K, V>(
        &mut self,
        queue: Queue,
        ticket: Ident,
        entry: EntryRef<K, V>,
        _lengths: Lengths,
    ) -> Verdict {
        let uses = entry.uses.load(Relaxed);
        if uses > 0 {
            entry.uses.store(if queue == Queue::Main { uses - 1 } else { 0 }, Relaxed);
            return Verdict::Requeue(Queue::Main, ticket.with_note(ticket.note()));
        }
        self.has_evicted = true;
        if let (Queue::Window, Some(ghost)) = (queue, &self.ghost) {
            ghost.remember(ticket.hash());
        }
        Verdict::Evict
    }
}
