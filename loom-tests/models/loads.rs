//! One load for each key: leading, waiting, failing and handing over.

use herdless::LoadError;

use crate::fixtures::*;
use crate::harness::{check, check_with, race, race3};

#[test]
fn a_miss_has_one_leader() {
    check(|| {
        let cache = emptied();
        let (first, second) =
            race(&cache, |cache| load(cache, 1).unwrap(), |cache| load(cache, 2).unwrap());
        assert_eq!(first, second);
        assert_eq!(cache.stats().loads, 1);
        assert_eq!(audited(&cache), [(KEY, first)]);
    });
}

#[test]
fn the_refreshing_bit_has_one_winner() {
    check(|| {
        let (cache, _) = aged(builder(ROOMY), DUE);
        let answers =
            race(&cache, |cache| load(cache, 1).unwrap(), |cache| load(cache, 2).unwrap());
        let [(KEY, winner)] = audited(&cache)[..] else { panic!("not stored exactly once") };
        assert!(matches!((answers, winner), ((1, OLD | 1), 1) | ((OLD | 2, 2), 2)), "{answers:?}");
        assert_eq!((cache.stats().loads, cache.stats().shared_loads), (1, 0));
    });
}

#[test]
fn a_caller_that_arrives_during_the_commit_shares_it() {
    check(|| {
        let cache = roomy(&[]);
        let leader = Call::start(&cache, Ok(LOADED));
        let answers = race(&cache, |_| leader.finish().unwrap(), |cache| load(cache, NEW).unwrap());
        assert_eq!(answers, (LOADED, LOADED));
    });
}

/// Loom reports a waiter that sleeps for ever as a deadlock.
#[test]
fn no_wake_up_is_lost() {
    check_with(3, || the_waiter_gets_the_result(|_| ()));
}

/// The result never enters the table, so only the signal publishes it.
#[test]
fn a_load_that_was_cut_loose_still_answers_its_waiter() {
    check(|| the_waiter_gets_the_result(|cache| cache.invalidate(&KEY)));
}

fn the_waiter_gets_the_result(meanwhile: fn(&Cache)) {
    let cache = roomy(&[]);
    let (leader, waiter) = (Call::start(&cache, Ok(LOADED)), Call::start(&cache, Ok(NEW)));
    meanwhile(&cache);
    let answers = race(&(), |()| leader.finish().unwrap(), |()| waiter.finish().unwrap());
    assert_eq!(answers, (LOADED, LOADED));
}

#[test]
fn a_waiter_that_gives_up_wakes_the_others_if_it_must() {
    check_with(1, || {
        let cache = roomy(&[]);
        let [leader, waiter, quitter] =
            [LOADED, 1, 2].map(|number| Call::start(&cache, Ok(number)));
        let (_, answer, ()) =
            race3(&(), |()| leader.finish(), |()| waiter.finish().unwrap(), |()| drop(quitter));
        assert_eq!(answer, LOADED);
    });
}

#[test]
fn two_first_waiters_share_one_signal() {
    check(|| {
        let cache = roomy(&[]);
        let leader = Call::start(&cache, Ok(LOADED));
        let join = |cache: &Cache| Call::start(cache, Ok(NEW));
        let (first, second) = race(&cache, join, join);
        assert_eq!([leader, first, second].map(|call| call.finish().unwrap()), [LOADED; 3]);
    });
}

#[test]
fn a_waiter_takes_over_from_a_cancelled_leader() {
    check(|| {
        let cache = roomy(&[]);
        let leader = Call::start(&cache, Ok(LOADED));
        let ((), answer) = race(&cache, |_| drop(leader), |cache| load(cache, NEW).unwrap());
        assert_eq!(answer, NEW);
        assert_eq!(audited(&cache), [(KEY, NEW)]);
    });
}

#[test]
fn only_one_waiter_takes_over() {
    check_with(1, || {
        let cache = roomy(&[]);
        let [leader, first, second] = [LOADED, 1, 2].map(|number| Call::start(&cache, Ok(number)));
        drop(leader);
        let (first, second) =
            race(&(), |()| first.finish().unwrap(), |()| second.finish().unwrap());
        assert_eq!(first, second);
        assert_eq!(audited(&cache), [(KEY, first)]);
    });
}

#[test]
fn a_failure_reaches_its_waiter_and_is_not_cached() {
    check(|| {
        let cache = roomy(&[]);
        let leader = Call::start(&cache, Err(Refused));
        let (led, waited) = race(
            &cache,
            |_| leader.finish(),
            |cache| {
                // A caller that is too late to join cannot count on a new pin's fence.
                let _pinned = cache.pin();
                load(cache, NEW)
            },
        );
        assert!(matches!(led, Err(LoadError::Loader(_))));
        assert!(matches!(waited, Ok(NEW) | Err(LoadError::Loader(_))));
        assert_eq!(load(&cache, NEW).unwrap(), NEW);
    });
}

#[test]
fn a_permit_passes_to_the_queued_load() {
    check(|| {
        let cache = filled(builder(ROOMY).max_concurrent_loads(1), &[]);
        let leader = Call::start(&cache, Ok(LOADED));
        race(
            &cache,
            |_| leader.finish().unwrap(),
            |cache| {
                let loader = || {
                    assert_eq!(live_values(), 1, "the first loader has returned");
                    Ok::<_, Refused>(Value::new(NEW))
                };
                cache.get_or_load_entry(&OTHERS[0], loader).unwrap();
            },
        );
        assert_eq!(audited(&cache), [(KEY, LOADED), (OTHERS[0], NEW)]);
    });
}
