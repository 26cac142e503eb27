//! Runs one job against a cluster. It knows no database: all that it learns goes to a [`Report`].
//!
//! ```text
//! diff                      Planner
//! deploy, apply, rollback   Planner ─► Applier ⇄ Waiter ─► Pruner
//! delete                    Planner ─► Pruner, between the Applier's hooks
//! wait                      Observer ─► Waiter
//! ```
//!
//! Each part has its own inputs, and sends its requests through a [`Client`]. Every step can be
//! repeated after a crash, except creating what runs once. For that, an [`landfall_core::job::Intent`] is
//! stored first.

mod applier;
mod client;
pub mod cluster;
mod container;
mod control;
mod deletion;
mod drivers;
mod evidence;
mod fetcher;
mod helm_record;
mod http_client;
pub mod identity;
pub mod inspector;
mod observer;
mod outcome;
mod past;
mod planner;
mod prefetch;
mod program;
mod pruner;
mod renderer;
mod renewal;
mod report;
mod resolver;
pub mod source;
#[cfg(test)]
mod testing;
pub mod tools;
mod turns;
mod waiter;

use landfall_core::run::Error;

pub use applier::Applier;
pub use client::Client;
pub use container::Fence;
pub use control::Control;
pub use fetcher::{Fetcher, guard_fetch};
pub use helm_record::HelmRecord;
pub use http_client::http_client;
pub use observer::Observer;
pub use outcome::{note_verified, written};
pub use past::Past;
pub use planner::{Foresight, Plan, Planner, without_removed_by_others};
pub use program::Scratch;
pub use pruner::Pruner;
pub use renderer::{Opened, Overrides, Renderer, fetch_remote_bases};
pub use report::Report;
pub use resolver::Resolver;
pub use waiter::Waiter;

type Result<T, E = Error> = std::result::Result<T, E>;
