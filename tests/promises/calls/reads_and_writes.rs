//! The calls of `Cache`, one by one.

use std::collections::HashSet;
use std::hash::RandomState;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use herdless::{Cache, Compute, Equivalent};

use crate::harness::*;

#[test]
fn a_str_serves_every_kind_of_text_key() {
    fn check<K>()
    where
        K: std::borrow::Borrow<str> + From<String> + std::hash::Hash + Eq + Send + Sync + 'static,
    {
        let cache = Cache::<K, u64>::builder(10).hasher(RandomState::new()).build().unwrap();
        assert_eq!(cache.get_or_insert_with("orders", || 7), 7);
        assert_eq!(cache.get_batch(["orders", "users"]), [Some(7), None]);
        assert_eq!(cache.entry("orders").unwrap().key().borrow(), "orders");
        assert_eq!((cache.remove("orders"), cache.is_empty()), (Some(7), true));
    }
    check::<String>();
    check::<Arc<str>>();
    check::<Box<str>>();
}

#[test]
fn an_owned_key_is_made_only_for_storing() {
    static MADE: AtomicU64 = AtomicU64::new(0);
    #[derive(Clone, Hash)]
    struct Borrowed<'k>(&'k str, u32);
    impl Equivalent<(String, u32)> for Borrowed<'_> {
        fn equivalent(&self, key: &(String, u32)) -> bool {
            (self.0, self.1) == (&key.0, key.1)
        }
    }
    impl From<Borrowed<'_>> for (String, u32) {
        fn from(key: Borrowed) -> Self {
            MADE.fetch_add(1, SeqCst);
            (key.0.to_owned(), key.1)
        }
    }
    let cache = Cache::<(String, u32), u64>::builder(10).ttl(TTL).build().unwrap();
    let key = Borrowed("orders", 3);
    assert_eq!((cache.get(&key), MADE.load(SeqCst)), (None, 0));
    assert_eq!(cache.get_or_insert_with(&key, || 7), 7);
    assert_ne!(MADE.swap(0, SeqCst), 0);
    assert_eq!(cache.get_or_insert_with(&key, || 8), 7);
    assert_eq!(cache.get(&("orders".to_owned(), 3)), Some(7));
    cache.invalidate(&key);
    assert_eq!((cache.len(), MADE.load(SeqCst)), (0, 0));
}

#[test]
fn neither_keys_nor_values_have_to_be_clone() {
    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Unique(u8);
    let cache = Cache::builder(10).build().unwrap();
    cache.insert(Unique(1), Unique(2));
    assert_eq!(cache.read(&Unique(1), |value| value.0 + 1), Some(3));
    assert_eq!(cache.pin().get(&Unique(1)), Some(&Unique(2)));

    let cache = Cache::<Key, Unique>::builder(10).build().unwrap();
    assert_eq!(*cache.get_or_load_entry(&1, || Ok::<_, ()>(Unique(2))).unwrap(), Unique(2));
}

#[test]
fn an_entry_shows_its_times_and_outlives_its_place() {
    on_every_kind(|kind| {
        let cache = Subject::new(kind);
        cache.backend.will_take(millis(30));
        let loaded = cache.load_entry(7).unwrap();
        cache.clock.advance(secs(40));
        for entry in [loaded.clone(), cache.entry(&7).unwrap(), cache.load_entry(7).unwrap()] {
            assert_eq!((entry.key(), entry.value(), entry.is_stale()), (&7, &1, false));
            assert_eq!((entry.age(), entry.remaining()), (secs(40), Some(secs(60))));
            assert_eq!(entry.load_time(), millis(30));
        }
        cache.insert(7, 2);
        assert_eq!(cache.entry(&7).unwrap().load_time(), Duration::ZERO);
        cache.clock.advance(secs(70));
        drop(cache);
        assert_eq!((*loaded, loaded.is_stale()), (1, true));
        assert_eq!((loaded.age(), loaded.remaining()), (secs(110), Some(Duration::ZERO)));
    });
}

#[test]
fn load_times_keep_their_precision_from_a_microsecond_to_days() {
    let cache = Subject::new(Kind::Threads);
    for (key, cost) in (0..25).map(|step| (step, Duration::from_nanos(1_234 * 3u64.pow(step)))) {
        cache.backend.will_take(cost);
        let measured = cache.load_entry(key).unwrap().load_time();
        assert!(measured.abs_diff(cost) <= cost / 400, "{measured:?} for {cost:?}");
    }
}

#[test]
fn without_a_ttl_nothing_expires_or_refreshes() {
    on_every_kind(|kind| {
        let cache = Subject::from_builder(kind, Cache::builder(10).beta(1e9));
        cache.backend.will_take(secs(1_000));
        assert_eq!(cache.load_entry(7).unwrap().remaining(), None);
        cache.clock.advance(secs(1 << 32));
        (0..100).for_each(|_| assert_eq!(cache.load_and_settle(7), Ok(1)));
        assert_eq!(cache.backend.loads(), 1);
    });
}

#[test]
fn reads_that_never_load_never_refresh() {
    let cache = Subject::new(Kind::Loading);
    cache.make_due(7);
    assert_eq!((cache.get(&7), cache.loading().get_if_present(&7)), (Some(1), Some(1)));
    cache.settle();
    assert_eq!(cache.backend.loads(), 0);
}

#[test]
fn batches_of_any_length_answer_in_order() {
    let cache = Subject::new(Kind::Threads);
    (0..100).step_by(3).for_each(|key| cache.insert(key, key.into()));
    for length in [0, 1, 31, 32, 33, 64, 500] {
        let keys: Vec<Key> = (0..length).map(|position| position * 7 % 110).collect();
        let expected: Vec<_> =
            keys.iter().map(|&key| (key % 3 == 0 && key < 100).then_some(key.into())).collect();
        assert_eq!(cache.get_batch(&keys), expected);
        let pinned = cache.pin();
        assert!(pinned.get_batch(&keys).into_iter().eq(expected.iter().map(Option::as_ref)));
    }
}

#[test]
fn a_pinned_value_survives_its_removal() {
    let cache = Cache::builder(10).build().unwrap();
    cache.insert(7, "first".to_owned());
    let pinned = cache.pin();
    let first = pinned.get(&7).unwrap();
    (0..1_000).for_each(|round| cache.insert(7, format!("{round:05}")));
    assert_eq!((first.as_str(), pinned.get(&7).unwrap().as_str()), ("first", "00999"));
}

#[test]
fn iter_yields_each_key_that_stays_once_while_the_table_changes() {
    let cache = Cache::<Key, u64>::builder(1_000_000).build().unwrap();
    (0..2_000).for_each(|key| cache.insert(key, 0));
    let mut seen = HashSet::new();
    for (entry, step) in (&cache).into_iter().filter(|entry| *entry.key() < 2_000).zip(1..) {
        assert!(seen.insert(*entry.key()), "{entry:?} came twice");
        (0..5).for_each(|extra| cache.insert(10_000 * step + extra, 0));
        cache.invalidate(&(10_000 * step));
        cache.insert(step * 7 % 2_000, 1);
    }
    assert_eq!(seen.len(), 2_000);
}

#[test]
fn a_pinned_iter_lends_each_unexpired_entry_once() {
    let clock = herdless::ManualClock::new();
    let cache = Cache::<u64, u64>::builder(10_000).clock(clock.clone()).build().unwrap();
    (0..2_000)
        .for_each(|key| cache.insert_with_ttl(key, key * 2, Duration::from_secs(1 + key % 2)));
    clock.advance(Duration::from_secs(1));
    let mut seen: Vec<_> = cache.pin().iter().map(|(&key, &value)| (key, value)).collect();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter((1..2_000).step_by(2).map(|key| (key, key * 2))));
}

#[test]
fn compute_loses_no_update() {
    let cache = Cache::<Key, u64>::builder(100).build().unwrap();
    let add_one = |old: Option<&u64>| {
        if fastrand::u8(..64) == 0 {
            std::thread::yield_now();
        }
        Compute::Put(old.unwrap_or(&0) + 1)
    };
    on_threads(4, |_| (0..3_000).for_each(|step| _ = cache.compute(&(step % 2), add_one)));
    assert_eq!(cache.get_batch(&[0, 1]), [Some(6_000); 2]);
}

#[test]
fn compute_runs_again_if_the_key_changes_under_it() {
    let (cache, mut seen) = (Subject::new(Kind::Threads), Vec::new());
    let stored = cache.compute(&7, |old| {
        seen.push(old.copied());
        match old {
            None => cache.insert(7, 1),
            Some(1) => cache.insert(7, 2),
            Some(_) => {}
        }
        Compute::Put(old.unwrap_or(&0) * 10)
    });
    assert_eq!((*stored.unwrap(), seen), (20, vec![None, Some(1), Some(2)]));
}

#[test]
fn racing_removes_give_a_value_to_one_caller() {
    let cache = Cache::<Key, u64>::builder(10_000).build().unwrap();
    (0..5_000).for_each(|key| cache.insert(key, 1));
    let taken = AtomicU64::new(0);
    on_threads(4, |_| _ = taken.fetch_add((0..5_000).flat_map(|k| cache.remove(&k)).sum(), SeqCst));
    assert_eq!((taken.into_inner(), cache.len()), (5_000, 0));
}

#[test]
fn no_key_is_lost_doubled_or_revived_as_threads_grow_the_smallest_table() {
    on_every_kind(|kind| {
        let cache = Subject::from_builder(kind, Cache::builder(1_000_000));
        on_threads(4, |thread| {
            for key in (thread..6_000).step_by(4) {
                match key % 3 {
                    0 => cache.insert(key, 1),
                    _ => assert_eq!(cache.load(key), Ok(1)),
                }
                if key % 5 < 2 {
                    assert_eq!(cache.remove(&key), Some(1));
                }
            }
        });
        let mut keys: Vec<_> = cache.iter().map(|entry| *entry.key()).collect();
        keys.sort_unstable();
        assert!(keys.iter().copied().eq((0..6_000).filter(|key| key % 5 >= 2)));
        assert_eq!(cache.len(), keys.len());
    });
}

#[test]
fn set_ttl_applies_to_later_values_only() {
    on_every_kind(|kind| {
        let cache = Subject::new(kind);
        let remaining = |key| cache.load_entry(key).unwrap().remaining();
        assert_eq!(remaining(1), Some(TTL));
        cache.set_ttl(secs(5));
        assert_eq!((remaining(1), remaining(2)), (Some(TTL), Some(secs(5))));
        cache.set_ttl(None);
        cache.insert(4, 1);
        assert_eq!((remaining(2), remaining(3), remaining(4)), (Some(secs(5)), None, None));
    });
}

#[test]
fn set_beta_applies_to_stored_values() {
    on_every_kind(|kind| {
        let cache = Subject::new(kind);
        cache.make_due(7);
        cache.set_beta(0.0).unwrap();
        (0..100).for_each(|_| assert_eq!(cache.load_and_settle(7), Ok(1)));

        cache.insert(7, 1);
        cache.clock.advance(TTL / 2);
        cache.set_beta(1e12).unwrap();
        assert!(cache.load_and_settle(7).is_ok());
        assert_eq!((cache.get(&7), cache.backend.loads()), (Some(2), 1));
    });
}

#[test]
fn debug_names_the_cache_and_shows_no_contents() {
    let cache = Subject::with(Kind::Loading, |builder| builder.name("orders"));
    cache.insert(4_242, 31_337);
    for text in [format!("{:?}", *cache), format!("{:?}", cache.loading())] {
        assert!(text.contains("orders") && !text.contains("4242") && !text.contains("31337"));
    }
}
