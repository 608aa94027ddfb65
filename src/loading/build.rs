//! The builder's ways to a [`LoadingCache`].

use std::hash::{BuildHasher, Hash};

use tokio::runtime::Handle;

use super::cache::LoadingCache;
use super::runner::{Runner, Tier};
use super::source::{Bulk, OneByOne, Source};
use crate::builder::CacheBuilder;
use crate::error::ConfigError;

impl<K, V, S> CacheBuilder<K, V, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher,
{
    /// Makes a cache that owns `loader` and runs it on the current Tokio runtime. If that runtime
    /// shuts down, later loads run on their callers' runtimes.
    ///
    /// # Errors
    ///
    /// Outside a runtime, and as for [`build`](Self::build).
    pub fn build_loading<E, Fut>(
        self,
        loader: impl Fn(K) -> Fut + Send + Sync + 'static,
    ) -> Result<LoadingCache<K, V, E, S>, ConfigError>
    where
        E: Send + Sync + 'static,
        Fut: Future<Output = Result<V, E>> + Send,
    {
        self.build_with_source("build_loading", OneByOne(loader), None)
    }

    /// [`build_loading`](Self::build_loading) with a loader that takes many keys in one call, for
    /// [`LoadingCache::get_many`]. A single miss is a batch of one.
    ///
    /// The loader returns key-value pairs in any order. A key that it leaves out fails with
    /// [`LoadError::Omitted`](crate::LoadError::Omitted), and one that was not asked for is ignored.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), herdless::ConfigError> {
    /// use herdless::{Cache, LoadError};
    ///
    /// let halves = Cache::builder(100).build_bulk_loading(|keys: Vec<u32>| async move {
    ///     Ok::<_, String>(keys.into_iter().filter(|n| n % 2 == 0).map(|n| (n, n / 2)))
    /// })?;
    /// assert_eq!(halves.get_many(&[8, 3]).await, [Ok(4), Err(LoadError::Omitted)]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `build_loading`.
    pub fn build_bulk_loading<E, Fut, Pairs>(
        self,
        loader: impl Fn(Vec<K>) -> Fut + Send + Sync + 'static,
    ) -> Result<LoadingCache<K, V, E, S>, ConfigError>
    where
        E: Send + Sync + 'static,
        Fut: Future<Output = Result<Pairs, E>> + Send,
        Pairs: IntoIterator<Item = (K, V)>,
    {
        self.build_with_source("build_bulk_loading", Bulk(loader), None)
    }

    pub(crate) fn build_with_source<E>(
        self,
        method: &'static str,
        source: impl Source<K, V>,
        tier: Option<Box<dyn Tier<K, V>>>,
    ) -> Result<LoadingCache<K, V, E, S>, ConfigError> {
        let cache = self.build_any()?;
        let runtime = Handle::try_current().map_err(|_| {
            ConfigError::new(
                method,
                "must be called inside a Tokio runtime, which will run the loads",
            )
        })?;
        Ok(LoadingCache::new(cache, Runner::new(source, tier, runtime)))
    }
}
