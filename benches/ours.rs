//! herdless with its default settings: jitter, early refresh and statistics are all on.

use std::convert::Infallible;

use herdless::{Cache, CacheBuilder, Compute};
use herdless_bench_harness::{Adapter, Contender, Setup, Shape, Subject, in_any_shape, load};

pub const HERDLESS: Contender = Contender { name: "herdless", build };

pub struct Herdless<S: Shape>(pub Cache<S::Key, S::Value>);

pub fn builder<S: Shape>(setup: &Setup) -> CacheBuilder<S::Key, S::Value> {
    let builder = Cache::builder(setup.capacity);
    match setup.ttl {
        Some(ttl) => builder.ttl(ttl),
        None => builder,
    }
}

fn build(setup: &Setup) -> Box<dyn Subject> {
    in_any_shape!(new, setup)
}

fn new<S: Shape>(setup: &Setup) -> Herdless<S> {
    Herdless(builder::<S>(setup).build().expect("valid settings"))
}

impl<S: Shape> Adapter<S> for Herdless<S> {
    #[inline(always)]
    fn insert(&self, key: S::Key, value: S::Value) {
        self.0.insert(key, value);
    }

    #[inline(always)]
    fn get(&self, key: &S::Key) -> u64 {
        self.0.get(key).map_or(0, |value| S::mark(&value))
    }

    #[inline(always)]
    fn read(&self, key: &S::Key) -> u64 {
        self.0.read(key, S::mark).unwrap_or(0)
    }

    #[inline(always)]
    fn entry(&self, key: &S::Key) -> u64 {
        self.0.entry(key).map_or(0, |entry| S::mark(entry.value()))
    }

    #[inline(always)]
    fn pinned(&self, keys: &[S::Key]) -> u64 {
        let pin = self.0.pin();
        keys.iter().map(|key| pin.get(key).map_or(0, S::mark)).sum()
    }

    #[inline(always)]
    fn batch(&self, keys: &[S::Key]) -> u64 {
        self.0.pin().get_batch(keys).into_iter().flatten().map(S::mark).sum()
    }

    #[inline(always)]
    fn get_or_load(&self, key: &S::Key) -> u64 {
        let loaded = self.0.get_or_load(key, || Ok::<_, Infallible>(load::<S>()));
        loaded.map_or(0, |value| S::mark(&value))
    }

    #[inline(always)]
    async fn get_or_load_async(&self, key: &S::Key) -> u64 {
        let loader = || async { Ok::<_, Infallible>(load::<S>()) };
        self.0.get_or_load_async(key, loader).await.map_or(0, |value| S::mark(&value))
    }

    #[inline(always)]
    fn invalidate(&self, key: &S::Key) {
        self.0.invalidate(key);
    }

    #[inline(always)]
    fn compute(&self, key: &S::Key) {
        self.0.compute(key, |old| old.cloned().map_or(Compute::Keep, Compute::Put));
    }

    fn iterate(&self, mut visit: impl FnMut(&S::Value)) {
        self.0.iter().for_each(|entry| visit(entry.value()));
    }

    fn settle(&self) {
        self.0.run_maintenance();
    }
}
