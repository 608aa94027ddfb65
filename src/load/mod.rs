//! The load protocol, written once: hit, refresh, lead or wait, and then commit, fail or abandon.
//!
//! Threads, tasks, background and bulk loads all drive a [`Request`] and finish a [`Lead`].

mod hit;
mod inline;
mod lead;
mod request;
mod settle;

pub(crate) use hit::out_of_line;
pub(crate) use request::{Intent, Request};
#[cfg(feature = "tokio")]
pub(crate) use {lead::Lead, request::Step};
