//! What the compiler lets callers do with handles and futures.

use std::fmt::Debug;
use std::hint::black_box;
use std::rc::Rc;

use herdless::{Cache, Entry, LoadingCache, ManualClock, WeakCache, WeakLoadingCache};
use tokio::task::yield_now;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_async_call_can_be_spawned_and_entries_cross_awaits() {
    fn is_a_handle<T: Clone + Send + Sync + Debug + Unpin + 'static>() {}
    is_a_handle::<(Cache<String, u64>, WeakCache<String, u64>, Entry<String, u64>, ManualClock)>();
    is_a_handle::<(LoadingCache<String, u64, Rc<()>>, WeakLoadingCache<String, u64, ()>)>();

    let loader = |key: String| async move { key.parse::<u64>() };
    let cache = Cache::builder(100).build_loading(loader).unwrap();
    let calls = tokio::spawn(async move {
        let (text, owned) = ("1".to_owned(), ["7", "8"].map(String::from));
        let entry = cache.get_or_load_entry_async("2", || loader("2".into())).await.unwrap();
        [
            cache.get_or_load_async(text.as_str(), || async { text.parse() }).await.unwrap(),
            *entry,
            cache.get_or_insert_with_async("3", async || 3).await,
            cache.get("4").await.unwrap(),
            *cache.get_entry("5").await.unwrap(),
            cache.refresh("6").await.unwrap(),
            cache.get_many(&owned).await.remove(0).unwrap(),
            cache.get_many(owned.iter().map(|key| key.as_str())).await.remove(1).unwrap(),
        ]
    });
    assert_eq!(calls.await.unwrap(), [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[tokio::test]
async fn a_loader_may_borrow_and_hold_an_rc() {
    let cache = Cache::<Key, u64>::builder(10).build().unwrap();
    let (shared, mut calls) = (Rc::new(5), 0);
    let loader = async || {
        let held = Rc::clone(&shared);
        calls += 1;
        yield_now().await;
        Ok::<_, ()>(*held)
    };
    assert_eq!((cache.get_or_load_async(&7, loader).await, calls), (Ok(5), 1));
}

const LARGE: usize = 16_384;

async fn large<T>(output: T) -> T {
    let buffer = [0u8; LARGE];
    yield_now().await;
    black_box(&buffer);
    output
}

#[test]
fn a_loader_and_its_future_are_stored_once() {
    let cache = Cache::<Key, u64>::builder(10).build().unwrap();
    let captured = [0u8; LARGE];
    let sizes = [
        size_of_val(&cache.get_or_load_async(&7, || large(Ok::<_, ()>(1)))),
        size_of_val(&cache.get_or_load_entry_async(&7, || large(Ok::<_, ()>(1)))),
        size_of_val(&cache.get_or_insert_with_async(&7, || large(1))),
        size_of_val(&cache.get_or_insert_with_async(&7, move || {
            std::future::ready(black_box(captured).len() as u64)
        })),
    ];
    assert!(sizes.iter().all(|&size| size < LARGE + 1_024), "{sizes:?}");
}
