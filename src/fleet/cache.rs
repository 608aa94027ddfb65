//! The public face of a cache in a fleet, and its reads.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};
use std::time::Duration;

use equivalent::Equivalent;

use super::handle::Fleet;
use super::stats::FleetStats;
use crate::cache::{Entry, Iter};
use crate::error::{ConfigError, LoadError};
use crate::key::{DefaultHasher, ToKey};
use crate::loading::{LoadingCache, WeakLoadingCache};
use crate::stats::Stats;

/// A [`LoadingCache`] with Redis or Valkey behind it, from
/// [`build_fleet`](crate::CacheBuilder::build_fleet): one node loads a key and the others adopt
/// its value, and a write on one node reaches them all.
///
/// A hit is local. No read fails because of Redis: without it, each node loads for itself.
///
/// ```no_run
/// # async fn count(table: String) -> std::io::Result<u64> { Ok(0) }
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// use herdless::{Cache, Fleet};
/// use std::time::Duration;
///
/// let fleet = Fleet::connect("redis://127.0.0.1:6379", "order-counts").await?;
/// let counts = Cache::builder(10_000).ttl(Duration::from_secs(300)).build_fleet(fleet, count)?;
/// let total = counts.get("orders").await?;
/// counts.invalidate("orders").await?;
/// # Ok(()) }
/// ```
// No `Deref` to the local cache, whose writes would not reach the fleet.
pub struct FleetCache<K, V, E, S = DefaultHasher> {
    pub(super) local: LoadingCache<K, V, E, S>,
    pub(super) fleet: Arc<Fleet>,
}

impl<K, V, E, S> FleetCache<K, V, E, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
{
    /// The key's value: this node's, or else Redis's, or else that of the fleet's one load.
    ///
    /// # Errors
    ///
    /// As for [`LoadingCache::get`]. When another node's load fails, the longest waiter loads next.
    #[inline]
    pub fn get<Q: ToKey<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<V, LoadError<E>>>
    where
        V: Clone,
    {
        self.local.get(key)
    }

    /// [`get`](Self::get), returning a handle. An adopted value's age, remaining lifetime and load
    /// time are those on the node that loaded it.
    pub fn get_entry<Q: ToKey<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<Entry<K, V>, LoadError<E>>> {
        self.local.get_entry(key)
    }

    /// [`LoadingCache::get_many`], with the requests to Redis pipelined.
    pub fn get_many<'k, Q, I>(
        &self,
        keys: I,
    ) -> impl Future<Output = Vec<Result<V, LoadError<E>>>> + use<'_, 'k, Q, I, K, V, E, S>
    where
        Q: ToKey<K> + ?Sized + 'k,
        I: IntoIterator<Item = &'k Q>,
        V: Clone,
    {
        self.local.get_many(keys)
    }

    /// Loads the key now, or joins its load in flight on any node, and returns the result. Other
    /// nodes keep their value until their own refresh: [`invalidate`](Self::invalidate) tells them.
    pub async fn refresh<Q: ToKey<K> + ?Sized>(&self, key: &Q) -> Result<V, LoadError<E>>
    where
        V: Clone,
    {
        self.local.refresh(key).await
    }

    /// This node's value. It asks neither Redis nor the loader.
    #[inline]
    pub fn get_if_present<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.local.get_if_present(key)
    }

    /// [`get_if_present`](Self::get_if_present), returning a handle.
    pub fn entry<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Entry<K, V>> {
        self.local.entry(key)
    }

    /// This node's entries, as for [`Cache::iter`](crate::Cache::iter).
    pub fn iter(&self) -> Iter<'_, K, V> {
        self.local.iter()
    }
}

impl<K, V, E, S> FleetCache<K, V, E, S> {
    /// Whether this node is both connected to Redis and subscribed to the fleet's invalidations.
    pub fn is_connected(&self) -> bool {
        self.fleet.is_connected()
    }

    /// This node's local counts. A value adopted from Redis is a miss but not a load.
    pub fn stats(&self) -> Stats {
        self.local.stats()
    }

    /// This node's dealings with Redis.
    pub fn fleet_stats(&self) -> FleetStats {
        self.fleet.node.counters.snapshot()
    }

    /// The number of values on this node.
    pub fn len(&self) -> usize {
        self.local.len()
    }

    /// Whether this node holds no value.
    pub fn is_empty(&self) -> bool {
        self.local.is_empty()
    }

    /// The total weight on this node.
    pub fn weight(&self) -> u64 {
        self.local.weight()
    }

    /// This node's capacity.
    pub fn capacity(&self) -> u64 {
        self.local.capacity()
    }

    /// [`Cache::set_capacity`](crate::Cache::set_capacity), on this node.
    pub fn set_capacity(&self, capacity: u64) {
        self.local.set_capacity(capacity);
    }

    /// [`Cache::set_ttl`](crate::Cache::set_ttl), on this node.
    pub fn set_ttl(&self, ttl: impl Into<Option<Duration>>) {
        self.local.set_ttl(ttl);
    }

    /// [`Cache::set_beta`](crate::Cache::set_beta), on this node.
    ///
    /// # Errors
    ///
    /// If `beta` is negative or not finite.
    pub fn set_beta(&self, beta: f64) -> Result<(), ConfigError> {
        self.local.set_beta(beta)
    }

    /// [`Cache::run_maintenance`](crate::Cache::run_maintenance), on this node.
    pub fn run_maintenance(&self) {
        self.local.run_maintenance();
    }

    /// [`Cache::record_metrics`](crate::Cache::record_metrics), with a `herdless_fleet_*_total`
    /// counter for each of the [`FleetStats`] and the gauge `herdless_fleet_connected`.
    #[cfg(feature = "metrics")]
    pub fn record_metrics(&self) {
        self.local.record_metrics();
        let node = &self.fleet.node;
        let name = self.local.store.telemetry.name.clone();
        let labels = [("cache", name), ("namespace", node.namespace.as_str().to_owned())];
        for (metric, count) in self.fleet_stats().metrics() {
            metrics::counter!(metric, &labels).absolute(count);
        }
        metrics::gauge!("herdless_fleet_connected", &labels).set(u8::from(self.is_connected()));
    }

    /// A handle that keeps neither the cache nor its connections alive, for its own loader and
    /// listeners to hold.
    pub fn downgrade(&self) -> WeakFleetCache<K, V, E, S>
    where
        S: Clone,
    {
        WeakFleetCache { local: self.local.downgrade(), fleet: Arc::downgrade(&self.fleet) }
    }
}

impl<K, V, E, S: Clone> Clone for FleetCache<K, V, E, S> {
    fn clone(&self) -> Self {
        Self { local: self.local.clone(), fleet: Arc::clone(&self.fleet) }
    }
}

impl<K, V, E, S> fmt::Debug for FleetCache<K, V, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FleetCache").field(&*self.local).field(&self.fleet).finish()
    }
}

/// A handle from [`FleetCache::downgrade`].
pub struct WeakFleetCache<K, V, E, S = DefaultHasher> {
    local: WeakLoadingCache<K, V, E, S>,
    fleet: Weak<Fleet>,
}

impl<K, V, E, S: Clone> WeakFleetCache<K, V, E, S> {
    /// The cache, unless its last handle has dropped.
    pub fn upgrade(&self) -> Option<FleetCache<K, V, E, S>> {
        Some(FleetCache { local: self.local.upgrade()?, fleet: self.fleet.upgrade()? })
    }
}

impl<K, V, E, S: Clone> Clone for WeakFleetCache<K, V, E, S> {
    fn clone(&self) -> Self {
        Self { local: self.local.clone(), fleet: Weak::clone(&self.fleet) }
    }
}

impl<K, V, E, S> fmt::Debug for WeakFleetCache<K, V, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakFleetCache").finish_non_exhaustive()
    }
}
