//! Carries a job's report to the store as it grows, many changes at a time.

use std::time::Duration;

use jiff::Timestamp;
use landfall_core::job::{Event, EventKind, Failure, Job, Phase, State, Summary};
use landfall_core::metrics;
use landfall_core::run::Error;
use landfall_engine::Report;
use landfall_store::{Next, Store};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::Result;

/// Progress that is not urgent waits this long, so that one commit carries many changes.
const PAUSE: Duration = Duration::from_millis(100);
/// With this many changed rows it waits twice as long: a wide plan's rows soon change again.
const MANY_ROWS: usize = 200;

pub(super) struct Journal<'a> {
    store: &'a Store,
    report: &'a Report,
    last_event: i64,
    /// The phase that is running, and since when.
    phase: Option<(Phase, Timestamp)>,
    /// How far the job had got when the server died, until it has got further.
    crashed_at: Option<(Option<Phase>, Summary)>,
}

impl<'a> Journal<'a> {
    pub fn new(store: &'a Store, report: &'a Report, last_event: i64, crashes: i64) -> Self {
        let crashed_at = (crashes > 0).then(|| report.job()).map(|job| (job.phase(), job.summary));
        Self { store, report, last_event, phase: None, crashed_at }
    }

    /// Stores changes until the job is handed back, which is stored together with the last of them.
    pub async fn keep(mut self, mut next: oneshot::Receiver<Next>) -> Result<(), Error> {
        loop {
            tokio::select! {
                biased;
                next = &mut next => {
                    return self.store(Some(next.unwrap_or(Next::Again))).await.map(drop);
                }
                () = self.until_due() => self.store(None).await.map(drop)?,
            }
        }
    }

    async fn until_due(&self) {
        let earliest = Instant::now() + PAUSE;
        let paused = async {
            self.report.unstored().await;
            sleep_until(earliest).await;
            if self.report.unstored_rows() >= MANY_ROWS {
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            () = self.report.storing_is_urgent() => {}
            () = paused => {}
        }
    }

    /// Returns the number of the job's last event.
    pub async fn store(&mut self, next: Option<Next>) -> Result<i64, Error> {
        let (progress, receipt) = self.report.take();
        let answers = self.report.take_answers();
        progress.events.iter().for_each(|event| self.observe(event));
        let job = &progress.job;
        if self.crashed_at.take_if(|then| *then != (job.phase(), job.summary)).is_some() {
            self.store.leased_jobs().forget_crashes(&job.id).await?;
        }
        self.last_event =
            self.store.journal().record(progress, answers, self.last_event, next).await?;
        self.report.confirm(receipt);
        Ok(self.last_event)
    }

    fn observe(&mut self, Event { kind, body }: &Event) {
        let job = match &body.job {
            Some(job) if *kind != EventKind::Warning => job,
            _ => return tracing::debug!("{}", body.message),
        };
        let Job { action, cluster, namespace, release, .. } = &**job;
        match job.error.as_ref().filter(|_| job.state() == State::Failed) {
            Some(Failure { code, .. }) => {
                tracing::warn!(
                    job_id = %job.id,
                    state = %job.state(),
                    %action,
                    cluster,
                    namespace,
                    release,
                    %code,
                    "{}",
                    body.message
                )
            }
            None => {
                tracing::info!(
                    state = %job.state(),
                    %action,
                    cluster,
                    namespace,
                    release,
                    "{}",
                    body.message
                )
            }
        }
        let running = if job.state() == State::Running { job.phase() } else { None };
        if let Some((ended, began)) = self.phase.take_if(|(phase, _)| Some(*phase) != running) {
            metrics::time_phase(ended, body.time.duration_since(began).unsigned_abs());
        }
        self.phase = self.phase.or(running.map(|phase| (phase, body.time)));
        if *kind == EventKind::Done {
            metrics::count_finished(job);
        }
    }
}
