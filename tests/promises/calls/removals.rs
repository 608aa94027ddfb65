//! `on_removal`: one event for each value, with the right cause.

use herdless::Compute;
use herdless::RemovalCause::{self, *};

use crate::harness::*;

type Removals = Log<(Key, u64, RemovalCause)>;

fn listened(kind: Kind, configure: fn(Builder) -> Builder) -> (Subject, Removals) {
    let removals = Log::default();
    (Subject::with(kind, |builder| configure(builder).on_removal(removals.listener())), removals)
}

#[test]
fn each_way_of_removing_a_value_has_its_cause_unless_the_value_had_expired() {
    on_every_kind(|kind| {
        type Removal = (fn(&Subject), RemovalCause);
        let ways: [Removal; 9] = [
            (|cache| cache.invalidate(&7), Invalidated),
            (|cache| _ = cache.remove(&7), Invalidated),
            (|cache| _ = cache.compute(&7, |_| Compute::Remove), Invalidated),
            (|cache| cache.clear(), Invalidated),
            (|cache| cache.invalidate_if(|_, &value| value == 5), Invalidated),
            (|cache| cache.insert(7, 6), Replaced),
            (|cache| cache.insert_with_ttl(7, 6, secs(0)), Replaced),
            (|cache| _ = cache.compute(&7, |_| Compute::Put(6)), Replaced),
            (|cache| cache.set_capacity(0), Evicted),
        ];
        for (number, (remove, cause)) in ways.into_iter().enumerate() {
            for (age, cause) in [(TTL - NANOSECOND, cause), (TTL, Expired)] {
                let (cache, removals) = listened(kind, |builder| builder);
                cache.insert(7, 5);
                cache.clock.advance(age);
                remove(&cache);
                assert_eq!(removals.take(), [(7, 5, cause)], "way {number}");
                cache.run_maintenance();
                drop(cache);
                assert_eq!(removals.take(), [], "way {number}");
            }
        }
    });
}

#[test]
fn a_refresh_replaces_and_a_reload_finds_the_value_expired() {
    on_every_kind(|kind| {
        let (cache, removals) = listened(kind, |builder| builder);
        cache.make_due(7);
        assert!(cache.load_and_settle(7).is_ok());
        cache.clock.advance(TTL);
        assert_eq!(cache.load_and_settle(7), Ok(2));
        assert_eq!(removals.take(), [(7, 1, Replaced), (7, 2, Expired)]);
    });
}

#[test]
fn an_overwrite_in_a_full_cache_evicts_nothing() {
    let (cache, removals) = listened(Kind::Threads, |builder| builder);
    (0..1_000).for_each(|key| cache.insert(key, 0));
    (0..1_000).for_each(|key| cache.insert(key, 1));
    assert!(removals.take().into_iter().eq((0..1_000).map(|key| (key, 0, Replaced))));
    cache.insert(1_000, 1);
    assert!(matches!(removals.take()[..], [(_, 1, Evicted)]));
}

#[test]
fn maintenance_reports_idle_and_tag_invalidated_values() {
    let (cache, removals) =
        listened(Kind::Threads, |builder| builder.time_to_idle(secs(9)).tags_by(|&key| [key]));
    (1..=2).for_each(|key| cache.insert(key, 5));
    cache.invalidate_tag(1);
    cache.run_maintenance();
    assert_eq!(removals.take(), [(1, 5, Invalidated)]);
    cache.clock.advance(secs(9));
    cache.run_maintenance();
    assert_eq!(removals.take(), [(2, 5, Expired)]);
}

#[test]
fn a_value_that_was_never_stored_is_never_reported() {
    on_every_kind(|kind| {
        let (cache, removals) = listened(kind, |builder| builder.weigher(|_, &weight| weight));
        let (gate, voided) = cache.start_gated(7);
        cache.invalidate(&7);
        gate.open();
        cache.insert(8, 1_001);
        assert_eq!(voided.join(), Ok(1));
        cache.settle();
        assert_eq!(removals.take(), []);
    });
}
