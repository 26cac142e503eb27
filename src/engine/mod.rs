//! Runs one job against a cluster. It knows no database: all that it learns goes to a [`Report`].
//!
//! ```text
//! render ─ footprint ─ plan ─┬─ apply ⇄ wait ─ hooks' clean-up ─ prune
//!                            └─ delete
//!          footprint ─ wait
//! ```
//!
//! Every step can be repeated after a crash, except creating what runs once. For that, an
//! [`Intent`](crate::job::Intent) is stored first.

mod apply;
mod control;
mod error;
mod outcome;
mod plan;
mod remove;
mod render;
mod report;
mod retry;
mod targets;
mod wait;

use std::sync::Arc;

use futures::StreamExt;

pub use control::{Control, Interrupt};
pub use error::Error;
pub use outcome::written;
pub use report::Report;

use crate::cluster::Cluster;
use crate::health::Rules;
use crate::job::{Grant, Job, Options};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Requests that one job has in flight.
const CONCURRENCY: usize = 16;

/// One job being run.
#[derive(Clone)]
pub struct Run {
    cluster: Arc<Cluster>,
    rules: Arc<Rules>,
    grant: Arc<Grant>,
    /// The job as it was when this run began. The report has its current state.
    job: Arc<Job>,
    report: Report,
    control: Control,
}

impl Run {
    pub fn new(
        cluster: Arc<Cluster>,
        rules: Arc<Rules>,
        grant: Arc<Grant>,
        report: Report,
        control: Control,
    ) -> Self {
        Self { cluster, rules, grant, job: Arc::new(report.job()), report, control }
    }

    fn options(&self) -> &Options {
        &self.job.options
    }

    fn under(&self, control: Control) -> Self {
        Self { control, ..self.clone() }
    }
}

/// Runs `work` for each index, a few at a time, and returns the outcomes in the order given.
async fn for_each<F: Future>(
    indices: impl IntoIterator<Item = usize>,
    work: impl Fn(usize) -> F,
) -> Vec<F::Output> {
    let indices: Vec<(usize, usize)> = indices.into_iter().enumerate().collect();
    let numbered = futures::stream::iter(indices).map(|(place, index)| {
        let outcome = work(index);
        async move { (place, outcome.await) }
    });
    let mut outcomes: Vec<_> = numbered.buffer_unordered(CONCURRENCY).collect().await;
    outcomes.sort_by_key(|(place, _)| *place);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}
