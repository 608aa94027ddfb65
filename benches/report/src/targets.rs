//! The ratios that herdless aims for.

use crate::run::{CellResult, Run};

pub(crate) struct Target {
    pub(crate) path: &'static str,
    pub(crate) ratio: f64,
    workloads: &'static [&'static str],
    /// Counts only cells of this size; empty for all.
    size: &'static str,
    /// Counts only rivals whose name starts so; empty for all.
    rival: &'static str,
}

const fn target(path: &'static str, ratio: f64, workloads: &'static [&'static str]) -> Target {
    Target { path, ratio, workloads, size: "", rival: "" }
}

const WRITES: &[&str] = &["insert", "insert_evict", "mixed5", "mixed25", "read_through"];
const HITS: &[&str] = &["get", "read", "get_or_load", "get_or_load_async"];

pub(crate) const TARGETS: &[Target] = &[
    target("`get` and `read` hit", 2.0, &["get", "read"]),
    target("`get_or_load` hit, sync and async", 2.5, &["get_or_load", "get_or_load_async"]),
    target("Pinned reads", 2.5, &["pin"]),
    Target { size: "2m", ..target("Batch reads on 2M entries", 2.5, &["batch"]) },
    target("Inserts, mixed, and read-through with eviction", 1.2, WRITES),
    Target { rival: "moka", ..target("Hits against moka", 10.0, HITS) },
    target("Hits with no TTL, against plain quick_cache", 1.3, &["get_no_ttl"]),
    target("p99.9 of reads under 25% writes, oversubscribed", 2.0, &["latency_mixed25"]),
    target("`LoadingCache::get` hit, against `get_or_load_async`", 1.0 / 1.15, &["loading_get"]),
    target("`FleetCache::get` hit, against `LoadingCache::get`", 1.0 / 1.1, &["fleet_get"]),
];

impl Target {
    /// The ratio in each cell of `run` that counts toward this target.
    pub(crate) fn ratios(&self, run: &Run) -> Vec<f64> {
        let counts = |cell: &&CellResult| {
            self.workloads.contains(&cell.name.workload.as_str())
                && (self.size.is_empty() || self.size == cell.name.size)
        };
        let cells = run.cells.iter().filter(counts);
        cells
            .filter_map(|cell| cell.against(|score| score.contender.starts_with(self.rival)))
            .map(|(_, ratio)| ratio)
            .collect()
    }
}
