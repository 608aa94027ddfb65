//! The command line, shared by both benchmarks because `cargo bench` hands it to both.

use std::path::{Path, PathBuf};

use clap::{Parser, value_parser};
use regex::Regex;

/// Benchmarks herdless beside its peers.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Options {
    /// Run the cells whose name, such as get/u64/100k/zipf/2t, matches any of these regexes
    filters: Vec<Regex>,
    /// Choose from the full grid instead of the default profile
    #[arg(long)]
    pub full: bool,
    /// Print the names of the chosen cells and stop
    #[arg(long)]
    pub list: bool,
    /// For tuning: two rounds, against the first two rivals only
    #[arg(long, conflicts_with = "rounds")]
    pub(crate) quick: bool,
    /// For profiling: one round, with no other cache
    #[arg(long, conflicts_with = "rounds")]
    pub alone: bool,
    /// How many turns each contender of a cell gets
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Milliseconds measured in each turn
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u64).range(10..=600_000))]
    pub(crate) millis: u64,
    /// The folder for results, from the repository's root
    #[arg(long, default_value = "target/bench-report")]
    out: PathBuf,
    /// Measure nothing: write the report again from the run saved in that folder
    #[arg(long)]
    pub report_only: bool,
    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    /// Reads the command line. An unoptimised build, as under `cargo test --all-targets`, exits.
    pub fn from_command_line() -> Self {
        if cfg!(debug_assertions) {
            eprintln!("This is an unoptimised build; run the benchmarks with `cargo bench`.");
            std::process::exit(0);
        }
        Self::parse()
    }

    /// Whether the filters choose the cell called `name`.
    pub fn chooses(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| filter.is_match(name))
    }

    /// The folder for results.
    pub fn folder(&self) -> PathBuf {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
        root.expect("this crate is in benches/harness").join(&self.out)
    }

    pub(crate) fn rounds(&self) -> u32 {
        match (self.alone, self.quick) {
            (true, _) => 1,
            (_, true) => 2,
            _ => self.rounds,
        }
    }
}
