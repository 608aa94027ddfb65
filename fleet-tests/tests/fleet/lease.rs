//! The lease lasts as long as its load, and no longer.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use herdless::LoadError;
use herdless_fleet_tests::{Lane, Proxy};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_fails_or_panics_hands_over() {
    let (server, broken) = (server(), Backend::default());
    let (holder, waiter) =
        (broken.node(&server.url()).await, Backend::default().node(&server.url()).await);
    for (key, mode) in [("fails", Mode::Fail), ("panics", Mode::Panic)] {
        let doomed = broken.stall(&holder, key).await;
        let waiting = queue_up(&waiter, key).await;
        broken.switch(mode);
        let error = doomed.await.unwrap().unwrap_err();
        assert_eq!(matches!(error, LoadError::Panicked), mode == Mode::Panic);
        assert_eq!(value_of(waiting).await, 1);
    }
}

/// Or a node that keeps failing, and is nearest to Redis, would starve the others for ever.
#[tokio::test(flavor = "multi_thread")]
async fn after_a_failure_the_longest_waiter_is_next_however_late_it_hears() {
    let (server, broken, healthy) = (server(), Backend::default(), Backend::default());
    let proxy = Proxy::to(&server).await;
    let distant = healthy.custom_node(patient(&proxy.url()).heartbeat(DEADLINE), builder()).await;
    let (holder, near) = (broken.node(&server.url()).await, broken.node(&server.url()).await);
    let doomed = broken.stall(&holder, "k").await;
    let (first, second) = (queue_up(&distant, "k").await, queue_up(&near, "k").await);
    proxy.hold(&[Lane::Subscription]);
    broken.switch(Mode::Fail);
    doomed.await.unwrap().unwrap_err();
    let asked_again = || near.fleet_stats().waits + near.fleet_stats().leases > 1;
    eventually("the near node asks again", asked_again).await;
    assert_eq!(near.fleet_stats().leases, 0);
    let retry = queue_up(&holder, "k").await;

    proxy.hold(&[]);
    for call in [first, second, retry] {
        assert_eq!(value_of(call).await, 1);
    }
    assert_eq!((broken.loads(), healthy.loads()), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_that_has_gone_loses_its_turn() {
    let (server, broken) = (server(), Backend::default());
    let quick = patient(&server.url()).timeout(Duration::from_secs(2));
    let holder = broken.custom_node(quick, builder()).await;
    let (gone, next) =
        (broken.node(&server.url()).await, Backend::default().node(&server.url()).await);
    let _doomed = broken.stall(&holder, "k").await;
    let (first, second) = (queue_up(&gone, "k").await, queue_up(&next, "k").await);
    first.abort();
    drop((first.await, gone));
    broken.switch(Mode::Fail);
    assert_eq!((value_of(second).await, next.fleet_stats().leases), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_whose_load_times_out_hands_over() {
    let (server, hung) = (server(), Backend::default());
    let cache = builder().load_timeout(Duration::from_secs(1));
    let holder = hung.custom_node(patient(&server.url()), cache).await;
    let waiter = Backend::default().node(&server.url()).await;
    let doomed = hung.stall(&holder, "k").await;
    assert_eq!(get(&waiter, "k").await, 1);
    assert!(matches!(doomed.await.unwrap(), Err(LoadError::TimedOut)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_whose_cache_is_dropped_hands_over() {
    let (server, backend) = (server(), Backend::default());
    let (holder, waiter) =
        (backend.node(&server.url()).await, Backend::default().node(&server.url()).await);
    let caller = backend.stall(&holder, "k").await;
    let waiting = queue_up(&waiter, "k").await;
    caller.abort();
    drop((caller.await, holder));
    assert_eq!(value_of(waiting).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_granted_after_its_request_timed_out_is_freed() {
    let (server, backend) = (server(), Backend::default());
    let proxy = Proxy::to(&server).await;
    let impatient = hasty(&proxy.url()).heartbeat(DEADLINE);
    let (late, other) =
        (backend.custom_node(impatient, builder()).await, backend.node(&server.url()).await);
    get(&other, "loads the script").await;
    let asked = server.calls("evalsha");
    proxy.hold(&[Lane::Requests]);
    assert_eq!(get(&late, "k").await, 1);
    proxy.hold(&[]);
    eventually("Redis grants the lease", || server.calls("evalsha") > asked).await;
    assert_eq!(get(&other, "k").await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_longer_than_the_lease_runs_once() {
    let (server, backend) = (server(), Backend::default());
    let lease = Duration::from_secs(2);
    let holder = backend.custom_node(patient(&server.url()).lease(lease), builder()).await;
    let waiter = backend.node(&server.url()).await;
    let call = backend.stall(&holder, "orders/1").await;
    let waiting = queue_up(&waiter, "orders/1").await;
    tokio::time::sleep(lease * 2).await;
    backend.switch(Mode::Answer);
    assert_eq!((value_of(call).await, value_of(waiting).await), (1, 1));
    assert_eq!(backend.loads(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_lost_its_lease_cannot_overwrite_its_successor() {
    let (server, slow, quick) = (server(), Backend::default(), Backend::default());
    let proxy = Proxy::to(&server).await;
    let brief = patient(&proxy.url()).lease(Duration::from_millis(200));
    let (holder, successor) =
        (slow.custom_node(brief, builder()).await, quick.node(&server.url()).await);
    let call = slow.stall(&holder, "k").await;
    proxy.hold(&[Lane::Requests]);
    quick.set("k", 2);
    let succeeding = quick.stall(&successor, "k").await;

    proxy.hold(&[]);
    slow.switch(Mode::Answer);
    assert_eq!((value_of(call).await, holder.get_if_present("k")), (1, None));
    quick.switch(Mode::Answer);
    assert_eq!((value_of(succeeding).await, get(&holder, "k").await), (2, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_takes_over_from_a_killed_process() {
    let (server, backend) = (server(), Backend::default());
    let waiter = backend.node(&server.url()).await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_lease-holder"));
    let mut holder =
        command.args([&server.url(), NAMESPACE, "k"]).stdout(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
    assert_eq!(said.unwrap().unwrap(), "loading");
    let waiting = queue_up(&waiter, "k").await;
    assert_eq!(backend.loads(), 0);

    holder.kill().unwrap();
    holder.wait().unwrap();
    assert_eq!(value_of(waiting).await, 1);
    assert_eq!((waiter.fleet_stats().leases, waiter.fleet_stats().fallbacks), (1, 0));
}
