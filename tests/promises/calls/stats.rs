//! Every field of `Stats`.

use herdless::Stats;

use crate::harness::*;

#[test]
fn every_read_counts_as_one_hit_or_one_miss_and_nothing_else_does() {
    let cache = Subject::new(Kind::Threads);
    cache.insert(7, 1);
    cache.invalidate(&9);
    assert_eq!((cache.iter().count(), cache.stats()), (1, Stats::default()));
    for key in [7, 7, 8] {
        let _ = (cache.get(&key), cache.read(&key, |_| ()), cache.entry(&key));
        let pinned = cache.pin();
        let _ = (pinned.get(&key), pinned.get_batch(&[key; 40]), cache.get_batch(&[key; 6]));
    }
    let mut expected = Stats::default();
    (expected.hits, expected.misses) = (100, 50);
    assert_eq!(cache.stats(), expected);
}

#[test]
fn each_event_moves_its_own_counters() {
    on_every_kind(|kind| {
        let cache = Subject::with(kind, |builder| builder.stale_if_error(TTL));
        let mut expected = Stats::default();
        let mut check = |event: &str, change: fn(&mut Stats)| {
            cache.settle();
            change(&mut expected);
            assert_eq!(cache.stats(), expected, "after {event}");
        };

        cache.backend.will_take(millis(1_500));
        let (gate, leader) = cache.start_gated(7);
        let waiters = cache.start_waiters(7, 3);
        gate.open();
        waiters.into_iter().chain([leader]).for_each(|call| assert_eq!(call.join(), Ok(1)));
        check("a shared load", |stats| {
            (stats.misses, stats.loads, stats.shared_loads) = (4, 1, 3);
            stats.load_time = millis(1_500);
        });
        cache.backend.will_take(secs(0));

        assert_eq!(cache.load(7), Ok(1));
        check("a hit", |stats| stats.hits = 1);

        cache.clock.advance(TTL - NANOSECOND);
        assert_eq!(cache.load(7), Ok(1));
        check("a refresh", |stats| (stats.hits, stats.loads, stats.early_refreshes) = (2, 2, 1));

        cache.clock.advance(TTL - NANOSECOND);
        cache.backend.will(Behaviour::Fail);
        assert_eq!(cache.load(7), Ok(1));
        check("a failed refresh", |stats| {
            (stats.hits, stats.loads, stats.early_refreshes) = (3, 3, 2);
            (stats.load_failures, stats.failed_refreshes) = (1, 1);
        });

        assert_eq!(cache.load(8), Err(down()));
        check("a failed load", |stats| {
            (stats.misses, stats.loads, stats.load_failures) = (5, 4, 2)
        });

        cache.clock.advance(2 * TTL);
        cache.run_maintenance();
        check("an expiry", |stats| stats.expirations = 1);

        cache.set_capacity(2);
        (0..5).for_each(|key| cache.insert(key, 1));
        check("evictions", |stats| stats.evictions = 3);

        cache.clock.advance(TTL);
        assert_eq!((cache.load(4), cache.stats().stale_served), (Ok(1), 1));
    });
}

#[test]
fn counts_of_threads_that_have_ended_add_up_exactly() {
    let cache = Subject::new(Kind::Threads);
    cache.insert(7, 1);
    for _ in 0..5 {
        on_threads(20, |_| (0..200).for_each(|step| _ = cache.get(&(7 + step % 2))));
    }
    assert_eq!((cache.stats().hits, cache.stats().misses), (10_000, 10_000));
}
