//! Early refresh against its mathematics, on virtual time and with seeded draws.

use std::future::pending;
use std::task::Poll;
use std::time::Duration;

use herdless::should_refresh;

use crate::harness::*;

const EULER: f64 = 0.577;
const READS_PER_LOAD_TIME: f64 = 100.0;

#[track_caller]
fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!((measured - expected).abs() <= tolerance, "{measured} is not {expected} ± {tolerance}");
}

/// Within four standard deviations.
#[track_caller]
fn assert_probability(expected: f64, mut fires: impl FnMut() -> bool) {
    const TRIALS: f64 = 10_000.0;
    let share = (0..TRIALS as u32).filter(|_| fires()).count() as f64 / TRIALS;
    assert_near(share, expected, 4.0 * (expected * (1.0 - expected) / TRIALS).sqrt() + 1e-6);
}

/// The gap to the next read of a Poisson stream, for a load time of one second.
fn next_gap() -> f64 {
    -(1.0 - fastrand::f64()).ln() / READS_PER_LOAD_TIME
}

/// In load times: how early the first of the stream's draws fires, on average.
fn expected_lead(beta: f64) -> f64 {
    beta * ((READS_PER_LOAD_TIME * beta).ln() + EULER)
}

/// A cache whose key 7 took `load_time` to load, and has `left` to live.
fn aged(
    configure: impl FnOnce(Builder) -> Builder,
    load_time: Duration,
    left: Duration,
) -> Subject {
    let cache = Subject::with(Kind::Tasks, configure);
    cache.backend.will_take(load_time);
    cache.clock.advance(cache.load_entry(7).unwrap().remaining().unwrap() - left);
    cache
}

/// One draw. The refresh that it may start is dropped, which leaves the entry as it was.
fn draw_fires(cache: &Subject) -> bool {
    let read = cache.get_or_load_async(&7, pending::<Result<u64, ()>>);
    poll_once(&mut Box::pin(read)).is_pending()
}

#[test]
fn the_public_draw_fires_with_probability_exp_of_minus_s_over_beta_delta() {
    fastrand::seed(1);
    for beta in [0.5, 1.0, 2.0] {
        for left in [0, 10, 30, 100, 200, 5_000] {
            let expected = (-(left as f64) / (beta * 30.0)).exp();
            assert_probability(expected, || should_refresh(millis(left), millis(30), beta));
        }
    }
    assert_probability(0.0, || should_refresh(NANOSECOND, secs(1), 0.0));
    assert_probability(0.0, || should_refresh(NANOSECOND, secs(0), 1.0));
}

#[test]
fn a_cache_draws_with_the_measured_load_time() {
    fastrand::seed(2);
    for (beta, left) in [(0.5, 1), (1.0, 1), (1.0, 6), (2.0, 3), (2.0, 20)] {
        let cache = aged(|builder| builder.beta(beta), secs(2), secs(left));
        assert_probability((-(left as f64) / (beta * 2.0)).exp(), || draw_fires(&cache));
    }
}

#[test]
fn the_floor_gives_a_quick_load_a_lead() {
    fastrand::seed(3);
    for (left, expected) in [(200, 0.0), (10, 0.036), (1, 0.717)] {
        let cache = aged(|builder| builder.ttl(secs(300)), millis(30), secs(left));
        assert_probability(expected, || draw_fires(&cache));
    }
    let cache = aged(|builder| builder.ttl(secs(300)).min_lead(0.0), millis(30), secs(1));
    assert_probability(0.0, || draw_fires(&cache));
}

#[test]
fn at_ten_thousand_reads_a_second_the_floor_refreshes_about_33_s_early() {
    fastrand::seed(4);
    let leads = (0..8).map(|_| {
        let cache = aged(|builder| builder.ttl(secs(300)), millis(30), secs(46));
        let reads = (0..).take_while(|_| {
            cache.clock.advance(millis(1) / 10);
            cache.get_or_insert_with(&7, || 2) == 1
        });
        46.0 - reads.count() as f64 / 10_000.0
    });
    // One lead has a standard deviation of 3.8 s.
    assert_near(leads.sum::<f64>() / 8.0, 32.7, 4.0);
}

#[test]
fn no_draw_fires_in_the_first_half_of_a_lifetime() {
    fastrand::seed(5);
    let cache = aged(|builder| builder, 10 * TTL, TTL / 2 + NANOSECOND);
    assert_probability(0.0, || draw_fires(&cache));
    cache.clock.advance(NANOSECOND);
    assert_probability((-0.05f64).exp(), || draw_fires(&cache));
}

#[test]
fn without_the_cas_each_expiry_costs_e_to_the_one_over_beta_recomputes() {
    fastrand::seed(6);
    for (beta, expected, expiries) in [(0.5, 7.39, 3_000), (1.0, 2.72, 2_000), (2.0, 1.65, 1_000)] {
        let (mut recomputes, mut leads) = (0.0, 0.0);
        for _ in 0..expiries {
            let (mut left, mut first_fire) = (expected_lead(beta) + 6.0 * beta, None);
            // The new value lands one load time after the first fire.
            while first_fire.is_none_or(|first| left > first - 1.0) {
                if should_refresh(Duration::from_secs_f64(left.max(0.0)), secs(1), beta) {
                    recomputes += 1.0;
                    first_fire = first_fire.or(Some(left));
                }
                left -= next_gap();
            }
            leads += first_fire.unwrap();
        }
        assert_near(recomputes / f64::from(expiries), expected, 0.06 * expected);
        assert_near(leads / f64::from(expiries), expected_lead(beta), 0.15 * beta);
    }
}

#[test]
fn with_the_cas_each_expiry_costs_exactly_one() {
    const EXPIRIES: u32 = 60;
    fastrand::seed(7);
    for beta in [0.5, 1.0, 2.0] {
        let cache = aged(|builder| builder.beta(beta), secs(1), TTL);
        cache.backend.will_take(secs(0));
        let read = || {
            cache.clock.advance(Duration::from_secs_f64(next_gap()));
            let mut read = Box::pin(cache.client.load(7));
            poll_once(&mut read).is_pending().then_some(read)
        };
        let mut leads = 0.0;
        for _ in 0..EXPIRIES {
            let (old, gate) = (cache.entry(&7).unwrap(), cache.backend.gate());
            cache.clock.advance(TTL - Duration::from_secs_f64(expected_lead(beta) + 6.0 * beta));
            let mut winner = std::iter::repeat_with(read).flatten().next().unwrap();
            leads += old.remaining().unwrap().as_secs_f64();
            let lands = old.age() + secs(1);
            while old.age() < lands {
                assert!(read().is_none() || old.is_stale(), "a second caller had to wait");
            }
            gate.open();
            assert_eq!(poll_once(&mut winner), Poll::Ready(Ok(1)));
        }
        assert_eq!(cache.backend.loads(), 1 + u64::from(EXPIRIES));
        assert_near(leads / f64::from(EXPIRIES), expected_lead(beta), 0.7 * beta);
    }
}
