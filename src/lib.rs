//! landfall deploys to Kubernetes over HTTP: a bundle of manifests goes in, and a durable job
//! diffs it, applies it and waits until it runs.
//!
//! The interface is the HTTP API and the `landfall` program. This crate exports only [`run`].

// Thousands of streams and jobs each hold a future.
#![warn(clippy::large_futures)]

mod api;
mod api_error;
mod audit;
mod auth;
mod chart;
mod cli;
mod cluster;
mod condition;
mod config;
mod duration;
mod engine;
mod health;
mod heavy;
mod job;
mod keyring;
mod kinds;
mod manifest;
mod matching;
mod memory;
mod metrics;
mod object;
mod options;
mod plan;
mod product;
mod random;
mod redact;
mod rights;
mod server;
mod source;
mod status;
mod store;
mod submission;
mod task;
#[cfg(test)]
mod testing;
mod text;
mod webhook;
mod worker;

pub use cli::run;
