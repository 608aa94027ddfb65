//! Starts a Redis server and eight processes, and shows what a `FleetCache` saves them.
//!
//! `cargo run --release --example fleet`

mod messages;
mod node;
mod processes;

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use clap::{Parser, value_parser};
use herdless_fleet_tests::Server;

use crate::messages::{Order, Report, Traffic};
use crate::processes::Processes;

/// Starts a Redis server and several processes that read one hot key, first each with a cache of
/// its own and then as a fleet. Then times how long an invalidation takes to reach them all.
#[derive(Parser)]
struct Options {
    /// Processes in the fleet.
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(2..=64))]
    nodes: u16,
    /// How long the hot key is read.
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u64).range(2..=600))]
    seconds: u64,
    /// Invalidations to time.
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u64).range(1..=10_000))]
    invalidations: u64,
    /// Runs as one node of the fleet at this URL.
    #[arg(long, hide = true)]
    join: Option<String>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(url) = &options.join {
        return node::serve(url);
    }
    let server = Server::start(&[])?;
    let mut fleet = Processes::start(options.nodes, &server.url())?;
    compare_caches(&mut fleet, &options)?;
    time_invalidations(&mut fleet, options.invalidations)
}

fn compare_caches(fleet: &mut Processes, options: &Options) -> Result<()> {
    println!(
        "{} processes each read one key {} times a second for {} s; TTL {:?}, query {:?}.\n",
        options.nodes,
        Duration::from_secs(1).div_duration_f64(node::READ_PERIOD),
        options.seconds,
        node::TTL,
        node::QUERY_TIME,
    );
    let (mut alone, mut together) = (Vec::new(), Vec::new());
    for report in fleet.ask_all(Order::Read(Duration::from_secs(options.seconds)))? {
        let Report::Read { loading_cache, fleet_cache } = report else { bail!("got {report:?}") };
        alone.push(loading_cache);
        together.push(fleet_cache);
    }
    // Each query names the value that it replaces, so two for one expiry would name the same.
    let replaced: HashSet<_> = together.iter().flat_map(|traffic| &traffic.replaced).collect();
    let expiries = replaced.len();
    println!("Once warm, the fleet's value neared its expiry {expiries} times.\n");
    println!(
        "{:<14}{:>10}{:>9}{:>12}{:>18}",
        "", "requests", "queries", "per expiry", "waiting requests"
    );
    for (name, nodes) in [("LoadingCache", &alone), ("FleetCache", &together)] {
        let total = |count: fn(&Traffic) -> u64| nodes.iter().map(count).sum::<u64>();
        let queries = total(|traffic| traffic.replaced.len() as u64);
        let (requests, waits) = (total(|traffic| traffic.requests), total(|traffic| traffic.waits));
        let per_expiry = queries as f64 / expiries as f64;
        println!("{name:<14}{requests:>10}{queries:>9}{per_expiry:>12.2}{waits:>18}");
    }
    Ok(())
}

fn time_invalidations(fleet: &mut Processes, count: u64) -> Result<()> {
    fleet.ask_all(Order::Fill(count))?;
    let mut times = Vec::new();
    for key in 0..count {
        fleet.tell(key as usize, Order::Invalidate(key))?;
        let (mut called, mut last_drop) = (SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH);
        let reports = fleet.hear_all()?.into_iter().chain([fleet.hear(key as usize)?]);
        for report in reports {
            match report {
                Report::Invalidated { called_at } => called = called_at,
                Report::Dropped { at } => last_drop = last_drop.max(at),
                report => bail!("got {report:?}"),
            }
        }
        times.push(last_drop.duration_since(called)?);
    }
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    println!(
        "\nFrom calling `invalidate` until every process has dropped the key ({count} times):"
    );
    println!("p50 {:.2?}   p99 {:.2?}   max {:.2?}", at(50), at(99), at(100));
    Ok(())
}
