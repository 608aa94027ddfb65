//! The decisions: where a new key queues, and what becomes of the ticket at a queue's head.
//!
//! New keys pass through a short *window*, and most leave from there. *Main* is a clock: its head,
//! the *hand*, sends an entry round again for each use, and a dear entry for further laps. A key
//! earns its place in main by being used on two laps of the window, by being dear, or by coming
//! back sooner than the hand comes round. `docs/eviction.md` gives the reasons.

use std::mem;
use std::sync::Arc;

use super::ghost::{Departure, Ghost};
use super::odometer::{Laps, Odometer, Stamp};
use super::window::{WindowShare, WindowSize};
use super::worth::{Appraiser, Cost, SharedAppraiser};
use crate::expiry::load_time_of;
use crate::sync::Relaxed;
use crate::table::{Entry, EntryRef, Ident, KeyHash};

const MAX_USES: u8 = 3;

/// A key of typical worth enters main if it is back before the hand has moved this many laps.
const REACH: f32 = 0.7;

/// A dear entry that has yet to be used gets this share of the laps that a use would earn it.
const UNPROVEN: f32 = 0.5;

/// After this many reprieves the window supplies the victim, and the hand goes on next time.
const PATIENCE: usize = 32;

/// In main, a ticket's note is the number of idle laps that it has left.
const MAX_IDLE_LAPS: u8 = 63;

/// In the window, it says where the hand stood when the ticket joined, and has this flag.
type Joined = Stamp<5, 3>;
const FIRST_LAP: u8 = 0;
const SECOND_LAP: u8 = 1 << 5;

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
    hand: Laps,
    turnover: Laps,
    window: WindowShare,
    appraiser: SharedAppraiser,
}

/// One thread's copy of the policy.
#[derive(Default)]
pub(super) struct Policy {
    /// `None` while the cache is filling.
    ghost: Option<Arc<Ghost>>,
    has_evicted: bool,
    hand: Odometer,
    /// One lap for each cacheful of keys that leave the window.
    turnover: Odometer,
    window: WindowSize,
    appraiser: Appraiser,
}

impl SharedPolicy {
    fn fit_ghost(&mut self, tickets: usize, is_evicting: bool) {
        let made_for = self.ghost.as_ref().map(|ghost| ghost.entries());
        let fits = made_for.is_some_and(|size| (size / 2..=size * 2).contains(&tickets));
        if is_evicting && !fits {
            self.ghost = Some(Arc::new(Ghost::for_entries(tickets)));
        } else if made_for.is_some_and(|size| tickets < size / 8) {
            self.ghost = None;
        }
    }
}

impl Policy {
    /// Merges what this thread has learnt, and takes over what the others have.
    pub fn exchange(&mut self, shared: &mut SharedPolicy, [window, main]: Lengths) {
        let tickets = window + main;
        shared.fit_ghost(tickets, mem::take(&mut self.has_evicted));
        if self.ghost.as_ref().map(Arc::as_ptr) != shared.ghost.as_ref().map(Arc::as_ptr) {
            self.ghost.clone_from(&shared.ghost);
        }
        self.hand.exchange(&mut shared.hand, main);
        self.turnover.exchange(&mut shared.turnover, tickets);
        self.window.exchange(&mut shared.window, tickets);
        self.appraiser.exchange(&mut shared.appraiser);
    }

    /// Starts fetching what admitting or judging this key will touch.
    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        if let Some(ghost) = &self.ghost {
            ghost.prefetch(hash);
        }
    }

    #[inline]
    pub fn admit<K, V>(&mut self, entry: EntryRef<K, V>) -> (Queue, Ident) {
        let (ticket, cost) = (entry.ident, cost_of(entry));
        let ghost = self.ghost.as_ref();
        let departure = ghost.and_then(|ghost| ghost.take(ticket.hash()));
        let previous_dearness = departure.map(|departure| departure.dearness);
        self.appraiser.observe(cost, previous_dearness);

        if let Some(departure) = departure {
            let hand_laps = self.hand.laps_since(departure.hand);
            // If the hand came round meanwhile, main is shorter of room than the window.
            if hand_laps < REACH {
                self.window.note_return(self.turnover.laps_since(departure.turnover));
            }
            let worth = self.appraiser.worth(cost);
            if hand_laps < REACH * worth {
                return (Queue::Main, ticket.with_note(idle_laps(worth)));
            }
        } else if ghost.is_none() {
            let laps = idle_laps(UNPROVEN * self.appraiser.worth(cost));
            return (Queue::Main, ticket.with_note(laps));
        }
        (Queue::Window, self.for_window(ticket, FIRST_LAP))
    }

    #[inline]
    fn for_window(&self, ticket: Ident, lap: u8) -> Ident {
        let joined: Joined = self.hand.stamp();
        ticket.with_note(lap | joined.bits() as u8)
    }

    /// The queue whose head is examined next. If that is empty, another is.
    #[inline]
    pub fn choose(&self, [window, _]: Lengths, reprieves: usize) -> Queue {
        if window > self.window.target() || (reprieves >= PATIENCE && window > 1) {
            Queue::Window
        } else {
            Queue::Main
        }
    }

    #[inline]
    pub fn judge<K, V>(&mut self, queue: Queue, ticket: Ident, entry: EntryRef<K, V>) -> Verdict {
        self.has_evicted = true;
        match queue {
            Queue::Window => self.judge_in_window(ticket, entry),
            Queue::Main => self.judge_in_main(ticket, entry),
        }
    }

    #[inline]
    fn judge_in_window<K, V>(&mut self, ticket: Ident, entry: EntryRef<K, V>) -> Verdict {
        let cost = cost_of(entry);
        let worth = self.appraiser.worth(cost);
        if entry.uses.load(Relaxed) > 0 {
            entry.uses.store(0, Relaxed);
            // A burst of reads right after a load says little about later ones.
            return match ticket.note() & SECOND_LAP {
                FIRST_LAP => Verdict::Requeue(Queue::Window, self.for_window(ticket, SECOND_LAP)),
                _ => Verdict::Requeue(Queue::Main, ticket.with_note(idle_laps(worth))),
            };
        }
        if worth > 1.0 {
            return Verdict::Requeue(Queue::Main, ticket.with_note(idle_laps(UNPROVEN * worth)));
        }
        self.turnover.step();
        if let Some(ghost) = &self.ghost {
            // Main would have had to hold the key through its stay in the window too.
            let stay = self.hand.laps_since(Joined::from_low_bits(ticket.note().into()));
            let departure = Departure {
                turnover: self.turnover.stamp(),
                hand: self.hand.backdated(stay),
                dearness: (self.appraiser.dearness(cost) + 0.5) as u8,
            };
            ghost.remember(ticket.hash(), departure);
        }
        Verdict::Evict
    }

    #[inline]
    fn judge_in_main<K, V>(&mut self, ticket: Ident, entry: EntryRef<K, V>) -> Verdict {
        self.hand.step();
        let worth = self.appraiser.worth(cost_of(entry));
        let laps_left = match entry.uses.load(Relaxed) {
            // The entry may have been replaced by a cheaper one, or its load time found a fluke.
            0 => ticket.note().min(idle_laps(worth)).checked_sub(1),
            uses => {
                entry.uses.store(uses - 1, Relaxed);
                self.window.note_escape(uses, worth);
                Some(idle_laps(worth))
            }
        };
        laps_left
            .map_or(Verdict::Evict, |laps| Verdict::Requeue(Queue::Main, ticket.with_note(laps)))
    }
}

#[inline]
fn cost_of<K, V>(entry: EntryRef<K, V>) -> Cost {
    Cost { load_time: load_time_of(&entry), weight: entry.weight() }
}

/// The laps that an entry may go unused, beyond the one that every entry gets.
#[inline]
fn idle_laps(worth: f32) -> u8 {
    ((worth - 1.0) as u8).min(MAX_IDLE_LAPS)
}
