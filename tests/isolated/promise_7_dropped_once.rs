//! Every value is dropped once, and the listener hears of each removal once.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use herdless::{Cache, Compute};

use crate::alone;
use crate::harness::*;
use crate::tracked::{Tracked, live};

fn builder() -> Builder<Tracked> {
    Cache::builder(100).ttl(TTL).jitter(0.0)
}

#[test]
fn values_removed_by_a_thread_that_then_idles_are_dropped() {
    let _alone = alone();
    type End = fn(Cache<Key, Tracked>) -> Option<Cache<Key, Tracked>>;
    let ends: [End; 3] = [
        |_dropped| None,
        |cache| Some(cache).inspect(Cache::run_maintenance),
        |cache| Some(cache).inspect(|cache| (0..100_000).for_each(|_| _ = cache.get(&99))),
    ];
    for (number, end) in ends.into_iter().enumerate() {
        let (cache, idle) = (builder().build().unwrap(), Gate::default());
        let (own_cache, own_idle) = (cache.clone(), idle.clone());
        let remover = std::thread::spawn(move || {
            (0..10).for_each(|key| own_cache.insert(key % 5, 0.into()));
            (0..5).for_each(|key| own_cache.invalidate(&key));
            drop(own_cache);
            own_idle.pass_blocking();
        });
        idle.wait_for_arrival();
        let _still_alive = end(cache);
        assert_eq!(live(), 0, "end {number}");
        idle.open();
        remover.join().unwrap();
    }
}

#[test]
fn an_entry_handle_keeps_its_value_and_no_other() {
    let _alone = alone();
    let cache = builder().build().unwrap();
    (0..10).for_each(|key| cache.insert(key, u64::from(key).into()));
    let entry = cache.entry(&7).unwrap();
    let clone = entry.clone();
    drop((cache, entry));
    assert_eq!((live(), clone.number), (1, 7));
    drop(clone);
    assert_eq!(live(), 0);
}

#[test]
fn a_pin_delays_the_drop_until_it_ends() {
    let _alone = alone();
    let cache = builder().build().unwrap();
    cache.insert(7, 5.into());
    let pinned = cache.pin();
    let value = pinned.get(&7).unwrap();
    on_threads(1, |_| {
        cache.invalidate(&7);
        cache.run_maintenance();
    });
    assert_eq!((live(), value.number), (1, 5));
    drop(pinned);
    cache.run_maintenance();
    assert_eq!(live(), 0);
}

/// It could not if any thread were pinned.
#[track_caller]
fn assert_a_removed_value_can_be_dropped() {
    let (other, before) = (builder().build().unwrap(), live());
    other.insert(1, 0.into());
    other.invalidate(&1);
    other.run_maintenance();
    assert_eq!(live(), before);
}

#[test]
fn no_pin_is_held_across_a_loader_a_wait_or_a_paused_iterator() {
    let _alone = alone();
    on_every_kind(|kind| {
        let cache = Subject::with(kind, |builder| builder.max_concurrent_loads(2));
        cache.make_due(7);
        let loads = [cache.start_gated(7), cache.start_gated(8)];
        let (waiter, queued) = (cache.start_waiters(8, 1).remove(0), cache.start(9));
        wait_until("the last load queues", || cache.stats().misses == 3);
        let mut entries = cache.iter();
        assert!(entries.next().is_some());
        assert_a_removed_value_can_be_dropped();
        loads.iter().for_each(|(gate, _)| gate.open());
        assert_eq!((waiter.join(), queued.join()), (Ok(2), Ok(2)));
    });
}

#[test]
fn no_pin_is_held_across_a_listener() {
    let _alone = alone();
    let triggers: [fn(&Subject); 8] = [
        |cache| cache.insert(7, 2),
        |cache| cache.invalidate(&7),
        |cache| cache.clear(),
        |cache| cache.set_capacity(0),
        |cache| _ = cache.compute(&7, |_| Compute::Remove),
        |cache| _ = cache.load(7),
        |cache| {
            cache.clock.advance(TTL);
            (0..100).for_each(|_| _ = cache.pin().get_batch(&[8; 100]));
        },
        |cache| {
            cache.backend.will(Behaviour::Fail);
            let _ = cache.load(8);
        },
    ];
    for trigger in triggers {
        let gate = Gate::default();
        let (removal, failure) = (gate.clone(), gate.clone());
        let cache = Subject::with(Kind::Threads, |builder| {
            let builder = builder.on_removal(move |_, _, _| removal.pass_blocking());
            builder.on_load_error(move |_, _| failure.pass_blocking())
        });
        cache.make_due(7);
        let caller = std::thread::spawn(move || trigger(&cache));
        gate.wait_for_arrival();
        assert_a_removed_value_can_be_dropped();
        gate.open();
        caller.join().unwrap();
    }
}

#[test]
fn under_racing_calls_each_value_is_dropped_once_and_each_removal_heard_once() {
    let _alone = alone();
    on_every_kind(|kind| {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let next = || NEXT.fetch_add(1, SeqCst);
        let (heard, inserted) = (Log::default(), Log::default());
        let log = heard.clone();
        let builder = builder().tags_by(|key| [key % 10]);
        let builder = builder.on_removal(move |_, value, _| log.push(value.number));
        let cache = Subject::of_any_value(kind, builder);
        cache.backend.will_run(move |_| async move { Ok(next()) });
        on_threads(4, |_| {
            for _ in 0..3_000 {
                let (key, number) = (fastrand::u32(..200), next());
                match fastrand::u8(..100) {
                    0..40 => {
                        cache.insert(key, number.into());
                        inserted.push(number);
                    }
                    40..50 => _ = cache.compute(&key, |_| Compute::Put(number.into())),
                    50..65 => _ = cache.remove(&key),
                    65..95 => assert!(cache.load(key).is_ok()),
                    95..98 => cache.clock.advance(secs(20)),
                    98 => cache.invalidate_tag(key % 10),
                    _ => cache.invalidate_if(|_, value| value.number % 4 == 0),
                }
            }
        });
        cache.settle();
        cache.run_maintenance();
        assert_eq!(live(), cache.len());

        let held: Vec<_> = cache.iter().map(|entry| entry.number).collect();
        drop(cache);
        let mut accounted = HashSet::new();
        assert!(heard.take().into_iter().chain(held).all(|number| accounted.insert(number)));
        assert!(inserted.take().iter().all(|number| accounted.contains(number)));
        assert_eq!(live(), 0);
    });
}

#[test]
fn a_shared_or_voided_load_leaves_no_value_behind() {
    let _alone = alone();
    on_every_kind(|kind| {
        let cache = Subject::of_any_value(kind, builder());
        let (gate, leader) = cache.start_gated(7);
        let waiters = cache.start_waiters(7, 3);
        cache.invalidate(&7);
        gate.open();
        waiters.into_iter().chain([leader]).for_each(|call| assert!(call.join().is_ok()));
        cache.settle();
        cache.run_maintenance();
        assert_eq!(live(), 0);
    });
}

#[test]
fn a_cache_that_is_written_only_from_drop_frees_its_values() {
    struct Demoted(Key, Cache<Key, Tracked>);
    impl Drop for Demoted {
        fn drop(&mut self) {
            self.1.insert(self.0, 0.into());
        }
    }
    let _alone = alone();
    let (upper, lower) = (Cache::builder(100).build().unwrap(), builder().build().unwrap());
    (0..5_000).for_each(|key| upper.insert(key, Demoted(key, lower.clone())));
    assert!(live() < 200, "{} values are alive", live());
}
