//! The time of single calls, one read of the clock included.

use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use herdless_bench_report::{Measure, PERCENTILES, Percentiles};

use crate::requests::Requests;
use crate::subject::{Call, Subject};
use crate::threads::together;

/// Histograms of nanoseconds, aligned so that two threads' counts share no cache line.
#[repr(align(128))]
pub(crate) struct Latencies {
    reads: Histogram<u64>,
    writes: Histogram<u64>,
}

impl Latencies {
    pub(crate) fn new() -> Self {
        // Sized for a minute up front, so that recording never allocates.
        let histogram = Histogram::new_with_max(60_000_000_000, 2).expect("valid bounds");
        Self { reads: histogram.clone(), writes: histogram }
    }

    /// Times reads and `write_percent` writes, back to back, for `time`.
    pub(crate) fn time_mix(
        &mut self,
        subject: &dyn Subject,
        requests: &Requests,
        threads: usize,
        write_percent: u8,
        time: Duration,
    ) {
        self.collect(requests, threads, |own, share| {
            let deadline = Instant::now() + time;
            for position in (share.start..requests.all().end).chain(requests.all().cycle()) {
                let is_write = requests.rolls[position] < write_percent;
                if own.time_one(subject, requests, position, is_write) >= deadline {
                    break;
                }
            }
        });
    }

    /// Times one insert of each request.
    pub(crate) fn time_fill(&mut self, subject: &dyn Subject, requests: &Requests, threads: usize) {
        self.collect(requests, threads, |own, share| {
            for position in share {
                own.time_one(subject, requests, position, true);
            }
        });
    }

    /// Runs `work` on each thread, with histograms and an equal share of the requests of its own.
    fn collect(
        &mut self,
        requests: &Requests,
        threads: usize,
        work: impl Fn(&mut Self, Range<usize>) + Sync,
    ) {
        let boundary = |thread: usize| requests.all().len() * thread / threads;
        let state = |thread| (Self::new(), boundary(thread)..boundary(thread + 1));
        let mut states: Vec<_> = (0..threads).map(state).collect();
        together(&mut states, |(own, share)| work(own, share.clone()));
        for (own, _) in states {
            self.reads += own.reads;
            self.writes += own.writes;
        }
    }

    /// Returns when the call ended.
    fn time_one(
        &mut self,
        subject: &dyn Subject,
        requests: &Requests,
        position: usize,
        is_write: bool,
    ) -> Instant {
        let (call, histogram) =
            if is_write { (Call::Insert, &mut self.writes) } else { (Call::Get, &mut self.reads) };
        let start = Instant::now();
        subject.run(call, requests, position..position + 1);
        let end = Instant::now();
        histogram.saturating_record((end - start).as_nanos() as u64);
        end
    }

    pub(crate) fn finish(&self) -> Measure {
        Measure::Latency {
            reads: (!self.reads.is_empty()).then(|| percentiles(&self.reads)),
            writes: percentiles(&self.writes),
        }
    }
}

fn percentiles(histogram: &Histogram<u64>) -> Percentiles {
    Percentiles(PERCENTILES.map(|(_, percent)| histogram.value_at_percentile(percent)))
}
