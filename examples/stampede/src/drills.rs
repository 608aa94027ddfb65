//! Three checks of `LoadingCache` on the real clock. The backend is a timer, so that its speed
//! and its outage are exact.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use herdless::Cache;
use tokio::time::sleep;

use crate::report::millis;
use crate::spans::QueryLog;
use crate::traffic::Schedule;

const TTL: Duration = Duration::from_secs(1);
const LOAD_TIME: Duration = Duration::from_millis(50);
const RATE: u32 = 5_000;

pub async fn run() -> Result<()> {
    let held = [hot_key().await?, outage().await?, cold_start().await?];
    ensure!(held.iter().flatten().all(|held| *held), "a check failed");
    Ok(())
}

fn check(held: bool, finding: String) -> bool {
    println!("  {}  {finding}", if held { "ok    " } else { "FAILED" });
    held
}

fn steady_traffic(length: Duration) -> Schedule {
    Schedule { rate: RATE, length, grace: Duration::from_secs(1) }
}

/// The shortest time between two neighbours of a sorted list.
fn shortest_gap(times: &[Duration]) -> Option<Duration> {
    times.windows(2).map(|pair| pair[1] - pair[0]).min()
}

async fn hot_key() -> Result<Vec<bool>> {
    const EXPIRIES: usize = 20;
    // Early refresh shortens each lifetime to about two thirds of the TTL.
    const LENGTH: Duration = Duration::from_secs(17);
    println!("Hot key: {RATE} requests a second for {LENGTH:?}, TTL {TTL:?}, load {LOAD_TIME:?}");

    let log = QueryLog::default();
    let backend = log.clone();
    // Each value is the time of its load, which tells the values apart.
    let cache = Cache::builder(1).ttl(TTL).build_loading(move |(): ()| {
        let backend = backend.clone();
        async move {
            backend.record(sleep(LOAD_TIME)).await;
            Ok::<_, Infallible>(Instant::now())
        }
    })?;
    let first = cache.get(&()).await?;
    let serve = move |_| {
        let cache = cache.clone();
        async move { cache.get(&()).await }
    };
    let run = steady_traffic(LENGTH).run(&log, serve).await?;

    let values: HashSet<_> = run.answers().flatten().collect();
    let expiries = values.iter().filter(|value| ***value != first).count();
    let starts: Vec<_> = run.queries.starts().collect();
    let gap = shortest_gap(&starts).unwrap_or_default();
    let (waited, requests) = (run.waits().count(), run.requests.len());
    // The last refresh may still be running when the traffic ends.
    let (queries, at_once) = (starts.len(), run.queries.most_at_once());
    let one_each = queries <= expiries + 1 && at_once == 1 && gap > TTL / 4;
    let (p99, gap) = (millis(run.latency(990)), millis(gap));
    Ok(vec![
        check(expiries >= EXPIRIES, format!("the value was replaced {expiries} times")),
        check(waited == 0, format!("{waited} of {requests} requests waited; p99 {p99}")),
        check(one_each, format!("{queries} queries, {at_once} at a time, at least {gap} apart")),
    ])
}

async fn outage() -> Result<Vec<bool>> {
    const KEYS: usize = 10;
    const DOWN: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(11);
    // Retries are at most 4 s apart.
    const RECOVERY: Duration = Duration::from_millis(4_500);
    const FEW_RETRIES: usize = 20;
    println!(
        "\nOutage: {RATE} requests a second over {KEYS} keys, TTL {TTL:?}, stale_if_error 60s; \
         every load fails at once for {:?}",
        DOWN.end - DOWN.start
    );

    let origin = Instant::now();
    let failures: Arc<[QueryLog; KEYS]> = Arc::default();
    let backend = failures.clone();
    let cache = Cache::builder(KEYS as u64)
        .ttl(TTL)
        .stale_if_error(Duration::from_secs(60))
        .build_loading(move |key: usize| {
            let failures = backend[key].clone();
            async move {
                if DOWN.contains(&origin.elapsed()) {
                    return failures.record(async { Err("connection refused") }).await;
                }
                sleep(LOAD_TIME).await;
                Ok(key)
            }
        })?;
    for key in 0..KEYS {
        cache.get(&key).await?;
    }
    let serve = move |n| {
        let cache = cache.clone();
        async move {
            let entry = cache.get_entry(&(n % KEYS)).await;
            entry.map(|entry| entry.is_stale().then(|| origin.elapsed()))
        }
    };
    let schedule = steady_traffic(DOWN.end + RECOVERY);
    let run = schedule.run(&QueryLog::default(), serve).await?;

    let requests = run.requests.len();
    let failed = requests - run.answers().flatten().count();
    let stale_at: Vec<_> = run.answers().flatten().flatten().collect();
    let last_stale = stale_at.iter().map(|at| **at).max().unwrap_or_default();
    let retries = failures.iter().map(|log| log.since(origin));
    let busiest = retries.max_by_key(|spans| spans.count());
    let times: Vec<_> = busiest.iter().flat_map(|spans| spans.starts()).collect();
    let seconds = times.iter().map(|at| (*at - DOWN.start).as_secs_f64());
    let seconds: Vec<_> = seconds.collect();
    Ok(vec![
        check(
            failed == 0 && !stale_at.is_empty(),
            format!("{failed} of {requests} requests failed; {} got a stale value", stale_at.len()),
        ),
        check(
            (1..=FEW_RETRIES).contains(&times.len()),
            format!(
                "at most {} failed loads per key, at {seconds:.2?} s into the outage",
                times.len()
            ),
        ),
        check(
            last_stale < DOWN.end + RECOVERY - LOAD_TIME,
            format!(
                "every key was fresh again {} after the outage",
                millis(last_stale.saturating_sub(DOWN.end))
            ),
        ),
    ])
}

async fn cold_start() -> Result<Vec<bool>> {
    const KEYS: u32 = 10_000;
    const LIMIT: usize = 32;
    const QUICK_LOAD: Duration = Duration::from_millis(5);
    let schedule = Schedule {
        rate: KEYS * 10,
        length: Duration::from_millis(100),
        grace: Duration::from_secs(8),
    };
    println!(
        "\nCold start: {KEYS} keys within {:?}, load {QUICK_LOAD:?}, max_concurrent_loads {LIMIT}",
        schedule.length
    );

    let log = QueryLog::default();
    let backend = log.clone();
    let cache = Cache::builder(KEYS.into()).max_concurrent_loads(LIMIT).build_loading(
        move |key: usize| {
            let backend = backend.clone();
            async move {
                backend.record(sleep(QUICK_LOAD)).await;
                Ok::<_, Infallible>(key)
            }
        },
    )?;
    let serve = move |key| {
        let cache = cache.clone();
        async move { cache.get(&key).await.is_ok_and(|value| value == key) }
    };
    let run = schedule.run(&log, serve).await?;

    let served = run.answers().filter(|right| **right).count();
    let (queries, at_once) = (run.queries.count(), run.queries.most_at_once());
    let slowest = millis(run.latency(1000));
    Ok(vec![
        check(at_once <= LIMIT, format!("{queries} queries, at most {at_once} at once")),
        check(
            served == KEYS as usize,
            format!("{served} requests were answered, the slowest in {slowest}"),
        ),
    ])
}
