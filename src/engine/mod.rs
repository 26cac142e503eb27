//! Runs one job against a cluster. It knows no database: all that it learns goes to a [`Report`].
//!
//! ```text
//! render ─ footprint ─ plan ─┬─ apply ⇄ wait ─ recheck ─ hooks' clean-up ─ prune
//!                            └─ delete
//!          footprint ─ wait
//! ```
//!
//! Every step can be repeated after a crash, except creating what runs once. For that, an
//! [`Intent`] is stored first.

mod apply;
mod control;
mod drivers;
mod error;
mod outcome;
mod planner;
mod remove;
mod render;
mod report;
mod retry;
mod targets;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;

pub use control::{Control, Interrupt};
pub use error::Error;
pub use outcome::written;
pub use planner::Plan;
pub use report::Report;

use crate::cluster::Cluster;
use crate::health::Rules;
use crate::job::{Action, Grant, Intent, Job, Options, Row, Settle};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Requests that one job has in flight.
const CONCURRENCY: usize = 16;

/// One job being run.
#[derive(Clone)]
pub struct Run {
    cluster: Arc<Cluster>,
    rules: Arc<Rules>,
    default_settle: Duration,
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
        default_settle: Duration,
        grant: Arc<Grant>,
        report: Report,
        control: Control,
    ) -> Self {
        Self { cluster, rules, default_settle, grant, job: Arc::new(report.job()), report, control }
    }

    fn options(&self) -> &Options {
        &self.job.options
    }

    fn settle(&self) -> Settle {
        let given = self.options().settle.map(|given| Settle::Explicit(given.duration()));
        given.unwrap_or(Settle::Default(self.default_settle))
    }

    /// For the reading that precedes a job's work. A wait that checks only once must still get to
    /// look, and a replace that has deleted must get to create, even if the job is cancelled.
    fn for_reads(&self) -> Self {
        const TIME_TO_LOOK: Duration = Duration::from_secs(10);
        let owes = |row: &Row| row.checkpoint.intent == Some(Intent::Replace);
        if self.report.rows(|rows| rows.iter().any(owes)) {
            self.with_control(self.control.uncancellable())
        } else if self.job.action == Action::Wait && self.options().timeout() < TIME_TO_LOOK {
            self.with_control(self.control.renewed(TIME_TO_LOOK))
        } else {
            self.clone()
        }
    }

    fn with_control(&self, control: Control) -> Self {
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
