//! Narrow races with an exact answer.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};

use herdless::{Cache, Compute};
use herdless_stress_tests::ledger::{Ledger, Token};
use herdless_stress_tests::mischief::{Key, Mischief, misbehave};
use herdless_stress_tests::spread::Spread;
use herdless_stress_tests::{on_threads, scaled};

const THREADS: usize = 4;
const KEYS: u32 = 48;

fn each_spread(test: impl Fn(Spread)) {
    (0..scaled(4)).flat_map(|_| Spread::ALL).for_each(test);
}

fn race(work: impl Fn(usize) + Sync) {
    on_threads(THREADS, |thread| Mischief { yields: 400, panics: 0 }.during(|| work(thread)));
}

fn unbounded<V: Send + Sync + 'static>(spread: Spread) -> Cache<Key, V, Spread> {
    Cache::builder(u64::MAX).hasher(spread).build().unwrap()
}

fn sorted_keys<V>(cache: &Cache<Key, V, Spread>) -> Vec<u32> {
    let mut keys: Vec<_> = cache.iter().map(|entry| entry.key().0).collect();
    keys.sort_unstable();
    keys
}

#[test]
fn no_increment_is_lost_and_no_key_doubled_while_the_table_grows() {
    each_spread(|spread| {
        let cache = unbounded(spread);
        race(|_| {
            for key in (0..KEYS).cycle().take(3 * KEYS as usize) {
                cache.compute(&Key(key), |count| {
                    misbehave();
                    Compute::Put(count.unwrap_or(&0) + 1)
                });
            }
        });
        assert_eq!(sorted_keys(&cache), Vec::from_iter(0..KEYS));
        assert!(cache.iter().all(|count| *count == 3 * THREADS));
    });
}

#[test]
fn each_key_is_loaded_once_and_removed_once() {
    each_spread(|spread| {
        let (cache, all_loaded) = (unbounded(spread), Barrier::new(THREADS));
        let (loads, removals) = (AtomicUsize::new(0), AtomicUsize::new(0));
        race(|_| {
            for key in (0..KEYS).map(Key) {
                cache.get_or_insert_with(&key, || {
                    (0..16).for_each(|_| misbehave());
                    loads.fetch_add(1, Relaxed)
                });
            }
            all_loaded.wait();
            removals.fetch_add((0..KEYS).filter_map(|it| cache.remove(&Key(it))).count(), Relaxed);
        });
        assert_eq!([loads.into_inner(), removals.into_inner()], [KEYS as usize; 2]);
        assert_eq!(sorted_keys(&cache), []);
    });
}

#[test]
fn keys_that_stay_are_always_found_while_their_shard_grows_and_shrinks() {
    const STAYING: u32 = 5;
    each_spread(|spread| {
        let (cache, is_over) = (unbounded(spread), AtomicBool::new(false));
        (0..STAYING).for_each(|key| cache.insert(Key(key), key));
        race(|thread| {
            while !is_over.load(Relaxed) {
                if thread % 2 == 0 {
                    (0..KEYS).for_each(|key| cache.insert(Key(key), key));
                    cache.invalidate_if(|key, _| key.0 >= STAYING);
                    is_over.fetch_or(fastrand::u8(..4) == 0, Relaxed);
                } else {
                    assert!((0..STAYING).all(|key| cache.get(&Key(key)) == Some(key)));
                    let seen = sorted_keys(&cache).into_iter().filter(|&key| key < STAYING);
                    assert!(seen.eq(0..STAYING));
                }
            }
        });
    });
}

#[test]
fn the_listener_hears_of_every_value_that_left_and_the_capacity_is_used_in_full() {
    const CAPACITY: usize = 16;
    const INSERTS: usize = 200;
    each_spread(|spread| {
        let (ledger, heard) = (Ledger::default(), Arc::new(AtomicUsize::new(0)));
        let listeners = Arc::clone(&heard);
        let builder = Cache::builder(CAPACITY as u64).hasher(spread);
        let builder = builder.on_removal(move |_, token: &Token, _| {
            token.hear_of_removal();
            listeners.fetch_add(1, Relaxed);
        });
        let cache = builder.build().unwrap();
        race(|_| {
            for _ in 0..INSERTS {
                cache.insert(Key(fastrand::u32(..KEYS)), ledger.issue());
                cache.invalidate(&Key(fastrand::u32(..4 * KEYS)));
            }
        });
        assert!(cache.len() <= CAPACITY, "{cache:?}");
        assert_eq!(cache.len(), cache.iter().count());
        assert_eq!(heard.load(Relaxed) + cache.len(), THREADS * INSERTS);

        (KEYS..2 * KEYS).for_each(|key| cache.insert(Key(key), ledger.issue()));
        assert_eq!(cache.iter().count(), CAPACITY);
        drop(cache);
        assert_eq!(ledger.live(), 0);
    });
}

#[test]
fn handles_outlive_a_cache_that_any_thread_may_drop() {
    each_spread(|spread| {
        let (ledger, cache) = (Ledger::default(), unbounded(spread));
        let (weak, first) = (cache.downgrade(), std::sync::Mutex::new(Some(cache)));
        let all_upgraded = Barrier::new(THREADS);
        race(|_| {
            let cache = weak.upgrade().unwrap();
            all_upgraded.wait();
            first.lock().unwrap().take();
            let put = |key| cache.compute(&Key(key % 4), |_| Compute::Put(ledger.issue()));
            let handles: Vec<_> = (0..KEYS).filter_map(put).collect();
            drop(cache);
            handles.iter().for_each(|token| token.assert_alive());
        });
        assert_eq!(ledger.live(), 0);
    });
}

#[test]
fn threads_may_use_the_cache_while_they_exit() {
    struct AtExit(Cache<Key, Token, Spread>, Arc<Ledger>);

    impl Drop for AtExit {
        fn drop(&mut self) {
            for key in (0..KEYS).map(Key) {
                self.0.get_or_insert_with(&key, || self.1.issue()).assert_alive();
                self.0.insert(key, self.1.issue());
            }
        }
    }

    thread_local!(static AT_EXIT: Cell<Option<AtExit>> = const { Cell::new(None) });
    each_spread(|spread| {
        let (ledger, cache) = (Arc::new(Ledger::default()), unbounded(spread));
        race(|_| {
            // Set before the cache's own thread-locals, so dropped after them.
            AT_EXIT.set(Some(AtExit(cache.clone(), Arc::clone(&ledger))));
            cache.invalidate(&Key(0));
        });
        assert_eq!((cache.len(), cache.weight()), (KEYS as usize, KEYS.into()));
        drop(cache);
        assert_eq!(ledger.live(), 0);
    });
}
