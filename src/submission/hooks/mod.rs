//! Makes jobs of the commits of Git webhooks: pushed, found by catching up, or held back by a freeze.

mod after_freeze;
mod catch_up;
mod push;

pub(super) use after_freeze::follow_freezes;
pub(super) use catch_up::follow_branches;
pub use catch_up::{CatchUp, sync};
pub use push::{submit_push, warn_of_webhooks_that_cannot_run};
