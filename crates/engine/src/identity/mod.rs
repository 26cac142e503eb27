//! Short-lived credentials: from the workload identity of the server's pod, or from a GitHub App.
//!
//! They stay in this process, and go only to the service that the configuration names for them.

mod aws;
mod azure;
mod cloud;
mod cluster;
mod error;
mod exchange;
mod gcp;
mod github;
mod kms;
mod registry;
mod token;

pub use cloud::{Cloud, CloudIdentity};
pub use cluster::ClusterIdentity;
pub use error::Error;
pub use exchange::Exchange;
pub use github::{GithubApp, Purpose};
pub use kms::KmsKey;
pub(crate) use kms::WrappedKey;
pub use registry::RegistryIdentity;
pub use token::Token;
