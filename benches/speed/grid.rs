//! The workloads, and the inputs that each gets in the default profile and in the full grid.

use herdless_bench_harness::Pattern::{Hot, Uniform, Zipf};
use herdless_bench_harness::ShapeName::{Kibibyte, Small, StringKey};
use herdless_bench_harness::{
    Call, Cell, Contender, KeySpace, Metric, Pattern, Regime, Workload, cores,
};
use herdless_bench_peers::{FIBRE, MOKA, MOKA_FUTURE, PAPAYA, QUICK_INSTANT, QUICK_PLAIN};

use crate::loading::LOADING;
use crate::ours::HERDLESS;
use crate::pinned_iter::PINNED_ITER;
use crate::tagged::TAGGED;

const SMALL: u64 = 1_000;
const MEDIUM: u64 = 100_000;
const LARGE: u64 = 2_000_000;
const OVERSUBSCRIPTION: usize = 4;

// `--quick` keeps the first two rivals, so the slowest comes last.
const PEERS: &[Contender] = &[FIBRE, QUICK_INSTANT, MOKA];
const ASYNC_PEERS: &[Contender] = &[FIBRE, QUICK_INSTANT, MOKA_FUTURE];
const CEILINGS: &[Contender] = &[QUICK_PLAIN, PAPAYA];

/// A workload and its inputs.
struct Row {
    workload: Workload,
    /// Whether the default profile has a `u64 → u64` cell, on one thread and on all cores.
    by_default: fn(u64, Pattern) -> bool,
    /// Whether the default profile takes the typical input through every thread count, and the
    /// other shapes.
    in_depth: bool,
}

fn all(_: u64, _: Pattern) -> bool {
    true
}

fn typical(entries: u64, pattern: Pattern) -> bool {
    entries == MEDIUM && pattern == Zipf
}

fn in_cpu_cache(entries: u64, pattern: Pattern) -> bool {
    entries < LARGE && pattern != Uniform
}

/// Cells of one size share their caches and run in this order, so reads come before writes.
#[rustfmt::skip]
fn rows() -> Vec<Row> {
    let deep = |workload, by_default| Row { workload, by_default, in_depth: true };
    let row = |workload, by_default| Row { workload, by_default, in_depth: false };
    let on = |name, call| Workload {
        name, call, metric: Metric::Throughput, regime: Regime::Resident, keys: KeySpace::Stored,
        ours: HERDLESS, rivals: PEERS, ceilings: &[],
    };
    let with_ceilings = |name, call| Workload { ceilings: CEILINGS, ..on(name, call) };
    let evicting = |name, call| Workload { regime: Regime::Evicting, keys: KeySpace::Wider, ..on(name, call) };
    // What a feature costs: one herdless cache against another.
    let feature = |name, call, ours, rivals| Workload { ours, rivals, ..on(name, call) };
    vec![
        deep(with_ceilings("get", Call::Get), all),
        deep(on("read", Call::Read), all),
        deep(on("get_or_load", Call::GetOrLoad), all),
        row(Workload { rivals: ASYNC_PEERS, ..on("get_or_load_async", Call::GetOrLoadAsync) }, all),
        deep(Workload { ceilings: &[PAPAYA], ..on("pin", Call::Pinned) }, all),
        row(Workload { ceilings: &[PAPAYA], ..on("batch", Call::Batch) }, |entries, _| entries == LARGE),
        row(Workload { regime: Regime::NoTtl, rivals: &[QUICK_PLAIN], ..on("get_no_ttl", Call::Get) }, all),
        row(on("entry", Call::Entry), typical),
        row(Workload { keys: KeySpace::Absent, ..with_ceilings("miss", Call::Get) }, typical),
        row(on("iter", Call::Iterate), |entries, _| entries == MEDIUM),
        row(feature("pinned_iter", Call::Iterate, PINNED_ITER, PEERS), |entries, _| entries == MEDIUM),
        row(feature("tagged_get", Call::Get, TAGGED, &[HERDLESS]), in_cpu_cache),
        row(feature("loading_get", Call::GetOrLoadAsync, LOADING, &[HERDLESS]), in_cpu_cache),
        row(feature("get_many", Call::Batch, LOADING, &[HERDLESS]), typical),
        #[cfg(feature = "fleet")]
        row(feature("fleet_get", Call::GetOrLoadAsync, crate::fleet::FLEET, &[LOADING]), in_cpu_cache),
        row(on("mixed5", Call::Mixed(5)), |_, pattern| pattern == Zipf),
        deep(with_ceilings("mixed25", Call::Mixed(25)), all),
        deep(on("insert", Call::Insert), all),
        row(on("compute", Call::Compute), typical),
        row(on("invalidate", Call::Invalidate), typical),
        deep(evicting("read_through", Call::GetOrLoad), all),
        row(evicting("insert_evict", Call::Insert), |_, pattern| pattern == Uniform),
        row(Workload { regime: Regime::ShortTtl, ..on("short_ttl", Call::GetOrLoad) }, |entries, pattern| {
            typical(entries, pattern) || (entries == SMALL && pattern != Uniform)
        }),
        row(Workload { metric: Metric::Latency(25), ..on("latency_mixed25", Call::Mixed(25)) }, all),
        row(Workload { metric: Metric::GrowthLatency, ..on("latency_grow", Call::Insert) }, |entries, _| entries == LARGE),
    ]
}

/// The full grid, or the default profile.
pub fn cells(full: bool) -> Vec<Cell> {
    let mut cells = Vec::new();
    for row in rows() {
        for shape in [Small, StringKey, Kibibyte] {
            for entries in [SMALL, MEDIUM, LARGE] {
                for pattern in [Hot, Zipf, Uniform] {
                    let workload = row.workload;
                    let at = |threads| Cell { workload, shape, entries, pattern, threads };
                    let wanted = |cell: &Cell| exists(cell) && (full || is_default(&row, cell));
                    cells.extend(thread_counts().map(at).filter(wanted));
                }
            }
        }
    }
    cells
}

/// Powers of two up to the core count, that count, then oversubscribed.
fn thread_counts() -> impl Iterator<Item = usize> {
    let below = (0..).map(|power| 1 << power).take_while(|&threads| threads < cores());
    below.chain([cores(), OVERSUBSCRIPTION * cores()])
}

/// Leaves out the combinations that mean nothing, are not compiled, or need over 8 GB.
fn exists(cell: &Cell) -> bool {
    let Workload { call, metric, keys, ours, .. } = cell.workload;
    let any_shape = ours.name == HERDLESS.name
        && metric == Metric::Throughput
        && matches!(call, Call::Get | Call::Read | Call::GetOrLoad | Call::Insert | Call::Mixed(_));
    let shape_fits = match cell.shape {
        Small => true,
        StringKey => any_shape,
        Kibibyte => any_shape && cell.entries < LARGE,
    };
    let input_fits = match (metric, call) {
        (Metric::Latency(_), _) => cell.threads > cores(),
        (Metric::GrowthLatency, _) => cell.pattern == Uniform && cell.entries > SMALL,
        (_, Call::Iterate) => cell.pattern == Uniform && cell.entries < LARGE,
        // One key evicts nothing.
        _ => keys != KeySpace::Wider || cell.pattern != Hot,
    };
    shape_fits && input_fits
}

fn is_default(row: &Row, cell: &Cell) -> bool {
    let in_depth = row.in_depth && typical(cell.entries, cell.pattern);
    if cell.shape != Small {
        return in_depth && cell.threads == cores();
    }
    let usual_threads = match cell.workload.metric {
        Metric::Throughput => cell.threads == 1 || cell.threads == cores(),
        Metric::GrowthLatency => cell.threads == cores(),
        Metric::Latency(_) => true,
    };
    in_depth || (usual_threads && (row.by_default)(cell.entries, cell.pattern))
}
