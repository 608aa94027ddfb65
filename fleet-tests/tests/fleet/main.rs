//! `FleetCache` against real servers: `cargo test -p herdless-fleet-tests --features server`.

mod access;
mod bulk;
mod cluster;
mod invalidation;
mod lease;
mod local_promises;
mod one_load;
mod outage;
mod randomized;
mod records;
mod support;
mod telemetry;
