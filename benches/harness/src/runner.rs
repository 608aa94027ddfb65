//! Runs cells in an order that fills each cache once, with the contenders taking turns.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use criterion::{BenchmarkId, Criterion};
use herdless_bench_report::{CellResult, Measure, Role, Run, Score};

use crate::cell::{Cell, Metric, Regime};
use crate::contender::Contender;
use crate::latency::Latencies;
use crate::options::Options;
use crate::requests::{KeySpace, Pattern, Requests};
use crate::subject::{BATCH, Call};
use crate::threads::cores;
use crate::throughput::{self, Filled, Sampler};

/// Reads of each key after filling, so that use counters have saturated as in a warm cache.
const SETTLING_READS: usize = 3;

/// Runs the cells that `options` choose, prints their ratios and writes the report.
pub fn run(mut cells: Vec<Cell>, options: &Options) -> Result<()> {
    let folder = options.folder();
    if options.report_only {
        return Run::load(&folder)?.write_report(&folder);
    }
    cells.retain(|cell| options.chooses(&cell.name().to_string()));
    if options.list {
        cells.iter().for_each(|cell| println!("{}", cell.name()));
        return Ok(());
    }
    if cells.is_empty() {
        eprintln!("No speed cell matches. See --list, and --full for the whole grid.");
        return Ok(());
    }
    let run = measure(&cells, options)?;
    println!("{}", run.summary());
    run.save(&folder)?;
    run.write_report(&folder)
}

fn measure(cells: &[Cell], options: &Options) -> Result<Run> {
    let start = Instant::now();
    let mut criterion = throughput::criterion();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, cell) in cells.iter().enumerate() {
        let shared_state = (cell.shape, cell.entries, cell.workload.regime);
        groups.entry(shared_state).or_default().push((index, cell));
    }
    let mut results = BTreeMap::new();
    for group in groups.into_values() {
        let mut fixture = Fixture::default();
        for (index, cell) in group {
            let name = cell.name();
            println!("[{}/{}] {name}", results.len() + 1, cells.len());
            let scores = fixture.scores(cell, options, &mut criterion);
            let scores = scores.with_context(|| format!("in {name}"))?;
            results.insert(index, CellResult { name, scores });
        }
    }
    Ok(Run {
        arguments: std::env::args().skip(1).filter(|argument| argument != "--bench").collect(),
        cores: cores(),
        seconds: start.elapsed().as_secs(),
        cells: results.into_values().collect(),
    })
}

/// The caches and streams that cells of one shape, size and regime share, made on first use.
#[derive(Default)]
struct Fixture {
    caches: BTreeMap<&'static str, Filled>,
    streams: BTreeMap<(KeySpace, Pattern), Requests>,
}

impl Fixture {
    fn scores(
        &mut self,
        cell: &Cell,
        options: &Options,
        criterion: &mut Criterion,
    ) -> Result<Vec<Score>> {
        let (contenders, roles): (Vec<_>, Vec<_>) = entrants(cell, options).unzip();
        let measures = match cell.workload.metric {
            Metric::Throughput => self.throughput(cell, &contenders, options, criterion)?,
            Metric::Latency(percent) => self.latency(cell, &contenders, options, percent),
            Metric::GrowthLatency => growth_latency(cell, &contenders),
        };
        let scores = contenders.iter().zip(roles).zip(measures);
        Ok(scores
            .map(|((contender, role), measure)| Score {
                contender: contender.name.to_owned(),
                role,
                measure,
            })
            .collect())
    }

    fn prepare(&mut self, cell: &Cell, contenders: &[Contender]) -> (Vec<&Filled>, &Requests) {
        self.fill_missing(cell, contenders);
        let caches = contenders.iter().map(|contender| &self.caches[contender.name]);
        let space = cell.workload.keys;
        let stream = self.streams.entry((space, cell.pattern));
        let generate = || Requests::stream(cell.shape, cell.entries, space, cell.pattern);
        (caches.collect(), stream.or_insert_with(generate))
    }

    /// Fills on a thread per cache, since the largest take seconds each.
    fn fill_missing(&mut self, cell: &Cell, contenders: &[Contender]) {
        let is_missing = |contender: &&Contender| !self.caches.contains_key(contender.name);
        let missing: Vec<_> = contenders.iter().filter(is_missing).collect();
        thread::scope(|scope| {
            let start = |&contender: &Contender| {
                scope.spawn(move || (contender.name, filled(&contender, cell)))
            };
            let fills: Vec<_> = missing.into_iter().map(start).collect();
            self.caches.extend(fills.into_iter().map(|fill| fill.join().expect("a fill panicked")));
        });
    }

    fn throughput(
        &mut self,
        cell: &Cell,
        contenders: &[Contender],
        options: &Options,
        criterion: &mut Criterion,
    ) -> Result<Vec<Measure>> {
        let (caches, requests) = self.prepare(cell, contenders);
        let mut samplers: Vec<_> =
            caches.into_iter().map(|cache| Sampler::new(cell, cache, requests)).collect();
        for round in 1..=options.rounds() {
            for (sampler, contender) in samplers.iter_mut().zip(contenders) {
                let id = BenchmarkId::new(contender.name, round);
                sampler.take_turn(criterion, id, turn_time(cell, options));
            }
        }
        let samplers = samplers.into_iter().zip(contenders);
        samplers.map(|(sampler, contender)| sampler.finish().context(contender.name)).collect()
    }

    fn latency(
        &mut self,
        cell: &Cell,
        contenders: &[Contender],
        options: &Options,
        write_percent: u8,
    ) -> Vec<Measure> {
        let (caches, requests) = self.prepare(cell, contenders);
        let time = turn_time(cell, options);
        let mut all: Vec<_> = caches.iter().map(|_| Latencies::new()).collect();
        for _ in 0..options.rounds() {
            for (latencies, cache) in all.iter_mut().zip(&caches) {
                let subject = &*cache.subject;
                Latencies::new().time_mix(subject, requests, cell.threads, write_percent, time / 8);
                latencies.time_mix(subject, requests, cell.threads, write_percent, time);
                subject.settle();
            }
        }
        all.iter().map(Latencies::finish).collect()
    }
}

fn growth_latency(cell: &Cell, contenders: &[Contender]) -> Vec<Measure> {
    let keys = Requests::fill(cell.shape, cell.entries);
    let measure = |contender: &Contender| {
        // A rehearsal, so that each finds the heap as it left it, not as another contender did.
        (contender.build)(&cell.setup()).run(Call::Insert, &keys, keys.all());
        let mut latencies = Latencies::new();
        latencies.time_fill(&*(contender.build)(&cell.setup()), &keys, cell.threads);
        latencies.finish()
    };
    contenders.iter().map(measure).collect()
}

fn filled(contender: &Contender, cell: &Cell) -> Filled {
    let subject = (contender.build)(&cell.setup());
    let keys = Requests::fill(cell.shape, cell.entries);
    subject.run(Call::Insert, &keys, keys.all());
    subject.settle();
    if cell.workload.regime.keeps_every_entry() {
        // A batch at a time, so that the repeats find it in the CPU's cache.
        for first in keys.all().step_by(BATCH) {
            for _ in 0..SETTLING_READS {
                subject.run(Call::Get, &keys, first..keys.all().end.min(first + BATCH));
            }
        }
        subject.settle();
    }
    Filled { subject, served: 0.into() }
}

fn entrants(cell: &Cell, options: &Options) -> impl Iterator<Item = (Contender, Role)> {
    let workload = cell.workload;
    let rivals = workload.rivals.iter().map(|&rival| (rival, Role::Rival));
    let ceilings = workload.ceilings.iter().map(|&ceiling| (ceiling, Role::Ceiling));
    let others = match (options.alone, options.quick) {
        (true, _) => 0,
        // The peer with the least throughput may still have the best tail.
        (_, true) if workload.metric == Metric::Throughput => workload.rivals.len().min(2),
        _ => usize::MAX,
    };
    std::iter::once((workload.ours, Role::Ours)).chain(rivals.chain(ceilings).take(others))
}

/// A turn is longer where it must span many time slices or lifetimes.
fn turn_time(cell: &Cell, options: &Options) -> Duration {
    let is_long = cell.threads > cores() || cell.workload.regime == Regime::ShortTtl;
    Duration::from_millis(options.millis) * if is_long { 5 } else { 1 }
}
