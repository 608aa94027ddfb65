//! A cache whose keys each belong to one of 16 tags.

use herdless_bench_harness::{Contender, Setup, Small, Subject, subject};

use crate::ours::{Herdless, builder};

pub const TAGGED: Contender = Contender { name: "herdless_tagged", build };

fn build(setup: &Setup) -> Box<dyn Subject> {
    let cache = builder::<Small>(setup).tags_by(|key: &u64| [key % 16]).build();
    subject(Herdless::<Small>(cache.expect("valid settings")))
}
