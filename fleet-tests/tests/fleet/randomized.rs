//! Nodes read and write at random while traffic is delayed and cut, and Redis loses keys.
//!
//! Rows only count up and nothing expires, so a stale value would stay for good. A seed fixes the
//! operations but not their timing; `HERDLESS_SEED` and `HERDLESS_ROUNDS` explore further.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use herdless_fleet_tests::{Proxy, Server};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::support::*;

const KEYS: [&str; 4] = ["a/0", "a/1", "b/0", "b/1"];

#[derive(Default)]
struct Row {
    value: AtomicU64,
    /// Held over a change and its announcement, or an `insert` could announce an old value.
    changing: Mutex<()>,
}

struct Member {
    node: Node,
    rows: Arc<[Row; KEYS.len()]>,
    /// The latest value of each row that this node has announced with success.
    announced: [AtomicU64; KEYS.len()],
}

impl Member {
    async fn join(url: &str, rows: &Arc<[Row; KEYS.len()]>) -> Arc<Self> {
        let fleet =
            hasty(url).lease(Duration::from_millis(150)).timeout(Duration::from_millis(100));
        let source = Arc::clone(rows);
        let loader = move |key: String| {
            let value = source[KEYS.iter().position(|&k| k == key).unwrap()].value.load(SeqCst);
            async move {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..8))).await;
                if fastrand::u8(..10) == 0 { Err("a passing failure") } else { Ok(value) }
            }
        };
        let node = builder().build_fleet(fleet.connect_lazy().unwrap(), loader).unwrap();
        Arc::new(Self { node, rows: Arc::clone(rows), announced: Default::default() })
    }

    async fn act(self: Arc<Self>, mut rng: Rng) {
        tokio::time::sleep(Duration::from_millis(rng.u64(..15))).await;
        let index = rng.usize(..KEYS.len());
        let (key, row, announced) = (KEYS[index], &self.rows[index], &self.announced[index]);
        if rng.u8(..4) == 0 {
            let _changing = row.changing.lock().await;
            let value = row.value.fetch_add(1, SeqCst) + 1;
            let mut write = rng.choice(Write::ALL).unwrap();
            while write.announce(&self.node, key, value).await.is_err() {
                write = Write::Invalidate;
            }
            announced.fetch_max(value, SeqCst);
        }
        let floor = announced.load(SeqCst);
        let read =
            if rng.u8(..8) == 0 { self.node.refresh(key).await } else { self.node.get(key).await };
        assert!(
            read.as_ref().ok().is_none_or(|&value| value >= floor),
            "{key}: {read:?} after {floor}"
        );
    }

    async fn catch_up(&self) {
        for (key, row) in KEYS.into_iter().zip(&*self.rows) {
            let latest = row.value.load(SeqCst);
            let current = async || self.node.get(key).await.ok() == Some(latest);
            eventually_async(&format!("{key} is {latest}"), current).await;
        }
    }
}

async fn explore(urls: Vec<String>, servers: &[Server], disconnect: impl Fn(&mut Rng)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rng = Rng::with_seed(setting("HERDLESS_SEED", 1));
    let rows = Arc::default();
    let mut members = Vec::new();
    for url in urls {
        members.push(Member::join(&url, &rows).await);
    }
    eventually("all connect", || members.iter().all(|member| member.node.is_connected())).await;
    for _ in 0..setting("HERDLESS_ROUNDS", 60) {
        let mut actions = JoinSet::new();
        for member in members.iter().cycle().take(24) {
            actions.spawn(Arc::clone(member).act(rng.fork()));
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(..15))).await;
        for server in servers {
            // As eviction would.
            if let Some(key) = server.run::<Option<Vec<u8>>>("RANDOMKEY").filter(|_| rng.bool()) {
                server.run_with::<()>("DEL", key);
            }
        }
        if rng.u8(..5) == 0 {
            disconnect(&mut rng);
        }
        in_time(actions.join_all()).await;
        for member in &members {
            member.catch_up().await;
        }
    }
    let total = |count: fn(herdless::FleetStats) -> u64| -> u64 {
        members.iter().map(|member| count(member.node.fleet_stats())).sum()
    };
    let reached = [total(|s| s.adopted), total(|s| s.waits), total(|s| s.fenced)];
    assert!(!reached.contains(&0), "the run missed a path: {reached:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_stale_value_survives_on_a_single_server() {
    let server = server();
    let mut proxies = Vec::new();
    for longest in [0, 1, 3, 6] {
        let proxy = Proxy::to(&server).await;
        proxy.delay(Duration::from_millis(longest));
        proxies.push(proxy);
    }
    let urls = proxies.iter().map(Proxy::url).collect();
    explore(urls, std::slice::from_ref(&server), |rng| rng.choice(&proxies).unwrap().cut()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_stale_value_survives_on_a_cluster() {
    let shards = crate::cluster::cluster().nodes;
    let disconnect = |rng: &mut Rng| {
        let kind = rng.choice(["normal", "pubsub"]);
        rng.choice(&shards).unwrap().run_with::<()>("CLIENT KILL TYPE", kind);
    };
    explore(shards.iter().map(Server::url).collect(), &shards, disconnect).await;
}
