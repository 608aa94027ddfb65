//! One instance of a service.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use herdless::{Cache, Fleet, Stats};
use tokio::runtime::Builder;

use crate::messages::{Order, Report, Traffic};

pub const TTL: Duration = Duration::from_secs(1);
pub const QUERY_TIME: Duration = Duration::from_millis(50);
pub const READ_PERIOD: Duration = Duration::from_millis(2);

/// Follows orders until the first process closes the pipe.
pub fn serve(url: &str) -> Result<()> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let fleet = runtime.block_on(Fleet::connect(url, "rows"))?;
    let _context = runtime.enter();
    let rows = Cache::builder(10_000)
        .on_removal(|_, _, _| Report::Dropped { at: SystemTime::now() }.send())
        .build_fleet(fleet, |key: u64| async move { Ok::<_, Infallible>(key) })?;
    Report::Ready.send();

    for order in serde_json::Deserializer::from_reader(std::io::stdin()).into_iter() {
        let report = match order? {
            Order::Read(duration) => runtime.block_on(read_hot_key(url, duration))?,
            Order::Fill(count) => {
                runtime.block_on(rows.get_many(&Vec::from_iter(0..count)));
                Report::Ready
            }
            Order::Invalidate(key) => {
                let called_at = SystemTime::now();
                runtime.block_on(rows.invalidate(&key))?;
                Report::Invalidated { called_at }
            }
        };
        report.send();
    }
    Ok(())
}

/// Reads through both kinds of cache, side by side.
async fn read_hot_key(url: &str, duration: Duration) -> Result<Report> {
    let (own, shared) = (Arc::<Database>::default(), Arc::<Database>::default());
    let loader = |database: &Arc<Database>| {
        let database = Arc::clone(database);
        move |_: String| Arc::clone(&database).query()
    };
    let alone = Cache::builder(100).ttl(TTL).build_loading(loader(&own))?;
    let fleet = Fleet::connect(url, "order-counts").await?;
    let together = Cache::builder(100).ttl(TTL).build_fleet(fleet, loader(&shared))?;

    let (started, mut ticks) = (Instant::now(), tokio::time::interval(READ_PERIOD));
    while started.elapsed() < duration {
        ticks.tick().await;
        own.served.store(alone.get("orders").await?, Relaxed);
        shared.served.store(together.get("orders").await?, Relaxed);
    }
    Ok(Report::Read {
        loading_cache: own.traffic(alone.stats()),
        fleet_cache: shared.traffic(together.stats()),
    })
}

/// Stands in for a slow `COUNT(*)`. No two queries give the same value.
#[derive(Default)]
struct Database {
    /// The value that this node served last; 0 while it is cold.
    served: AtomicU64,
    replaced: Mutex<Vec<u64>>,
}

impl Database {
    async fn query(self: Arc<Self>) -> Result<u64, Infallible> {
        let served = Some(self.served.load(Relaxed)).filter(|&value| value != 0);
        self.replaced.lock().expect("no holder panics").extend(served);
        tokio::time::sleep(QUERY_TIME).await;
        Ok(RandomState::new().hash_one(()))
    }

    /// Leaves out the first request, which warms the cache.
    fn traffic(&self, stats: Stats) -> Traffic {
        let replaced = self.replaced.lock().expect("no holder panics").clone();
        Traffic { requests: stats.hits + stats.misses - 1, waits: stats.misses - 1, replaced }
    }
}
