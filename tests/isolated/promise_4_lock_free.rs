//! A hit allocates nothing, and a stopped thread stops no other. The loom models stop threads
//! between atomic steps; these tests stop them wherever user code runs.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::thread;

use herdless::{Cache, Clock};

use crate::alone;
use crate::harness::hooks::{self, Hook, HookedKey, HookedValue};
use crate::harness::*;

#[test]
fn a_hit_allocates_nothing() {
    let _alone = alone();
    let options: [fn(Builder) -> Builder; 3] = [
        |builder| builder,
        |builder| builder.ttl(secs(3_600)),
        |builder| builder.ttl(secs(3_600)).time_to_idle(secs(3_600)).tags_by(|&key| [key]),
    ];
    for configure in options {
        let subject = Subject::on_own_clock(Kind::Loading, configure(Cache::builder(10)));
        let (cache, loading) = (&*subject, subject.loading());
        cache.insert(7, 5);
        let hits: [(&str, &dyn Fn() -> bool); 7] = [
            ("get", &|| cache.get(&7) == Some(5)),
            ("read", &|| cache.read(&7, |_| ()).is_some()),
            ("entry", &|| cache.entry(&7).is_some()),
            ("pin", &|| cache.pin().get(&7) == Some(&5)),
            ("get_or_load", &|| cache.get_or_load(&7, || Err(())) == Ok(5)),
            ("get_or_load_async", &|| {
                poll_once(&mut pin!(cache.get_or_load_async(&7, async || Err(())))).is_ready()
            }),
            ("LoadingCache", &|| poll_once(&mut pin!(loading.get(&7))) == Poll::Ready(Ok(5))),
        ];
        for (name, hit) in hits {
            let allocates = || allocation_counter::measure(|| assert!(hit())).count_total > 0;
            // Housekeeping, which may allocate, comes at most once in hundreds of reads.
            let allocating = (0..10_000).filter(|_| allocates()).count();
            assert!(allocating <= 20, "{allocating} hits through {name} allocated");
        }
    }
}

/// Reads, grows, evicts, shrinks and clears, on the keys that a stopped thread uses and on others.
fn work_beside_a_stopped_thread(cache: &hooks::HookedCache) {
    cache.set_capacity(1_000);
    for key in 0..3_000 {
        cache.insert(HookedKey(key), HookedValue(key));
        assert_eq!(cache.get(&HookedKey(key)).map(|value| value.0), Some(key));
    }
    assert!((990..=1_000).contains(&cache.iter().count()));
    cache.set_capacity(16);
    assert!(cache.iter().count() <= 16);
    cache.invalidate_tag(1);
    cache.clear();
    assert_eq!(cache.iter().count(), 0);
    (0..40).for_each(|key| _ = cache.get_or_insert_with(&HookedKey(key), || HookedValue(key)));
}

#[test]
fn a_thread_stopped_in_any_user_code_stops_no_other() {
    let _alone = alone();
    without_hanging(|| {
        for (hook, stop_at) in Hook::ALL.into_iter().flat_map(|it| [1, 9, 70].map(|n| (it, n))) {
            let (cache, gate) = (hooks::cache(16), Gate::default());
            let (own_cache, own_gate) = (cache.clone(), gate.clone());
            let stopped = thread::spawn(move || {
                fastrand::seed(stop_at);
                let (trap, mut calls) = (own_gate.clone(), 0);
                hooks::set(hook, move || {
                    calls += 1;
                    if calls == stop_at {
                        trap.pass_blocking();
                    }
                });
                while !own_gate.is_reached() {
                    hooks::make_random_call(&own_cache, 40);
                }
                hooks::clear();
            });
            gate.wait_for_arrival();
            work_beside_a_stopped_thread(&cache);
            gate.open();
            stopped.join().unwrap();
            cache.run_maintenance();
            assert_eq!(cache.len(), cache.iter().count(), "{hook:?}");
            assert!(cache.len() <= 16, "{hook:?}");
        }
    });
}

/// Stops the thread that makes its `stop_at`th reading.
struct StoppingClock {
    readings: Arc<AtomicU64>,
    stop_at: u64,
    gate: Gate,
}

impl Clock for StoppingClock {
    fn now(&self) -> std::time::Duration {
        if self.readings.fetch_add(1, SeqCst) == self.stop_at {
            self.gate.pass_blocking();
        }
        secs(0)
    }
}

/// With a listener, the cache reads its clock in the middle of an eviction.
#[test]
fn a_thread_stopped_while_it_evicts_stops_no_other() {
    let _alone = alone();
    without_hanging(|| {
        for stop_at in 200..208 {
            let gate = Gate::default();
            let clock = StoppingClock { readings: Arc::default(), stop_at, gate: gate.clone() };
            let builder = Cache::builder(50).ttl(TTL).clock(clock).on_removal(|_, _, _| ());
            let cache: Cache<Key, u64> = builder.build().unwrap();
            on_threads(2, |thread| {
                if thread == 0 {
                    return (0..300).for_each(|key| cache.insert(key, 0));
                }
                gate.wait_for_arrival();
                (0..3_000).for_each(|key| cache.insert(key, 1));
                let held = cache.iter().count();
                gate.open();
                assert!((48..=51).contains(&held), "{held} values");
            });
            assert_eq!((cache.len(), cache.iter().count()), (50, 50));
        }
    });
}
