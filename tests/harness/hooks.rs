//! A cache in which every piece of user code runs whatever the current thread has hooked to it.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use herdless::{Cache, Compute};

use super::secs;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Hash,
    Eq,
    CloneKey,
    CloneValue,
    DropKey,
    DropValue,
    Weigher,
    TtlBy,
    TagsBy,
    OnRemoval,
    OnLoadError,
    /// The closures of `read`, `compute` and `invalidate_if`.
    Closure,
}

impl Hook {
    pub const ALL: [Self; 12] = [
        Self::Hash,
        Self::Eq,
        Self::CloneKey,
        Self::CloneValue,
        Self::DropKey,
        Self::DropValue,
        Self::Weigher,
        Self::TtlBy,
        Self::TagsBy,
        Self::OnRemoval,
        Self::OnLoadError,
        Self::Closure,
    ];

    /// An action does not trigger itself.
    fn then<R>(self, result: R) -> R {
        HOOKED.with(|hooked| {
            if let Ok(mut hooked) = hooked.try_borrow_mut()
                && let Some((_, action)) = hooked.as_mut().filter(|(hook, _)| *hook == self)
            {
                action();
            }
        });
        result
    }
}

type Action = Box<dyn FnMut()>;

thread_local!(static HOOKED: RefCell<Option<(Hook, Action)>> = const { RefCell::new(None) });

pub fn set(hook: Hook, action: impl FnMut() + 'static) {
    HOOKED.set(Some((hook, Box::new(action))));
}

pub fn clear() {
    HOOKED.set(None);
}

#[derive(Debug)]
pub struct HookedKey(pub u32);

#[derive(Debug)]
pub struct HookedValue(pub u32);

pub type HookedCache = Cache<HookedKey, HookedValue>;

impl Hash for HookedKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Pairs of keys collide.
        Hook::Hash.then(self.0 / 2).hash(state);
    }
}

impl PartialEq for HookedKey {
    fn eq(&self, other: &Self) -> bool {
        Hook::Eq.then(self.0 == other.0)
    }
}

impl Eq for HookedKey {}

impl Clone for HookedKey {
    fn clone(&self) -> Self {
        Self(Hook::CloneKey.then(self.0))
    }
}

impl Clone for HookedValue {
    fn clone(&self) -> Self {
        Self(Hook::CloneValue.then(self.0))
    }
}

impl Drop for HookedKey {
    fn drop(&mut self) {
        Hook::DropKey.then(());
    }
}

impl Drop for HookedValue {
    fn drop(&mut self) {
        Hook::DropValue.then(());
    }
}

pub fn cache(capacity: u64) -> HookedCache {
    Cache::builder(capacity)
        .weigher(|_, _| Hook::Weigher.then(1))
        .ttl_by(|_, _| Hook::TtlBy.then(secs(86_400)))
        .tags_by(|key: &HookedKey| [Hook::TagsBy.then(key.0 % 8)])
        .on_removal(|_, _, _| Hook::OnRemoval.then(()))
        .on_load_error(|_, _| Hook::OnLoadError.then(()))
        .build()
        .unwrap()
}

/// One call on one of `keys` keys. A key's value is always its own number.
pub fn make_random_call(cache: &HookedCache, keys: u32) {
    let number = fastrand::u32(..keys);
    let (key, value) = (HookedKey(number), || HookedValue(number));
    let seen = match fastrand::u8(..64) {
        0..12 => return cache.insert(key, value()),
        12..18 => return cache.invalidate(&key),
        18 => return cache.invalidate_tag(number % 8),
        19 => return cache.invalidate_if(|key, _| Hook::Closure.then(key.0 % 8 == number % 8)),
        20..24 => cache.remove(&key).map(|value| value.0),
        24..30 => cache.get(&key).map(|value| value.0),
        30..34 => cache.read(&key, |value| Hook::Closure.then(value.0)),
        34..38 => cache.get_batch([&key]).remove(0).map(|value| value.0),
        38..46 => cache.compute(&key, |_| Compute::Put(Hook::Closure.then(value()))).map(|it| it.0),
        46..50 => cache.get_or_load(&key, || Err(())).ok().map(|value| value.0),
        _ => cache.get_or_load(&key, || Ok::<_, ()>(value())).ok().map(|value| value.0),
    };
    assert!(seen.is_none_or(|seen| seen == number), "key {number} has the value {seen:?}");
}
