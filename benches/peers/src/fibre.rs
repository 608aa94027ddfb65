use fibre_cache::{AsyncCache, Cache, CacheBuilder};
use herdless_bench_harness::{Adapter, Setup, Shape, Subject, in_any_shape, load};

use crate::Hasher;

/// Two handles to one cache.
struct Fibre<S: Shape> {
    cache: Cache<S::Key, S::Value, Hasher>,
    for_tasks: AsyncCache<S::Key, S::Value, Hasher>,
}

pub(crate) fn build(setup: &Setup) -> Box<dyn Subject> {
    in_any_shape!(new, setup)
}

fn new<S: Shape>(setup: &Setup) -> Fibre<S> {
    let cache = CacheBuilder::<_, _, Hasher>::new()
        .capacity(setup.capacity)
        .time_to_live(setup.ttl.expect("fibre_cache is entered with a TTL"))
        .loader(|_| (load::<S>(), 1))
        .build()
        .expect("valid settings");
    Fibre { for_tasks: cache.to_async(), cache }
}

impl<S: Shape> Adapter<S> for Fibre<S> {
    #[inline(always)]
    fn insert(&self, key: S::Key, value: S::Value) {
        self.cache.insert(key, value, 1);
    }

    // `get` with a clone is faster than `fetch`, which counts references.
    #[inline(always)]
    fn get(&self, key: &S::Key) -> u64 {
        self.cache.get(key, Clone::clone).map_or(0, |value| S::mark(&value))
    }

    #[inline(always)]
    fn read(&self, key: &S::Key) -> u64 {
        self.cache.get(key, S::mark).unwrap_or(0)
    }

    #[inline(always)]
    fn entry(&self, key: &S::Key) -> u64 {
        self.cache.fetch(key).map_or(0, |value| S::mark(&value))
    }

    #[inline(always)]
    fn get_or_load(&self, key: &S::Key) -> u64 {
        S::mark(&self.cache.fetch_with(key))
    }

    #[inline(always)]
    async fn get_or_load_async(&self, key: &S::Key) -> u64 {
        S::mark(&*self.for_tasks.fetch_with(key).await)
    }

    #[inline(always)]
    fn invalidate(&self, key: &S::Key) {
        self.cache.invalidate(key);
    }

    #[inline(always)]
    fn compute(&self, key: &S::Key) {
        self.cache.compute(key, |value| *value = std::hint::black_box(&*value).clone());
    }

    fn iterate(&self, mut visit: impl FnMut(&S::Value)) {
        self.cache.iter().for_each(|(_, value)| visit(&value));
    }
}
