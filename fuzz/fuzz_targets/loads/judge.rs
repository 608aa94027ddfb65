//! A log of calls, loads and invalidations, which holds each new event against the promises.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use herdless::{Clock, LoadError, ManualClock};

use crate::world::Key;

/// Names a load or an insert, and the value or error that comes of it.
pub type Id = usize;

/// The position of an event in the run.
type Serial = u64;

pub struct Rules {
    pub evicts: bool,
    pub ttl: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub error_ttl: Option<Duration>,
    pub load_timeout: Option<Duration>,
    pub max_running: Option<usize>,
    pub max_queued: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Inserted,
    Loaded,
    Failed,
    Panicked,
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
struct Moment {
    serial: Serial,
    time: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Origin {
    key: Key,
    /// The load took its key's slot between this and `started`.
    called: Serial,
    started: Moment,
    ended: Option<(Moment, Ending)>,
}

pub struct Call {
    pub key: Key,
    began: Serial,
    own_load: Cell<Option<Id>>,
}

pub struct Judge {
    rules: Rules,
    clock: ManualClock,
    events: Cell<Serial>,
    origins: RefCell<Vec<Origin>>,
    voids: RefCell<Vec<(Key, Serial)>>,
    has_nested: Cell<bool>,
}

/// A loader that is running. Dropping it is a cancellation.
pub struct Run<'a>(&'a Judge, Id);

impl Run<'_> {
    pub fn end(&self, ending: Ending) -> Id {
        let Self(judge, id) = *self;
        judge.origins.borrow_mut()[id].ended.get_or_insert_with(|| (judge.tick(), ending));
        id
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.end(Ending::Cancelled);
    }
}

impl Judge {
    pub fn new(rules: Rules, clock: ManualClock) -> Self {
        let (events, origins, voids, has_nested) = Default::default();
        Self { rules, clock, events, origins, voids, has_nested }
    }

    pub fn events(&self) -> Serial {
        self.events.get()
    }

    pub fn has_load_timeout(&self) -> bool {
        self.rules.load_timeout.is_some()
    }

    pub fn loads(&self) -> u64 {
        let is_load = |it: &&Origin| !matches!(it.ended, Some((_, Ending::Inserted)));
        self.origins.borrow().iter().filter(is_load).count() as u64
    }

    pub fn note_nesting(&self) {
        self.has_nested.set(true);
    }

    pub fn void(&self, key: Key) {
        self.voids.borrow_mut().push((key, self.tick().serial));
    }

    pub fn insert(&self, key: Key) -> Id {
        self.void(key);
        let started = self.tick();
        Run(self, self.add(Origin { key, called: started.serial, started, ended: None }))
            .end(Ending::Inserted)
    }

    pub fn begin(&self, key: Key) -> Call {
        Call { key, began: self.tick().serial, own_load: Cell::new(None) }
    }

    /// `stored` is the key's fresh value, if it has one.
    pub fn start_load(&self, call: &Call, stored: Option<Id>) -> Run<'_> {
        let (key, started) = (call.key, self.tick());
        let running: Vec<_> =
            self.origins.borrow().iter().copied().filter(|it| it.ended.is_none()).collect();
        for rival in running.iter().filter(|rival| rival.key == key) {
            let is_loose = self.is_voided(key, rival.called.min(call.began), started.serial);
            assert!(is_loose || self.is_overdue(rival), "promise 1: {rival:?} is running");
        }
        if let Some(stored) = stored.filter(|_| !self.is_voided(key, call.began, started.serial)) {
            let is_due = self.rules.ttl.is_some_and(|ttl| self.age(stored) >= ttl / 2);
            assert!(is_due, "promise 1: loaded a young value again");
        }
        let has_room = self.rules.max_running.is_none_or(|limit| running.len() < limit);
        assert!(has_room || self.has_nested.get(), "over `max_concurrent_loads`");

        let id = self.add(Origin { key, called: call.began, started, ended: None });
        assert_eq!(call.own_load.replace(Some(id)), None);
        Run(self, id)
    }

    pub fn end(
        &self,
        call: &Call,
        result: Result<Id, LoadError<Id>>,
        stored: impl FnOnce() -> Option<Id>,
    ) {
        let now = self.tick();
        let Rules { evicts, stale_if_error, error_ttl, max_queued, .. } = self.rules;
        if let Some(id) = call.own_load.get().filter(|&id| self.ending(id).1 == Ending::Loaded) {
            assert_eq!(result, Ok(id), "a leader must get its own value");
            let is_loose = self.is_voided(call.key, call.began, now.serial);
            if !is_loose && !evicts && !self.is_overdue(&self.origins.borrow()[id]) {
                assert_eq!(stored(), Some(id), "a load was not stored");
            }
        }

        let origins = self.origins.borrow();
        let mut of_key = origins.iter().enumerate().filter(|(_, it)| it.key == call.key);
        // Promise 5: a failure goes to the callers of its load, and lasts only under `error_ttl`.
        let may_share = |id: Id, expected: Ending| {
            origins[id].ended.is_some_and(|(ended, ending)| {
                let is_remembered = error_ttl.is_some_and(|ttl| now.time < ended.time + ttl);
                ending == expected && (ended.serial > call.began || is_remembered)
            }) && self.is_current(id, call.key, call.began)
        };
        let is_allowed = match &result {
            &Ok(id) => {
                let lifetime = self.lifetime().saturating_add(stale_if_error.unwrap_or_default());
                let is_in_time = may_share(id, Ending::Loaded) || self.age(id) < lifetime;
                is_in_time && self.is_current(id, call.key, call.began)
            }
            Err(LoadError::Loader(id)) => may_share(**id, Ending::Failed),
            Err(LoadError::Panicked) => of_key.any(|(id, _)| may_share(id, Ending::Panicked)),
            Err(LoadError::TimedOut) => of_key.any(|(_, origin)| self.is_overdue(origin)),
            Err(LoadError::Overloaded) => max_queued.is_some(),
            Err(LoadError::Recursive) => {
                self.has_nested.get() && of_key.any(|(_, origin)| origin.ended.is_none())
            }
            Err(_) => false,
        };
        assert!(
            is_allowed,
            "{result:?} for {:?} from {}, after {origins:#?}",
            call.key, call.began
        );
    }

    /// For a read that never loads.
    pub fn check_stored(&self, key: Key, id: Id) {
        assert!(self.age(id) < self.lifetime(), "promise 2");
        assert!(self.is_current(id, key, self.tick().serial), "promise 3");
    }

    fn tick(&self) -> Moment {
        self.events.set(self.events.get() + 1);
        Moment { serial: self.events.get(), time: self.clock.now() }
    }

    fn add(&self, origin: Origin) -> Id {
        let mut origins = self.origins.borrow_mut();
        origins.push(origin);
        origins.len() - 1
    }

    fn ending(&self, id: Id) -> (Moment, Ending) {
        self.origins.borrow()[id].ended.expect("its result has been seen")
    }

    fn age(&self, id: Id) -> Duration {
        self.clock.now() - self.ending(id).0.time
    }

    fn lifetime(&self) -> Duration {
        self.rules.ttl.unwrap_or(Duration::MAX)
    }

    fn is_voided(&self, key: Key, from: Serial, to: Serial) -> bool {
        self.voids.borrow().iter().any(|&(voided, at)| voided == key && from < at && at < to)
    }

    /// Promise 3: whether a call that began at `began` may see what came of `id`.
    fn is_current(&self, id: Id, key: Key, began: Serial) -> bool {
        let origin = self.origins.borrow()[id];
        origin.key == key && !self.is_voided(key, origin.started.serial, began)
    }

    fn is_overdue(&self, origin: &Origin) -> bool {
        let until = origin.ended.map_or(self.clock.now(), |(ended, _)| ended.time);
        self.rules.load_timeout.is_some_and(|timeout| until >= origin.started.time + timeout)
    }
}
