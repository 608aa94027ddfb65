//! The public face of a cache that owns its loader.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use equivalent::Equivalent;

use super::runner::{BackgroundLead, Purpose, Runner};
use crate::cache::{Cache, Entry, WeakCache};
use crate::error::LoadError;
use crate::flight::nesting;
use crate::key::{DefaultHasher, ToKey};
use crate::load::{Intent, Lead, Request, Step, out_of_line};
use crate::table::{EntryRef, KeyHash, STRIDE, SharedEntry};

/// A cache that owns its loader, from [`build_loading`](crate::CacheBuilder::build_loading).
///
/// Loads run on tasks of their own: they outlive a cancelled caller, and no caller pays for a
/// refresh. It dereferences to [`Cache`] for `insert`, `invalidate`, `stats` and the rest.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use herdless::Cache;
/// use std::time::Duration;
///
/// let numbers = Cache::builder(10_000)
///     .ttl(Duration::from_secs(300))
///     .build_loading(|text: String| async move { text.parse::<u64>() })?;
/// assert_eq!(numbers.get("12").await?, 12);
/// numbers.invalidate("12");
/// # Ok(()) }
/// ```
pub struct LoadingCache<K, V, E, S = DefaultHasher> {
    cache: Cache<K, V, S>,
    runner: Arc<Runner<K, V>>,
    _error: PhantomData<fn() -> E>,
}

/// The loads that one call has come to lead.
struct Batches<K, V> {
    misses: Vec<BackgroundLead<K, V>>,
    refreshes: Vec<BackgroundLead<K, V>>,
    reloads: Vec<BackgroundLead<K, V>>,
}

impl<K, V> Default for Batches<K, V> {
    fn default() -> Self {
        Self { misses: Vec::new(), refreshes: Vec::new(), reloads: Vec::new() }
    }
}

impl<K, V, E, S> LoadingCache<K, V, E, S> {
    pub(super) fn new(cache: Cache<K, V, S>, runner: Runner<K, V>) -> Self {
        Self { cache, runner: Arc::new(runner), _error: PhantomData }
    }

    /// A handle that does not keep the cache alive, for its own loader and listeners to hold.
    pub fn downgrade(&self) -> WeakLoadingCache<K, V, E, S>
    where
        S: Clone,
    {
        WeakLoadingCache {
            cache: self.cache.downgrade(),
            runner: Arc::downgrade(&self.runner),
            _error: PhantomData,
        }
    }
}

impl<K, V, E, S> LoadingCache<K, V, E, S>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Send + Sync + 'static,
    S: BuildHasher,
{
    /// The key's value, loaded if need be. Near its expiry, one call starts a refresh in the
    /// background, and returns the current value like the others.
    ///
    /// # Errors
    ///
    /// The error of the load that the call waited for. A loader's panic is [`LoadError::Panicked`].
    #[inline]
    pub fn get<Q: ToKey<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<V, LoadError<E>>>
    where
        V: Clone,
    {
        self.view(key, |entry| entry.value.clone())
    }

    /// [`get`](Self::get), returning a handle. `V` need not be `Clone`, and [`Entry::is_stale`]
    /// tells whether a stale option was used.
    pub fn get_entry<Q: ToKey<K> + ?Sized>(
        &self,
        key: &Q,
    ) -> impl Future<Output = Result<Entry<K, V>, LoadError<E>>> {
        self.view(key, |entry| Entry::new(&self.store, entry.share()))
    }

    /// [`Cache::get`]: it never loads.
    #[inline]
    pub fn get_if_present<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.cache.get(key)
    }

    /// Loads the key now, or joins its load in flight, and returns the result. Other callers get
    /// the current value meanwhile, and keep it if the load fails.
    ///
    /// A load that is joined may have begun before a change to the source. After a change, call
    /// [`invalidate`](Cache::invalidate).
    pub async fn refresh<Q: ToKey<K> + ?Sized>(&self, key: &Q) -> Result<V, LoadError<E>>
    where
        V: Clone,
    {
        Ok(self.load(self.hash(key), key, Intent::Reload).await?.value.clone())
    }

    /// [`get`](Self::get) for many keys, with a result for each in their order.
    ///
    /// With a [bulk loader](crate::CacheBuilder::build_bulk_loading), the keys that nobody is
    /// loading yet go in one call, and those due for a refresh in another that nobody waits for.
    /// With a plain loader they load side by side.
    pub fn get_many<'k, Q, I>(
        &self,
        keys: I,
    ) -> impl Future<Output = Vec<Result<V, LoadError<E>>>> + use<'_, 'k, Q, I, K, V, E, S>
    where
        Q: ToKey<K> + ?Sized + 'k,
        I: IntoIterator<Item = &'k Q>,
        V: Clone,
    {
        // Collected here, so that the future is `Send` whatever the iterator is.
        let keys: Vec<_> = keys.into_iter().map(|key| (key, self.hash(key))).collect();
        async move {
            // All hits come first: they may run listeners, which an unspawned load would refuse.
            let (mut results, mut requests) = (Vec::with_capacity(keys.len()), Vec::new());
            for (position, &(key, hash)) in keys.iter().enumerate() {
                if position.is_multiple_of(STRIDE) {
                    let stride = keys[position..].iter().take(STRIDE).map(|&(_, hash)| hash);
                    self.store.table.reader().prefetch_all(stride);
                }
                let hit = self.store.try_hit(hash, key, |entry| entry.value.clone());
                results.push(hit.map_err(|intent| {
                    requests.push((position, Request::new(&self.store, hash, key, intent)));
                    LoadError::Omitted
                }));
            }
            if requests.is_empty() {
                return results;
            }
            let steps = nesting::gather_loads(|batch| {
                let mut batches = Batches::default();
                let steps: Vec<_> = requests
                    .iter_mut()
                    .map(|(_, request)| self.begin(request, &mut batches, Some(batch)))
                    .collect();
                self.spawn(batches);
                steps
            });
            let mut patience = None;
            for ((position, mut request), step) in requests.into_iter().zip(steps) {
                // One `wait_timeout` covers the whole call.
                request.patience = patience.unwrap_or(request.patience);
                results[position] =
                    self.finish(&mut request, step).await.map(|entry| entry.value.clone());
                patience = Some(request.patience);
            }
            results
        }
    }

    #[inline]
    async fn view<Q: ToKey<K> + ?Sized, R>(
        &self,
        key: &Q,
        view: impl Fn(EntryRef<K, V>) -> R,
    ) -> Result<R, LoadError<E>> {
        let hash = self.hash(key);
        let intent = match self.store.try_hit(hash, key, &view) {
            Ok(viewed) => return Ok(viewed),
            Err(intent) => intent,
        };
        Ok(view(out_of_line(self.load(hash, key, intent)).await?.borrow()))
    }

    async fn load<Q: ToKey<K> + ?Sized>(
        &self,
        hash: KeyHash,
        key: &Q,
        intent: Intent,
    ) -> Result<SharedEntry<K, V>, LoadError<E>> {
        let mut request = Request::new(&self.store, hash, key, intent);
        let step = self.begin_alone(&mut request);
        self.finish(&mut request, step).await
    }

    /// Never returns `Step::Lead`: the load goes to a batch, and the caller joins it if it must.
    fn begin<Q: ToKey<K> + ?Sized>(
        &self,
        request: &mut Request<K, V, Q>,
        batches: &mut Batches<K, V>,
        gathering: Option<usize>,
    ) -> Step<K, V> {
        let (load, current) = match request.begin(gathering) {
            Step::Lead(load, current) => (load, current),
            step => return step,
        };
        let lead = Lead::new(Arc::downgrade(&self.store), load.clone());
        if let Some(batch) = gathering {
            load.state.set_batch(batch);
        }
        if let Some(current) = current {
            batches.refreshes.push(lead);
            return Step::Done(Ok(current));
        }
        match request.intent {
            Intent::Reload => batches.reloads.push(lead),
            Intent::Read | Intent::DrawFired => batches.misses.push(lead),
        }
        load.state.join();
        Step::Wait(load)
    }

    fn begin_alone<Q: ToKey<K> + ?Sized>(&self, request: &mut Request<K, V, Q>) -> Step<K, V> {
        let mut batches = Batches::default();
        let step = self.begin(request, &mut batches, None);
        self.spawn(batches);
        step
    }

    fn spawn(&self, batches: Batches<K, V>) {
        self.runner.spawn(&self.store, batches.misses, Purpose::Miss);
        self.runner.spawn(&self.store, batches.refreshes, Purpose::Refresh);
        self.runner.spawn(&self.store, batches.reloads, Purpose::Reload);
    }

    async fn finish<Q: ToKey<K> + ?Sized>(
        &self,
        request: &mut Request<'_, K, V, Q>,
        mut step: Step<K, V>,
    ) -> Result<SharedEntry<K, V>, LoadError<E>> {
        loop {
            let answer = match step {
                Step::Done(answer) => Some(answer),
                Step::Wait(load) | Step::Lead(load, _) => request.wait(&load).await,
            };
            if let Some(result) = answer.and_then(|answer| request.conclude(answer, false)) {
                return result;
            }
            step = self.begin_alone(request);
        }
    }
}

impl<K, V, E, S> Deref for LoadingCache<K, V, E, S> {
    type Target = Cache<K, V, S>;

    #[inline]
    fn deref(&self) -> &Cache<K, V, S> {
        &self.cache
    }
}

impl<K, V, E, S: Clone> Clone for LoadingCache<K, V, E, S> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), runner: Arc::clone(&self.runner), _error: PhantomData }
    }
}

impl<K, V, E, S> fmt::Debug for LoadingCache<K, V, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LoadingCache").field(&self.cache).finish()
    }
}

// As for `Cache`. A loader's panic stays on its own task.
impl<K, V, E, S: UnwindSafe> UnwindSafe for LoadingCache<K, V, E, S> {}
impl<K, V, E, S: RefUnwindSafe> RefUnwindSafe for LoadingCache<K, V, E, S> {}

/// A handle from [`LoadingCache::downgrade`].
pub struct WeakLoadingCache<K, V, E, S = DefaultHasher> {
    cache: WeakCache<K, V, S>,
    runner: Weak<Runner<K, V>>,
    _error: PhantomData<fn() -> E>,
}

impl<K, V, E, S: Clone> WeakLoadingCache<K, V, E, S> {
    /// The cache, unless its last handle has dropped.
    pub fn upgrade(&self) -> Option<LoadingCache<K, V, E, S>> {
        Some(LoadingCache {
            cache: self.cache.upgrade()?,
            runner: self.runner.upgrade()?,
            _error: PhantomData,
        })
    }
}

impl<K, V, E, S: Clone> Clone for WeakLoadingCache<K, V, E, S> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), runner: Weak::clone(&self.runner), _error: PhantomData }
    }
}

impl<K, V, E, S> fmt::Debug for WeakLoadingCache<K, V, E, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakLoadingCache").finish_non_exhaustive()
    }
}
