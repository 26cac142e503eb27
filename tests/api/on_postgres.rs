//! The tests that depend on the store, once more with PostgreSQL as the database.

#![expect(clippy::duplicate_mod, reason = "the same tests are meant to run twice")]

mod world {
    pub use crate::world::*;

    pub type World = WorldOn<POSTGRES>;
}

#[path = "approval.rs"]
mod approval;
#[path = "callbacks.rs"]
mod callbacks;
#[path = "callers.rs"]
mod callers;
#[path = "chaos.rs"]
mod chaos;
#[path = "compaction.rs"]
mod compaction;
#[path = "containers.rs"]
mod containers;
#[path = "hook_targets.rs"]
mod hook_targets;
#[path = "hooks.rs"]
mod hooks;
#[path = "http.rs"]
mod http;
#[path = "memory.rs"]
mod memory;
#[path = "model.rs"]
mod model;
#[path = "moving_in.rs"]
mod moving_in;
#[path = "overrides.rs"]
mod overrides;
#[path = "prune.rs"]
mod prune;
#[path = "queue.rs"]
mod queue;
#[path = "recovery.rs"]
mod recovery;
#[path = "rollback.rs"]
mod rollback;
#[path = "routes.rs"]
mod routes;
#[path = "status_checks.rs"]
mod status_checks;
#[path = "statuses.rs"]
mod statuses;
#[path = "upkeep.rs"]
mod upkeep;

#[path = "freezes.rs"]
mod freezes;

#[path = "previews.rs"]
mod previews;

#[path = "rings.rs"]
mod rings;

#[path = "what_runs.rs"]
mod what_runs;
