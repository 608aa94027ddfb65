//! Racing inserts of one key: claim a slot, announce it, and revoke the rivals.

use std::hash::{Hash, Hasher};

use herdless::{Compute, ManualClock};

use crate::fixtures::*;
use crate::harness::{check, check_with, race, race3};

/// Whether this call stored the key. Its value is made after pinning.
fn put_if_absent(cache: &Cache, number: u32) -> bool {
    let decide = |old: Option<&Value>| match old {
        Some(_) => Compute::Keep,
        None => Compute::Put(Value::new(number)),
    };
    cache.compute(&KEY, decide).unwrap().number() == number
}

/// Races two inserts of [`KEY`]. The first thread removes `leaving` beforehand, which opens a slot
/// that the second may have passed.
fn one_insert_wins(cache: &Cache, leaving: Option<Key>) {
    let mut expected = audited(cache);
    let won = race(
        cache,
        move |cache| {
            leaving.inspect(|key| cache.invalidate(key));
            put_if_absent(cache, 1)
        },
        |cache| put_if_absent(cache, 2),
    );
    assert_ne!(won.0, won.1);
    expected.retain(|&(key, _)| Some(key) != leaving);
    expected.insert(0, (KEY, if won.0 { 1 } else { 2 }));
    assert_eq!(audited(cache), expected);
}

#[test]
fn into_an_empty_shard() {
    check(|| one_insert_wins(&roomy(&[]), None));
}

#[test]
fn into_two_slots_of_one_group() {
    check_with(1, || one_insert_wins(&emptied(), None));
}

#[test]
fn with_a_removal_in_between() {
    check(|| one_insert_wins(&roomy(&OTHERS[..1]), Some(OTHERS[0])));
}

#[test]
fn across_an_overflowed_group() {
    check_with(1, || {
        // The home group is full, and the next one is empty.
        let cache = colliding(&OTHERS);
        cache.invalidate(&OTHERS[2]);
        one_insert_wins(&cache, Some(OTHERS[0]));
    });
}

/// A key whose `Eq` loom can watch.
struct WatchedKey(Value);

impl Clone for WatchedKey {
    fn clone(&self) -> Self {
        Self(Value::new(self.0.number()))
    }
}

impl PartialEq for WatchedKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.number() == other.0.number()
    }
}

impl Eq for WatchedKey {}

impl Hash for WatchedKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        KEY.hash(hasher);
    }
}

#[test]
fn a_rival_that_is_too_late_to_revoke_reads_a_whole_key() {
    check_with(1, || {
        let key = || WatchedKey(Value::new(1));
        let builder = herdless::Cache::builder(ROOMY).clock(ManualClock::new());
        let cache = builder.hasher(Hashes::Colliding).build().unwrap();
        cache.insert(key(), ());
        cache.invalidate(&key());
        let put = move |cache: &herdless::Cache<_, _, _>| {
            cache.compute(&key(), |_| Compute::Put(()));
        };
        // The announcement publishes the first key, but not the one that replaces it.
        race(&cache, put, move |cache| (put(cache), put(cache)));
        assert_eq!(cache.len(), 1);
    });
}

/// The inner write finds its thread's garbage bin taken, and borrows the next thread's.
#[test]
fn a_write_from_inside_another_write() {
    check(|| {
        let cache = roomy(&[KEY, OTHERS[0]]);
        let nested = |cache: &Cache| {
            cache.compute(&KEY, |_| {
                put(cache, KEY, NEW);
                Compute::Keep
            });
        };
        race(&cache, nested, |cache| put(cache, OTHERS[0], NEW));
        assert_eq!(audited(&cache), [(KEY, NEW), (OTHERS[0], NEW)]);
    });
}

#[test]
fn three_at_once() {
    check_with(1, || {
        let cache = emptied();
        let won = race3(
            &cache,
            |cache| put_if_absent(cache, 1),
            |cache| put_if_absent(cache, 2),
            |cache| put_if_absent(cache, 3),
        );
        let [(KEY, winner)] = audited(&cache)[..] else { panic!("not stored exactly once") };
        assert_eq!(won, (winner == 1, winner == 2, winner == 3));
    });
}

#[test]
fn a_displaced_key_stays_visible_while_its_neighbour_comes_and_goes() {
    check(|| {
        let cache = colliding(&[OTHERS[0], OTHERS[1], KEY]);
        let (seen, ()) = race(
            &cache,
            |cache| get(cache, KEY),
            |cache| {
                put(cache, OTHERS[2], NEW);
                cache.invalidate(&OTHERS[2]);
            },
        );
        assert_eq!(seen, Some(OLD));
        assert_eq!(audited(&cache), [(KEY, OLD), (OTHERS[0], OLD), (OTHERS[1], OLD)]);
    });
}
