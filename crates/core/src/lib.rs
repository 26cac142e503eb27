//! landfall's rules and data types. Nothing here talks to a cluster, a database or a network, so
//! all of it is tested with tables.

pub mod api_error;
pub mod chart;
pub mod condition;
pub mod convergence;
pub mod digests;
pub mod duration;
pub mod effect;
pub mod forecast;
pub mod gate;
pub mod health;
pub mod history;
pub mod import;
pub mod job;
pub mod keyring;
pub mod kinds;
pub mod manifest;
pub mod matching;
pub mod memory;
pub mod metrics;
pub mod object;
pub mod options;
pub mod plan;
pub mod product;
pub mod promotion;
pub mod random;
pub mod redact;
pub mod rights;
pub mod run;
pub mod stack;
pub mod task;
#[cfg(test)]
mod testing;
pub mod text;
