//! A job's requests to its cluster. Transient failures are retried with a warning, within the job's
//! timeout.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use landfall_core::api_error::{ApiError, Transient};
use landfall_core::job::{ErrorCode, Intent, Row, Whereabouts};
use landfall_core::kinds::Discovery;
use landfall_core::object::Object;
use landfall_core::options::Action;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Control, Error, Report, Result};
use crate::cluster::{self, Cluster, ObjectPath, PropagationPolicy, Selection};

/// As long as the job's timeout allows.
pub(super) const UNTIL_TIMEOUT: Duration = Duration::MAX;

/// How long a refusal is worth retrying, unless the caller knows better.
pub(super) fn default_retry_for(api_error: &ApiError) -> Option<Duration> {
    Some(match api_error.transient()? {
        Transient::Overloaded => UNTIL_TIMEOUT,
        Transient::WebhookDown => Duration::from_secs(30),
        Transient::GroupDown => Duration::from_secs(2),
        Transient::NotYetReconciled => Duration::from_secs(10),
    })
}

/// For a request that will be sent again anyway if it is refused.
pub(super) fn retry_for_overload(api_error: &ApiError) -> Option<Duration> {
    default_retry_for(api_error).filter(|limit| *limit == UNTIL_TIMEOUT)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// A request that can be abandoned at any moment.
    Reads,
    Writes,
    /// A write whose intent is already stored. It is sent even if a shutdown has just begun, since
    /// the next process could not tell that it was never sent.
    WritesOnce,
}

#[derive(Clone)]
pub struct Client {
    pub cluster: Arc<Cluster>,
    pub control: Control,
    pub(super) report: Report,
}

impl Client {
    pub fn new(cluster: Arc<Cluster>, control: Control, report: Report) -> Self {
        Self { cluster, control, report }
    }

    pub(super) fn with_control(&self, control: Control) -> Self {
        Self { control, ..self.clone() }
    }

    /// The client for the reads that precede a job's work. A wait with a very short timeout must
    /// still get to read. A job that has deleted an object to replace it must get to create the new
    /// one, even if it is cancelled.
    pub(super) fn for_reads(&self) -> Self {
        const TIME_TO_READ: Duration = Duration::from_secs(10);
        let is_replacing = |row: &Row| row.checkpoint.intent == Some(Intent::Replace);
        if self.report.rows(|rows| rows.iter().any(is_replacing)) {
            self.with_control(self.control.uncancellable())
        } else if self.report.action() == Action::Wait && self.control.timeout() < TIME_TO_READ {
            self.with_control(self.control.renewed(TIME_TO_READ))
        } else {
            self.clone()
        }
    }

    /// Runs `work` for each index, a few at a time, and returns the outcomes in the order given.
    pub(super) async fn for_each<F: Future>(
        &self,
        indices: impl IntoIterator<Item = usize>,
        work: impl Fn(usize) -> F,
    ) -> Vec<F::Output> {
        let indices: Vec<(usize, usize)> = indices.into_iter().enumerate().collect();
        let numbered = futures::stream::iter(indices).map(|(place, index)| {
            let outcome = work(index);
            async move { (place, outcome.await) }
        });
        let mut outcomes: Vec<_> =
            numbered.buffer_unordered(self.cluster.concurrency()).collect().await;
        outcomes.sort_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn may_send(&self, effect: Effect) -> Result<()> {
        match self.control.check() {
            Err(Error::Shutdown) if effect == Effect::WritesOnce => Ok(()),
            other => other,
        }
    }

    pub(super) async fn request<T, F>(
        &self,
        effect: Effect,
        retry_for: impl Fn(&ApiError) -> Option<Duration>,
        send: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, cluster::Error>>,
    {
        let mut last_error: Option<(cluster::Error, Instant)> = None;
        let mut pause = Duration::from_millis(10);
        let mut was_down = false;
        loop {
            let answer = match effect {
                Effect::Reads => self.control.guard(send()).await,
                Effect::Writes | Effect::WritesOnce => match self.may_send(effect) {
                    Ok(()) => self.control.let_finish(send()).await,
                    Err(stop) => Err(stop),
                },
            };
            let error = match answer {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(stop) => return Err(timeout_cause(stop, last_error.map(|(error, _)| error))),
            };
            let same_kind = |(earlier, _): &(cluster::Error, Instant)| {
                std::mem::discriminant(earlier) == std::mem::discriminant(&error)
            };
            let since = last_error.filter(same_kind).map_or_else(Instant::now, |(_, since)| since);
            let (limit, asked_pause) = match &error {
                // A server that has just come back refuses everyone until it has loaded its roles.
                cluster::Error::Api(api_error)
                    if was_down && matches!(api_error.code, 403 | 404) =>
                {
                    (Some(Duration::from_secs(5)), None)
                }
                cluster::Error::Api(api_error) => (retry_for(api_error), api_error.retry_after),
                cluster::Error::Unreachable { .. } => (Some(UNTIL_TIMEOUT), None),
                cluster::Error::Unauthenticated(_) => {
                    (Some(self.cluster.credential_timeout()), None)
                }
                cluster::Error::Unusable(_)
                | cluster::Error::MissingPlugin(_)
                | cluster::Error::NoIdentity(_) => (None, None),
            };
            if limit.is_none_or(|limit| since.elapsed() >= limit) {
                return Err(match error {
                    cluster::Error::Api(api_error) => Error::Api(api_error),
                    other => other.failure().into(),
                });
            }
            // A very brief failure is not worth a warning.
            if asked_pause.is_some() || since.elapsed() > Duration::from_millis(250) {
                self.report.warn(None, &format!("retrying: {error}"));
            }
            was_down |= matches!(error, cluster::Error::Unreachable { .. });
            let jitter = 0.75 + fastrand::f64() / 2.0;
            if let Err(stop) = self
                .control
                .guard(sleep(pause.mul_f64(jitter).max(asked_pause.unwrap_or_default())))
                .await
            {
                return Err(timeout_cause(stop, Some(error)));
            }
            pause = (pause * 2).min(Duration::from_secs(1));
            last_error = Some((error, since));
        }
    }

    /// Sends a write, and marks the object as written unless it is certain that no attempt took
    /// effect.
    pub(super) async fn send_write<T, F>(
        &self,
        effect: Effect,
        index: usize,
        retry_for: impl Fn(&ApiError) -> Option<Duration>,
        send: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, cluster::Error>>,
    {
        self.may_send(effect)?;
        let note = || self.report.update_row(index, |row| row.checkpoint.written = true);
        let attempt = || async {
            send().await.inspect_err(|error| {
                if error.may_have_applied() {
                    note()
                }
            })
        };
        let outcome = self.request(effect, retry_for, attempt).await;
        if !outcome.as_ref().is_err_and(Error::is_api_error) {
            note();
        }
        outcome
    }

    pub(super) async fn delete(
        &self,
        index: usize,
        path: &ObjectPath,
        live: &Value,
        propagation: PropagationPolicy,
    ) -> Result<()> {
        let send = || self.cluster.delete(path, live.uid(), propagation.clone());
        self.send_write(Effect::Writes, index, default_retry_for, send).await
    }

    pub async fn whereabouts(&self) -> Result<Whereabouts> {
        let uid = self.request(Effect::Reads, default_retry_for, || self.cluster.uid()).await?;
        Ok(Whereabouts { server: self.cluster.destination.server.clone(), uid })
    }

    pub(super) async fn get(&self, path: &ObjectPath) -> Result<Option<Value>> {
        self.request(Effect::Reads, default_retry_for, || self.cluster.get(path)).await
    }

    pub(super) async fn list(&self, selection: &Selection) -> Result<Vec<Value>> {
        let list = || self.cluster.list(selection, usize::MAX);
        Ok(self.request(Effect::Reads, default_retry_for, list).await?.objects)
    }

    /// `None` if the API server refuses the list.
    pub(super) async fn list_unless_refused(
        &self,
        selection: &Selection,
    ) -> Result<Option<Vec<Value>>> {
        match self.list(selection).await {
            Err(error) if error.is_api_error() => Ok(None),
            listed => listed.map(Some),
        }
    }

    /// For a list that only adds detail: a refused one counts as empty.
    pub(super) async fn list_if_allowed(&self, selection: &Selection) -> Result<Vec<Value>> {
        Ok(self.list_unless_refused(selection).await?.unwrap_or_default())
    }

    pub(super) async fn fresh_discovery(&self) -> Result<Arc<Discovery>> {
        let now = Instant::now();
        self.request(Effect::Reads, default_retry_for, || self.cluster.discovery(Some(now))).await
    }

    /// The cached discovery if it `suffices`, or else a fresh one.
    pub(super) async fn discovery(
        &self,
        suffices: impl Fn(&Discovery) -> bool,
    ) -> Result<Arc<Discovery>> {
        let began = Instant::now();
        let cached =
            self.request(Effect::Reads, default_retry_for, || self.cluster.discovery(None)).await?;
        if suffices(&cached) {
            return Ok(cached);
        }
        self.request(Effect::Reads, default_retry_for, || self.cluster.discovery(Some(began))).await
    }
}

/// A timeout spent on retrying is reported as what was being retried.
pub(super) fn timeout_cause(stop: Error, last_error: Option<cluster::Error>) -> Error {
    match last_error {
        Some(last_error) if stop.is(ErrorCode::Timeout) => {
            last_error.failure().and(stop.to_string()).into()
        }
        _ => stop,
    }
}
