//! A `LoadingCache` runs its loads on tasks of their own.

use herdless::LoadError;
use tokio::runtime::Builder as Runtime;

use crate::harness::*;

#[test]
fn a_load_outlives_a_stream_of_callers_that_give_up() {
    without_hanging(|| {
        let cache = Subject::new(Kind::Loading);
        let gate = cache.backend.gate();
        (0..50).for_each(|_| assert!(poll_once(&mut Box::pin(cache.client.load(7))).is_pending()));
        gate.open();
        cache.settle();
        assert_eq!((cache.get(&7), cache.backend.loads()), (Some(1), 1));
    });
}

#[test]
fn across_twenty_expiries_no_request_waits_and_each_costs_one_load() {
    without_hanging(|| {
        fastrand::seed(5);
        let cache = Subject::with(Kind::Loading, |builder| builder.ttl(secs(1)));
        cache.backend.will_take(millis(50));
        assert_eq!(cache.load_and_settle(7), Ok(1));
        cache.backend.will_take(secs(0));
        // 5,000 requests a second, each of which must be ready at its first poll.
        let request = || {
            cache.clock.advance(millis(1) / 5);
            assert!(poll_once(&mut Box::pin(cache.client.load(7))).is_ready());
        };
        for expiry in 1..=20 {
            let gate = cache.backend.gate();
            cache.clock.advance(millis(400));
            while cache.runtime().metrics().num_alive_tasks() == 0 {
                request();
            }
            gate.wait_for_arrival();
            (0..250).for_each(|_| request());
            gate.open();
            cache.settle();
            assert_eq!(cache.backend.loads(), 1 + expiry);
        }
        assert_eq!((cache.stats().misses, cache.stats().early_refreshes), (1, 20));
    });
}

#[test]
fn refresh_reloads_a_fresh_value_once_for_all_who_ask_while_others_keep_reading() {
    without_hanging(|| {
        let cache = Subject::new(Kind::Loading);
        cache.insert(7, 5);
        let gate = cache.backend.gate();
        let mut refreshes = [(); 5].map(|()| Box::pin(cache.loading().refresh(&7)));
        refreshes.iter_mut().for_each(|refresh| assert!(poll_once(refresh).is_pending()));
        assert_eq!(cache.load(7), Ok(5));
        gate.open();
        refreshes.into_iter().for_each(|refresh| assert_eq!(block_on(refresh), Ok(1)));
        assert_eq!((cache.get(&7), cache.backend.loads()), (Some(1), 1));
    });
}

#[test]
fn refresh_reports_a_failure_keeps_the_value_and_ignores_back_off() {
    without_hanging(|| {
        let cache =
            Subject::with(Kind::Loading, |builder| builder.stale_if_error(TTL).error_ttl(TTL));
        let refresh = |key| block_on(cache.loading().refresh(&key));
        cache.insert(7, 5);
        cache.backend.will(Behaviour::Fail);
        assert_eq!((refresh(7), refresh(8), cache.get(&7)), (Err(down()), Err(down()), Some(5)));
        cache.backend.will_answer(2);
        assert_eq!((refresh(7), refresh(8)), (Ok(2), Ok(2)));
    });
}

#[test]
fn runtime_shutdown_strands_no_waiter() {
    without_hanging(|| {
        let mut cache = Subject::with(Kind::Loading, |builder| builder.max_concurrent_loads(1));
        cache.insert(9, 5);
        let (client, gate) = (cache.client.clone(), cache.backend.gate());
        let mut waiters = [7, 7, 8].map(|key| Box::pin(client.load(key)));
        waiters.iter_mut().for_each(|waiter| assert!(poll_once(waiter).is_pending()));
        gate.wait_for_arrival();
        cache.shut_runtime_down();
        let [first, second, queued] = waiters.map(block_on);
        assert_eq!((first, second), (Err(LoadError::Shutdown), Err(LoadError::Shutdown)));
        // The last worker may still have run it.
        assert!(matches!(queued, Ok(1) | Err(LoadError::Shutdown)), "{queued:?}");
        assert_eq!((cache.load(7), cache.load(9)), (Err(LoadError::Shutdown), Ok(5)));
    });
}

#[test]
fn after_its_runtime_has_gone_a_cache_loads_on_its_callers() {
    without_hanging(|| {
        let mut cache = Subject::with(Kind::Loading, |builder| builder.error_ttl(TTL));
        cache.shut_runtime_down();
        assert_eq!(cache.load(0), Err(LoadError::Shutdown));
        for key in 0..3 {
            let runtime = Runtime::new_current_thread().build().unwrap();
            assert_eq!(runtime.block_on(cache.client.load(key)), Ok(1));
        }
    });
}

#[test]
fn a_weak_loading_handle_loads() {
    let cache = Subject::new(Kind::Loading);
    let weak = cache.loading().downgrade();
    assert_eq!(block_on(weak.clone().upgrade().unwrap().get(&7)), Ok(1));
    drop(cache);
    assert!(weak.upgrade().is_none());
}
