//! `LoadingCache`, timed through `get` and `get_many`.

use std::convert::Infallible;
use std::sync::LazyLock;

use herdless::LoadingCache;
use herdless_bench_harness::{Adapter, Contender, Setup, Small, Subject, load, subject};
use tokio::runtime::Runtime;

use crate::ours::builder;

pub const LOADING: Contender = Contender { name: "herdless_loading", build };

/// Would run the loads. Hits are polled on the measuring threads.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a tokio runtime"));

struct Loading(LoadingCache<u64, u64, Infallible>);

fn build(setup: &Setup) -> Box<dyn Subject> {
    let _context = RUNTIME.enter();
    let cache = builder::<Small>(setup).build_bulk_loading(|keys: Vec<u64>| async move {
        Ok(keys.into_iter().map(|key| (key, load::<Small>())).collect::<Vec<_>>())
    });
    subject(Loading(cache.expect("valid settings")))
}

impl Adapter<Small> for Loading {
    fn insert(&self, key: u64, value: u64) {
        self.0.insert(key, value);
    }

    fn get(&self, key: &u64) -> u64 {
        self.0.get_if_present(key).unwrap_or(0)
    }

    #[inline(always)]
    async fn get_or_load_async(&self, key: &u64) -> u64 {
        self.0.get(key).await.unwrap_or(0)
    }

    #[inline(always)]
    fn batch(&self, keys: &[u64]) -> u64 {
        let values = pollster::block_on(self.0.get_many(keys));
        values.into_iter().flatten().sum()
    }
}
