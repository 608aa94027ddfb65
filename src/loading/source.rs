//! Where a loading cache gets its values.

use std::collections::HashMap;
use std::hash::Hash;
use std::pin::Pin;

use crate::error::Failure;

/// One result for each key, in order.
pub(crate) type Fetch<'s, V> = Pin<Box<dyn Future<Output = Vec<Result<V, Failure>>> + Send + 's>>;

/// It is called on a spawned task, with a permit, for keys whose loads this process leads. Its
/// future is dropped when `load_timeout` runs out or the cache drops.
pub(crate) trait Source<K, V>: Send + Sync + 'static {
    /// If not, each key gets a task and a call of its own.
    fn takes_batches(&self) -> bool;

    fn fetch(&self, keys: Vec<K>) -> Fetch<'_, V>;
}

/// The loader of `build_loading`.
pub(crate) struct OneByOne<F>(pub F);

impl<K, V, E, F, Fut> Source<K, V> for OneByOne<F>
where
    K: Send + 'static,
    V: Send,
    E: Send + Sync + 'static,
    F: Fn(K) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<V, E>> + Send,
{
    fn takes_batches(&self) -> bool {
        false
    }

    fn fetch(&self, keys: Vec<K>) -> Fetch<'_, V> {
        Box::pin(async move {
            let mut results = Vec::with_capacity(keys.len());
            for key in keys {
                results.push(self.0(key).await.map_err(Failure::from_loader));
            }
            results
        })
    }
}

/// The loader of `build_bulk_loading`.
pub(crate) struct Bulk<F>(pub F);

impl<K, V, E, F, Fut, Pairs> Source<K, V> for Bulk<F>
where
    K: Hash + Eq + Clone + Send + 'static,
    E: Send + Sync + 'static,
    F: Fn(Vec<K>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Pairs, E>> + Send,
    Pairs: IntoIterator<Item = (K, V)>,
{
    fn takes_batches(&self) -> bool {
        true
    }

    fn fetch(&self, keys: Vec<K>) -> Fetch<'_, V> {
        Box::pin(async move {
            let (mut values, failure) = match self.0(keys.clone()).await {
                Ok(pairs) => (pairs.into_iter().collect(), Failure::Omitted),
                Err(error) => (HashMap::new(), Failure::from_loader(error)),
            };
            keys.iter().map(|key| values.remove(key).ok_or_else(|| failure.clone())).collect()
        })
    }
}
