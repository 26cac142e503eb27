//! Follows a job's events to its end, resuming wherever the stream breaks.

use std::time::Duration;

use anyhow::Context;
use landfall_core::job::{EventBody, EventKind, Job, State};
use landfall_core::options::Action;
use reqwest::Method;

use super::arguments::Output;
use super::connection::{ApiClient, job_path};
use super::display::Display;
use super::output::time;
use crate::cli::print;

/// As a shell reports a program ended by SIGINT.
pub const INTERRUPTED: u8 = 130;

#[derive(Clone, Copy)]
pub enum DiffFormat {
    Unified,
    Markdown,
    Summary,
}

/// Returns the job's exit code.
pub async fn to_end(
    connection: &ApiClient,
    id: &str,
    output: Option<Output>,
    diff_format: DiffFormat,
) -> anyhow::Result<u8> {
    let mut follower = Follower {
        connection,
        id,
        output,
        diff_format,
        display: Display::new(),
        last_event: 0,
        has_shown_diff: false,
    };
    let outcome = tokio::select! {
        // First, so that the handler is in place before anything is printed.
        biased;
        _ = tokio::signal::ctrl_c() => None,
        outcome = follower.follow() => Some(outcome),
    };
    follower.display.clear();
    match outcome {
        Some(outcome) => outcome.with_context(|| format!("cannot follow job {id}")),
        None => {
            eprintln!(
                "\nDetached; the job goes on.\n  follow it:  landfall logs {id}\n  stop it:    landfall cancel {id}"
            );
            Ok(INTERRUPTED)
        }
    }
}

struct Follower<'a> {
    connection: &'a ApiClient,
    id: &'a str,
    output: Option<Output>,
    diff_format: DiffFormat,
    display: Display,
    last_event: i64,
    has_shown_diff: bool,
}

impl Follower<'_> {
    async fn get(&self, suffix: &str) -> anyhow::Result<String> {
        self.connection
            .text(|| self.connection.request(Method::GET, &job_path(self.id, suffix)))
            .await
    }

    async fn follow(&mut self) -> anyhow::Result<u8> {
        self.connection.outlast_token(self.id).await;
        loop {
            let path = job_path(self.id, &format!("/events?after={}", self.last_event));
            let mut response =
                self.connection.open(|| self.connection.request(Method::GET, &path)).await?;
            let mut line = Vec::new();
            let mut kind = EventKind::State;
            while let Some(chunk) = ApiClient::chunk(&mut response).await {
                for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                    line.extend_from_slice(piece);
                    if !piece.ends_with(b"\n") {
                        continue;
                    }
                    let line = std::mem::take(&mut line);
                    if let Some(name) = line.strip_prefix(b"event:") {
                        // An event kind that a newer server adds is shown as a plain line.
                        kind = String::from_utf8_lossy(name)
                            .trim()
                            .parse()
                            .unwrap_or(EventKind::State);
                    } else if let Some(data) = line.strip_prefix(b"data:") {
                        let event = serde_json::from_slice(data).context(
                            "an event cannot be read; is this client older than the server?",
                        )?;
                        if let Some(code) = self.take(kind, &event).await? {
                            return Ok(code);
                        }
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Shows an event, and returns the exit code if it is the last.
    async fn take(&mut self, kind: EventKind, event: &EventBody) -> anyhow::Result<Option<u8>> {
        self.last_event = event.seq;
        let job = event.job.as_deref();
        self.display.learn(job);
        // With `approval_from`, the later rings have been planned since.
        let asks_again = |job: &Job| {
            job.state() == State::AwaitingApproval && job.options.approval_from.is_some()
        };
        self.has_shown_diff &= !(kind == EventKind::State && job.is_some_and(asks_again));
        if let Some(job) =
            job.filter(|job| job.changed.is_some() && !self.has_shown_diff && self.wants_diff(job))
        {
            self.has_shown_diff = true;
            let diff = self
                .get(match self.diff_format {
                    DiffFormat::Unified => "/diff",
                    DiffFormat::Markdown => "/diff?format=markdown",
                    DiffFormat::Summary => "/diff?format=summary",
                })
                .await?;
            self.display.diff(&diff, job.action == Action::Diff)?;
        }
        // Before the last line, which is the result.
        if kind == EventKind::Done
            && let Some(notes) =
                job.filter(|job| job.action != Action::Diff).and_then(|job| job.notes.as_ref())
        {
            self.display.notes(notes);
        }
        match job
            .filter(|job| kind == EventKind::State && job.state() == State::AwaitingApproval)
            .and_then(|job| job.approval.as_ref())
        {
            // Replace the server's message, which says how to approve with curl.
            Some(approval) => {
                let (until, id, url) = (time(approval.expires_at), self.id, &self.connection.url);
                let message = format!(
                    "awaiting approval until {until}: `landfall approve {id}`, or {url}/#/jobs/{id}"
                );
                self.display.event(kind, &EventBody { message, ..event.clone() });
            }
            None => self.display.event(kind, event),
        }
        let (Some(job), EventKind::Done) = (job, kind) else { return Ok(None) };
        if self.output == Some(Output::Json) {
            self.display.clear();
            let mut document: serde_json::Value = serde_json::from_str(&self.get("").await?)?;
            if job.action == Action::Diff && job.changed.is_some() {
                document["diff"] = landfall_core::object::json::parse(
                    self.get("/diff?format=json").await?.as_bytes(),
                )?;
            }
            print(&format!("{document}\n"))?;
        }
        Ok(Some(job.exit_code.unwrap_or(1)))
    }

    /// A CI log gets the diff of a deploy only if someone has to approve it.
    fn wants_diff(&self, job: &Job) -> bool {
        self.output.is_none()
            && (job.action == Action::Diff
                || self.display.is_live()
                || job.state() == State::AwaitingApproval)
    }
}
