//! `tags_by` and `invalidate_tag`. Their races with loads are under promise 3.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::harness::*;

/// A key's tags are those of 2, 3 and 5 that divide it.
fn by_factor(builder: Builder) -> Builder {
    builder.tags_by(|&key| [2, 3, 5].into_iter().filter(move |factor| key % factor == 0))
}

#[test]
fn a_tag_drops_all_its_keys_and_no_others_and_can_be_used_again() {
    on_every_kind(|kind| {
        let cache = Subject::with(kind, by_factor);
        for round in 1..4 {
            cache.backend.will_answer(round);
            for key in 0..100 {
                let was_dropped = key % 3 == 0 || key % 5 == 0;
                assert_eq!(cache.load(key), Ok(if was_dropped { round } else { 1 }));
            }
            cache.invalidate_tag(3);
            cache.invalidate_tag("5");
            cache.invalidate_tag("unknown");
            cache.run_maintenance();
            assert_eq!((cache.len(), cache.weight()), (53, 53));
        }
    });
}

#[test]
fn invalidate_tag_visits_no_entry() {
    let calls = Arc::new(AtomicU64::new(0));
    let (tagged, removed) = (Arc::clone(&calls), Arc::clone(&calls));
    let cache = Subject::with(Kind::Threads, |builder| {
        builder
            .tags_by(move |_| {
                tagged.fetch_add(1, SeqCst);
                [0]
            })
            .on_removal(move |_, _, _| _ = removed.fetch_add(1, SeqCst))
    });
    (0..1_000).for_each(|key| cache.insert(key, 1));
    calls.store(0, SeqCst);
    cache.invalidate_tag(0);
    assert_eq!((calls.load(SeqCst), cache.iter().count()), (0, 0));
}

#[test]
fn dropped_values_make_room_before_live_ones() {
    let cache = Subject::with(Kind::Threads, by_factor);
    (0..1_000).for_each(|key| cache.insert(key, 1));
    cache.invalidate_tag(2);
    (1_000..1_500).for_each(|key| cache.insert(key, 1));
    assert_eq!((cache.iter().count(), cache.stats().evictions), (1_000, 0));
}

#[test]
fn tags_work_on_the_system_clock_and_without_a_ttl() {
    on_every_kind(|kind| {
        let cache = Subject::on_own_clock(kind, by_factor(herdless::Cache::builder(10)));
        cache.insert(2, 5);
        assert_eq!((cache.get(&2), cache.load(2)), (Some(5), Ok(5)));
        cache.invalidate_tag(2);
        assert_eq!((cache.get(&2), cache.pin().get(&2)), (None, None));
        assert_eq!((cache.get_batch(&[2]), cache.load(2)), (vec![None], Ok(1)));
    });
}

#[test]
fn without_tags_by_no_key_has_a_tag() {
    let cache = Subject::new(Kind::Threads);
    cache.insert(7, 1);
    cache.invalidate_tag(7);
    assert_eq!(cache.get(&7), Some(1));
}
