//! `FleetCache`'s local hits, in front of a real server.

use std::convert::Infallible;
use std::sync::Mutex;

use herdless::{Fleet, FleetCache};
use herdless_bench_harness::{Adapter, Contender, Setup, Small, Subject, subject};
use herdless_fleet_tests::Server;

use crate::loading::RUNTIME;
use crate::ours::builder;

pub const FLEET: Contender = Contender { name: "herdless_fleet", build };

struct InFleet {
    cache: FleetCache<u64, u64, Infallible>,
    /// Filling by `insert` would take two round trips a key, so `settle` loads them in batches.
    unloaded: Mutex<Vec<u64>>,
    server: Server,
}

fn build(setup: &Setup) -> Box<dyn Subject> {
    let _context = RUNTIME.enter();
    let server = Server::start(&[]).unwrap_or_else(|error| panic!("{error}"));
    let fleet = RUNTIME.block_on(Fleet::connect(&server.url(), "bench")).expect("it connects");
    // The mark of a stored value.
    let loader = |_| async { Ok(1) };
    let cache = builder::<Small>(setup).build_fleet(fleet, loader).expect("valid settings");
    subject(InFleet { cache, unloaded: Mutex::default(), server })
}

impl Adapter<Small> for InFleet {
    fn insert(&self, key: u64, _value: u64) {
        self.unloaded.lock().expect("no holder panics").push(key);
    }

    fn get(&self, key: &u64) -> u64 {
        self.cache.get_if_present(key).unwrap_or(0)
    }

    #[inline(always)]
    async fn get_or_load_async(&self, key: &u64) -> u64 {
        self.cache.get(key).await.unwrap_or(0)
    }

    /// It runs after each turn too, and fails the run if a hit has called Redis.
    fn settle(&self) {
        assert_eq!(self.server.calls("evalsha"), 0, "a hit called Redis");
        let keys = std::mem::take(&mut *self.unloaded.lock().expect("no holder panics"));
        for batch in keys.chunks(256) {
            RUNTIME.block_on(self.cache.get_many(batch));
        }
        self.server.run::<()>("CONFIG RESETSTAT");
    }
}
