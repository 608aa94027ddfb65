//! Runs a log through each cache: look the key up, and load it on a miss.

use std::num::NonZeroUsize;
use std::time::Duration;

use herdless::{Cache, ManualClock};
use lru::LruCache;

use crate::log::{KeyId, Log};

const REQUESTS_PER_PROGRESS_STEP: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub enum Contender {
    Herdless,
    Lru,
    QuickCache,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub hit_percent: f64,
    pub load_time: Duration,
}

/// Serves one request with the given load time, and says whether it hit.
type Serve = Box<dyn FnMut(KeyId, Duration) -> bool>;

impl Contender {
    /// In declaration order, so that `contender as usize` indexes anything mapped from it.
    pub const ALL: [Self; 3] = [Self::Herdless, Self::Lru, Self::QuickCache];

    pub fn name(self) -> &'static str {
        match self {
            Self::Herdless => "herdless",
            Self::Lru => "LRU",
            Self::QuickCache => "quick_cache",
        }
    }

    /// Replays `log` on an empty cache, telling `progress` of each batch of requests served.
    pub fn replay(
        self,
        capacity: NonZeroUsize,
        log: &Log,
        load_times: &[Duration],
        progress: impl Fn(u64),
    ) -> Outcome {
        // The peers may allocate their capacity, and this much already holds every key.
        let ample = NonZeroUsize::MIN.saturating_add(log.keys * 8);
        let mut serve = self.start(capacity.min(ample));
        let mut hits = 0u64;
        let mut load_time = Duration::ZERO;
        let batches = log.requests.chunks(REQUESTS_PER_PROGRESS_STEP);
        for (requests, times) in batches.zip(load_times.chunks(REQUESTS_PER_PROGRESS_STEP)) {
            for (request, &time) in requests.iter().zip(times) {
                if serve(request.key, time) {
                    hits += 1;
                } else {
                    load_time += time;
                }
            }
            progress(requests.len() as u64);
        }
        Outcome { hit_percent: 100.0 * hits as f64 / log.requests.len() as f64, load_time }
    }

    fn start(self, capacity: NonZeroUsize) -> Serve {
        match self {
            Self::Herdless => {
                // The cache times loads on its own clock, so advancing that stands in for working.
                let clock = ManualClock::new();
                let cache = Cache::<KeyId, ()>::builder(capacity.get() as u64)
                    .clock(clock.clone())
                    .build()
                    .expect("any capacity is a valid setting");
                Box::new(move |key, load_time| {
                    let mut hit = true;
                    cache.get_or_insert_with(&key, || {
                        hit = false;
                        clock.advance(load_time);
                    });
                    hit
                })
            }
            Self::Lru => {
                let mut cache = LruCache::new(capacity);
                Box::new(move |key, _| cache.put(key, ()).is_some())
            }
            Self::QuickCache => {
                let cache = quick_cache::sync::Cache::new(capacity.get());
                Box::new(move |key, _| {
                    let hit = cache.get(&key).is_some();
                    if !hit {
                        cache.insert(key, ());
                    }
                    hit
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{costs, log::tests::read};

    fn replay(contender: Contender, capacity: usize, text: &str) -> Outcome {
        let log = read(text);
        let capacity = NonZeroUsize::new(capacity).unwrap();
        contender.replay(capacity, &log, &costs::from_log(&log), |_| ())
    }

    #[test]
    fn with_room_for_everything_each_key_loads_once() {
        let expected = Outcome { hit_percent: 50.0, load_time: Duration::from_millis(12) };
        for contender in Contender::ALL {
            let outcome = replay(contender, usize::MAX, "a\t5\nb\t7\na\t100\nb\n");
            assert_eq!(outcome, expected, "{contender:?}");
        }
    }

    #[test]
    fn the_lru_drops_the_least_recently_used_key() {
        let outcome = replay(Contender::Lru, 2, "a\nb\na\nc\na\nb\nc\nb\n");
        assert_eq!(outcome.hit_percent, 37.5);
    }

    #[test]
    fn herdless_sees_the_load_times() {
        let cost = |key| if key % 20 == 0 { "1s" } else { "1ms" };
        let lap: String = (0..1_000).map(|k| format!("{k}\t{}\n", cost(k))).collect();
        // The 50 dear keys fit, so they should cost about 50 s in all, not 50 s a lap.
        let outcome = replay(Contender::Herdless, 200, &lap.repeat(10));
        assert!(outcome.load_time.as_secs() < 100, "{outcome:?}");
    }
}
