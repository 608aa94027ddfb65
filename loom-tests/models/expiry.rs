//! Expiry against refreshes and writes.

use herdless::ManualClock;

use crate::fixtures::*;
use crate::harness::{check, race};

const SPARE: [Key; 3] = [5, 6, 7];

#[test]
fn a_value_that_expires_during_its_refresh_is_not_served_or_loaded_again() {
    check(|| {
        let (cache, clock) = aged(builder(ROOMY), DUE);
        let refresh = Call::start(&cache, Ok(LOADED));
        clock.advance(TTL - DUE);
        let answers = race(&cache, |_| refresh.finish().unwrap(), |it| load(it, NEW).unwrap());
        assert_eq!(answers, (LOADED, LOADED));
        assert_eq!(audited(&cache), [(KEY, LOADED)]);
    });
}

#[test]
fn a_sweep_leaves_the_refresh_of_an_expired_value_running() {
    check(|| {
        let (cache, clock) = aged(builder(ROOMY), DUE);
        let refresh = Call::start(&cache, Ok(LOADED));
        clock.advance(TTL - DUE);
        race(&cache, |_| refresh.finish().unwrap(), Cache::run_maintenance);
        assert_eq!(audited(&cache), [(KEY, LOADED)]);
        assert_eq!(cache.stats().expirations, 1);
    });
}

/// A full cache, in which [`KEY`] never expires and its neighbour just has.
fn with_an_expired_neighbour() -> (Cache, ManualClock) {
    let clock = ManualClock::new();
    // The older keys are the ones to be evicted, so that only a sweep removes `KEY`.
    let cache = filled(builder(4).clock(clock.clone()), &[SPARE[0], SPARE[1], KEY]);
    cache.insert_with_ttl(OTHERS[0], Value::new(OLD), TTL);
    clock.advance(TTL);
    (cache, clock)
}

/// Gives [`KEY`] a deadline while another write looks for expired values. Once that has passed,
/// the next write that needs room must find the key.
fn a_new_deadline_is_not_lost(cache: &Cache, clock: &ManualClock) {
    race(
        cache,
        |cache| cache.insert_with_ttl(KEY, Value::new(NEW), TTL),
        |cache| put(cache, OTHERS[1], NEW),
    );
    clock.advance(TTL);
    put(cache, OTHERS[2], NEW);
    audited(cache);
}

#[test]
fn a_sweep_of_its_shard_does_not_lose_a_new_deadline() {
    check(|| {
        let (cache, clock) = with_an_expired_neighbour();
        a_new_deadline_is_not_lost(&cache, &clock);
    });
}

#[test]
fn a_search_for_a_due_shard_does_not_lose_a_new_deadline() {
    check(|| {
        // This sweep leaves no shard due, but the bound over all shards still in the past.
        let (cache, clock) = with_an_expired_neighbour();
        put(&cache, SPARE[2], OLD);
        a_new_deadline_is_not_lost(&cache, &clock);
    });
}
