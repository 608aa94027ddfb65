//! Promises 4 and 6: a thread stopped at any step holds nobody up, and the capacity still holds.

#![cfg(herdless_steps)]

use std::collections::HashSet;
use std::convert::Infallible;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hasher};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use herdless::stepped::observe;
use herdless::{Cache, ManualClock};

const KEY: u64 = 0;
const CAPACITY: u64 = 24;
const TTL: Duration = Duration::from_secs(100);

/// Only a thread that waits for the stopped one takes this long.
const STUCK: Duration = Duration::from_secs(60);

/// Keys hash to their remainder by this. With 1, all the work meets in one shard.
#[derive(Clone, Copy)]
struct Spread(u64);

struct Remainder(Spread, u64);

impl BuildHasher for Spread {
    type Hasher = Remainder;

    fn build_hasher(&self) -> Remainder {
        Remainder(*self, 0)
    }
}

impl Hasher for Remainder {
    fn write(&mut self, key: &[u8]) {
        self.1 = u64::from_ne_bytes(key.try_into().expect("keys are u64"));
    }

    fn finish(&self) -> u64 {
        self.1 % self.0.0
    }
}

/// A number, and a share of its world's count of live values.
type Value = (u64, Arc<()>);
type Call = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone)]
struct World {
    cache: Cache<u64, Value, Spread>,
    clock: ManualClock,
    live: Arc<()>,
    /// A load that the threads which keep running have to finish.
    others_load: Arc<Mutex<Option<Call>>>,
}

impl World {
    fn new(capacity: u64, spread: Spread) -> Self {
        let clock = ManualClock::new();
        let cache = Cache::builder(capacity).ttl(TTL).clock(clock.clone()).hasher(spread);
        let cache = cache.build().unwrap();
        Self { cache, clock, live: Arc::default(), others_load: Arc::default() }
    }

    fn value(&self, number: u64) -> Value {
        (number, Arc::clone(&self.live))
    }

    fn put(&self, key: u64) {
        self.cache.insert(key, self.value(key));
    }

    fn get(&self, key: u64) -> Option<u64> {
        self.cache.read(&key, |value| value.0)
    }

    fn fill(&self, keys: u64) {
        (0..keys).for_each(|key| self.put(key));
    }

    /// Starts a read of [`KEY`], which leads or waits. Its loader is ready at the second poll.
    fn start_load(&self) -> Call {
        let (cache, value) = (self.cache.clone(), self.value(KEY));
        let mut results = [Poll::Pending, Poll::Ready(value)].into_iter();
        let mut call: Call = Box::pin(async move {
            let loader = || poll_fn(move |_| results.next().expect("it is polled twice"));
            cache.get_or_insert_with_async(&KEY, loader).await;
        });
        let _ = poll(&mut call);
        call
    }

    /// What the other threads do meanwhile. `writes_key` says whether they write [`KEY`] too.
    fn carry_on(&self, writes_key: bool) {
        let Self { cache, .. } = self;
        if let Some(mut load) = self.others_load.lock().unwrap().take() {
            assert!(poll(&mut load).is_ready(), "a commit waits for nobody");
        }
        assert!(matches!(self.get(KEY), None | Some(KEY)));
        if writes_key {
            cache.insert(KEY, self.value(1));
            assert_eq!(self.get(KEY), Some(1));
            cache.invalidate(&KEY);
            assert_eq!(self.get(KEY), None);
        }
        // Enough to grow the shards and to evict.
        let first = 1 << 32;
        for key in first..first + cache.capacity() + 2 * CAPACITY {
            if key % 2 == 0 {
                self.put(key);
            } else {
                cache.get_or_load(&key, || Ok::<_, Infallible>(self.value(key))).unwrap();
            }
            assert_eq!(self.get(key), Some(key));
        }
        let (held, capacity) = (self.keys().len() as u64, cache.capacity());
        let slack = capacity / 100 + 1;
        assert!(held.abs_diff(capacity) <= slack, "{held} entries at a capacity of {capacity}");
        if writes_key {
            cache.clear();
            assert_eq!(self.keys(), HashSet::new());
        }
    }

    fn keys(&self) -> HashSet<u64> {
        let mut keys = HashSet::new();
        for entry in &self.cache {
            assert!(keys.insert(*entry.key()), "{} is stored twice", entry.key());
        }
        keys
    }

    /// Once every thread has returned, the accounts are exact.
    fn audit(self) {
        let Self { cache, live, .. } = self.clone();
        let keys = self.keys();
        assert!(keys.iter().all(|&key| self.get(key) == Some(key)));
        assert!(keys.len() <= cache.len() && cache.weight() <= cache.capacity());
        assert_eq!(cache.weight(), cache.len() as u64);
        drop((self, cache));
        assert_eq!(Arc::strong_count(&live), 1, "every value is dropped once");
    }
}

fn poll(call: &mut Call) -> Poll<()> {
    call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs `work` once for each of its steps, and stops it there while another thread carries on.
fn stop_at_each_step<T>(prepare: impl Fn(&World) -> T, work: impl Fn(&World, T)) {
    for spread in [Spread(1), Spread(u64::MAX)] {
        stop_at_each_step_of(|| World::new(CAPACITY, spread), &prepare, &work);
    }
}

fn stop_at_each_step_of<T>(
    world: impl Fn() -> World,
    prepare: impl Fn(&World) -> T,
    work: impl Fn(&World, T),
) {
    for writes_key in [false, true] {
        let stop_at = |step: &usize| {
            let world = world();
            let prepared = prepare(&world);
            let has_stopped = run_with_stop(&world, *step, writes_key, || work(&world, prepared));
            world.audit();
            has_stopped
        };
        let steps = (0..).take_while(stop_at).count();
        assert!(steps >= 10, "only {steps} steps were seen");
        print!("{steps} steps ");
    }
}

/// False if `work` ended before that step.
fn run_with_stop(world: &World, step: usize, writes_key: bool, work: impl FnOnce()) -> bool {
    let (report, verdict) = mpsc::channel();
    let (mut others, mut steps) = (Some(world.clone()), 0..);
    let observer = move |_| {
        if let Some(world) = others.take_if(|_| steps.next() == Some(step)) {
            let (done, is_done) = mpsc::channel();
            thread::spawn(move || {
                world.carry_on(writes_key);
                drop(world);
                done.send(())
            });
            report.send(is_done.recv_timeout(STUCK)).unwrap();
        }
    };
    observe(observer, work);
    let Ok(verdict) = verdict.try_recv() else { return false };
    assert_eq!(verdict, Ok(()), "the other thread, with one stopped at step {step}");
    true
}

#[test]
fn insert() {
    stop_at_each_step(|world| world.put(1), |world, ()| world.put(KEY));
}

#[test]
fn insert_that_draws_on_a_large_capacity() {
    let world = || World::new(4_200, Spread(u64::MAX));
    stop_at_each_step_of(world, |_| (), |world, ()| world.put(KEY));
}

#[test]
fn replace() {
    stop_at_each_step(|world| world.fill(4), |world, ()| world.put(KEY));
}

#[test]
fn resize() {
    // Whatever a new shard's size, one shard overflows and grows on the way to 16 keys.
    stop_at_each_step_of(|| World::new(CAPACITY, Spread(1)), |_| (), |world, ()| world.fill(16));
}

#[test]
fn eviction() {
    stop_at_each_step(|world| world.fill(CAPACITY), |world, ()| world.put(CAPACITY));
}

#[test]
fn removal() {
    stop_at_each_step(|world| world.fill(CAPACITY), |world, ()| world.cache.invalidate(&KEY));
}

#[test]
fn clear() {
    let world = || World::new(CAPACITY, Spread(3));
    stop_at_each_step_of(world, |world| world.fill(CAPACITY), |world, ()| world.cache.clear());
}

#[test]
fn sweep() {
    let prepare = |world: &World| {
        world.fill(CAPACITY);
        world.clock.advance(TTL);
    };
    stop_at_each_step(prepare, |world, ()| {
        world.put(CAPACITY);
        assert_ne!(world.cache.stats().expirations, 0);
    });
}

#[test]
fn commit() {
    // It has to evict, and to wake a waiter.
    let prepare = |world: &World| {
        (1..=CAPACITY).for_each(|key| world.put(key));
        [world.start_load(), world.start_load()]
    };
    stop_at_each_step(prepare, |_, calls| {
        calls.into_iter().for_each(|mut call| assert!(poll(&mut call).is_ready()));
    });
}

#[test]
fn refresh() {
    let prepare = |world: &World| {
        world.cache.insert_with_ttl(KEY, world.value(KEY), TTL);
        world.clock.advance(TTL - Duration::from_nanos(1));
    };
    stop_at_each_step(prepare, |world, ()| {
        world.cache.get_or_insert_with(&KEY, || world.value(KEY));
    });
}

#[test]
fn joining_a_load() {
    stop_at_each_step(
        |world| *world.others_load.lock().unwrap() = Some(world.start_load()),
        |world, ()| drop(world.start_load()),
    );
}
