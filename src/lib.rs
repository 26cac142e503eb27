//! landfall deploys to Kubernetes over HTTP: a bundle of manifests goes in, and a durable job
//! diffs it, applies it and waits until it runs.
//!
//! The interface is the HTTP API and the `landfall` program. This crate exports only [`run`].

// Thousands of streams and jobs each hold a future.
#![warn(clippy::large_futures)]

mod api;
mod auth;
mod cli;
mod cluster;
mod condition;
mod config;
mod engine;
mod health;
mod job;
mod kinds;
mod manifest;
mod matching;
mod memory;
mod metrics;
mod object;
mod plan;
mod server;
mod source;
mod store;
#[cfg(test)]
mod testing;
mod text;
mod webhook;
mod worker;

pub use cli::run;

/// The name under which the API server records landfall's fields.
const FIELD_MANAGER: &str = "landfall";

/// Some firewalls refuse a request that has none.
const USER_AGENT: &str = concat!("landfall/", env!("CARGO_PKG_VERSION"));

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
