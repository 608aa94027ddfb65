//! The cache under test, and the calls on it that never wait.

use std::time::Duration;

use arbitrary::Arbitrary;
use herdless::{Cache, ManualClock};
use herdless_stress_tests::ledger::{Ledger, Token};
use herdless_stress_tests::spread::Spread;

use crate::judge::{Id, Judge, Rules};

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd)]
pub enum Key {
    A,
    B,
    C,
}

const KEYS: [Key; 3] = [Key::A, Key::B, Key::C];

/// `A` and `B` share a tag.
fn tag_of(key: Key) -> bool {
    key == Key::C
}

#[derive(Arbitrary, Debug)]
pub struct Settings {
    collides: bool,
    capacity: u8,
    ttl: Option<u8>,
    is_eager: bool,
    stale_if_error: Option<u8>,
    error_ttl: Option<u8>,
    load_timeout: Option<u8>,
    limits: Option<(u8, Option<u8>)>,
}

#[derive(Clone)]
pub struct Value {
    pub id: Id,
    key: Key,
    token: Token,
}

impl Value {
    pub fn is_for(&self, key: Key) -> bool {
        self.token.assert_alive();
        self.key == key
    }
}

pub struct World {
    pub cache: Cache<Key, Value, Spread>,
    pub judge: Judge,
    clock: ManualClock,
    ledger: Ledger,
}

/// One to sixteen hours: so long that no timer on real time fires during a run.
fn hours(count: u8) -> Duration {
    Duration::from_secs(3_600 * u64::from(count % 16 + 1))
}

impl World {
    pub fn new(settings: Settings) -> Self {
        let (clock, capacity) = (ManualClock::new(), usize::from(settings.capacity % 6));
        let rules = Rules {
            evicts: capacity < KEYS.len(),
            ttl: settings.ttl.map(hours),
            stale_if_error: settings.ttl.and(settings.stale_if_error).map(hours),
            error_ttl: settings.error_ttl.map(hours),
            load_timeout: settings.load_timeout.map(hours),
            max_running: settings.limits.map(|(running, _)| usize::from(running % 2 + 1)),
            max_queued: settings.limits.and_then(|(_, queued)| Some(usize::from(queued? % 3))),
        };
        let mut builder = Cache::builder(capacity as u64)
            .hasher(if settings.collides { Spread::OneHash } else { Spread::Even })
            .clock(clock.clone())
            .jitter(0.0)
            .min_lead(if settings.is_eager { 1.0 } else { 0.01 })
            .tags_by(|&key| [tag_of(key)])
            .on_removal(|_, value: &Value, _| value.token.hear_of_removal());
        macro_rules! set_if_some {
            ($($option:ident = $value:expr),*) => {$(
                if let Some(value) = $value {
                    builder = builder.$option(value);
                }
            )*};
        }
        set_if_some!(
            ttl = rules.ttl,
            stale_if_error = rules.stale_if_error,
            error_ttl = rules.error_ttl,
            load_timeout = rules.load_timeout,
            max_concurrent_loads = rules.max_running,
            max_queued_loads = rules.max_queued
        );
        let (cache, judge) = (builder.build().unwrap(), Judge::new(rules, clock.clone()));
        Self { cache, judge, clock, ledger: Ledger::default() }
    }

    pub fn value(&self, key: Key, id: Id) -> Value {
        Value { id, key, token: self.ledger.issue() }
    }

    pub fn stored(&self, key: Key) -> Option<Id> {
        self.cache.read(&key, |value| value.id)
    }

    pub fn get(&self, key: Key) {
        self.stored(key).into_iter().for_each(|id| self.judge.check_stored(key, id));
    }

    pub fn insert(&self, key: Key) {
        self.cache.insert(key, self.value(key, self.judge.insert(key)));
    }

    pub fn invalidate(&self, key: Key) {
        self.judge.void(key);
        self.cache.invalidate(&key);
    }

    pub fn invalidate_tag(&self, tagged: Key) {
        let keys = KEYS.into_iter().filter(|&key| tag_of(key) == tag_of(tagged));
        keys.for_each(|key| self.judge.void(key));
        self.cache.invalidate_tag(tag_of(tagged));
    }

    pub fn clear(&self) {
        KEYS.into_iter().for_each(|key| self.judge.void(key));
        self.cache.clear();
    }

    pub fn advance(&self, by: u8) {
        self.clock.advance(hours(by));
    }

    pub fn finish(self) {
        KEYS.into_iter().for_each(|key| self.get(key));
        assert!(self.cache.len() as u64 <= self.cache.capacity());
        assert_eq!(self.cache.stats().loads, self.judge.loads());
        drop(self.cache);
        assert_eq!(self.ledger.live(), 0);
    }
}
