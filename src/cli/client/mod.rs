//! The commands for whoever uses the service: a client of its HTTP API, and nothing more.

mod arguments;
mod chart;
mod connection;
mod display;
mod files;
mod follow;
mod option_flags;
mod status;

use anyhow::Context;
use clap::Subcommand;
use reqwest::Method;
use serde::Deserialize;

use super::client::follow::DiffFormat;
use super::print;
use crate::job::Job;
use crate::options::Action;
use arguments::{Common, Files, Filters, JobArgument, Output, Query, Selecting, Server};
use connection::ApiClient;

#[derive(Subcommand)]
pub enum Command {
    /// Diff, apply, and wait until the new version runs
    #[command(args = option_flags::of(Action::Deploy))]
    #[command(after_help = "Example: landfall deploy -f k8s/ -R -n shop --release shop --prune")]
    Deploy {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        common: Common,
    },
    /// Show what a deploy would change; exits with 0 if nothing, 1 if something, 2 on an error
    #[command(args = option_flags::of(Action::Diff))]
    Diff {
        /// Print a pull-request comment in place of a unified diff
        #[arg(long, conflicts_with = "output")]
        markdown: bool,
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        common: Common,
    },
    /// Diff and apply, without the final wait
    #[command(args = option_flags::of(Action::Apply))]
    Apply {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        common: Common,
    },
    /// Wait until objects are ready, or meet conditions
    #[command(args = option_flags::of(Action::Wait))]
    #[command(
        after_help = "Example: landfall wait job/migrate --for=condition=Complete --timeout=10m"
    )]
    Wait {
        #[command(flatten)]
        selecting: Selecting,
        #[command(flatten)]
        common: Common,
    },
    /// Delete objects, or with --release and --all a whole release, and wait until they are gone
    #[command(args = option_flags::of(Action::Delete))]
    Delete {
        #[command(flatten)]
        selecting: Selecting,
        #[command(flatten)]
        common: Common,
    },
    /// Deploy an earlier revision of the release that --release names
    #[command(args = option_flags::of(Action::Rollback))]
    Rollback {
        #[command(flatten)]
        common: Common,
    },
    /// Show a release's health and drift; exits with 0 if it is healthy and has not drifted, else 1, or 2 on an error
    Status(status::StatusArguments),
    /// List jobs, newest first
    Jobs(Filters),
    /// Follow a job from its start, and exit with its exit code
    Logs(JobArgument),
    /// Cancel a job, whatever it is doing
    Cancel(JobArgument),
    /// Approve a job's plan
    Approve(JobArgument),
    /// Cancel a job, but only if it still awaits approval
    Reject(JobArgument),
}

impl Command {
    /// The exit code for an error that is not the job's. For a diff, 1 would mean differences.
    pub fn error_code(&self) -> u8 {
        if matches!(self, Self::Diff { .. } | Self::Status(_)) { 2 } else { 1 }
    }

    pub async fn run(self) -> anyhow::Result<u8> {
        let request = match self {
            Self::Deploy { files, common } => JobRequest::new(Action::Deploy, files, common),
            Self::Apply { files, common } => JobRequest::new(Action::Apply, files, common),
            Self::Diff { markdown, files, common } => JobRequest {
                diff_format: if markdown { DiffFormat::Markdown } else { DiffFormat::Unified },
                ..JobRequest::new(Action::Diff, files, common)
            },
            Self::Wait { selecting, common } => {
                JobRequest::selecting(Action::Wait, selecting, common)
            }
            Self::Delete { selecting, common } => {
                JobRequest::selecting(Action::Delete, selecting, common)
            }
            Self::Rollback { common } => {
                JobRequest::new(Action::Rollback, Files::default(), common)
            }
            Self::Status(arguments) => return status::run(&arguments).await,
            Self::Jobs(filters) => return list(&filters).await,
            Self::Logs(JobArgument { id, server }) => {
                return follow::to_end(
                    &ApiClient::new(&server)?,
                    &id,
                    server.output,
                    DiffFormat::Unified,
                )
                .await;
            }
            Self::Cancel(job) => return act(&job, "cancel").await,
            Self::Approve(job) => return act(&job, "approve").await,
            Self::Reject(job) => return act(&job, "reject").await,
        };
        submit(&request).await
    }
}

struct JobRequest {
    files: Files,
    common: Common,
    diff_format: DiffFormat,
}

impl JobRequest {
    fn new(action: Action, files: Files, mut common: Common) -> Self {
        common.options.0.each("action", [action]);
        Self { files, common, diff_format: DiffFormat::Unified }
    }

    fn selecting(action: Action, selecting: Selecting, mut common: Common) -> Self {
        common.options.0.each("resource", selecting.resources());
        Self::new(action, selecting.files, common)
    }
}

async fn submit(JobRequest { files, common, diff_format }: &JobRequest) -> anyhow::Result<u8> {
    let connection = ApiClient::new(&common.server)?;
    let upload = files::gather(files)?;
    let query = &common.options.0;
    // The same key on every attempt makes it safe to send the request again.
    let key = common.idempotency_key.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string());
    let request = || {
        upload.attach(
            connection
                .request(Method::POST, &format!("/v1/jobs?{query}"))
                .header("idempotency-key", &key),
        )
    };
    let document = connection.text(request).await?;
    let job: Job = serde_json::from_str(&document).context("the server's answer is not a job")?;
    if !common.detach {
        return follow::to_end(&connection, job.id.as_str(), common.server.output, *diff_format)
            .await;
    }
    show(&common.server, &document, &format!("{}\n", job.id))
}

async fn act(JobArgument { id, server }: &JobArgument, verb: &str) -> anyhow::Result<u8> {
    let connection = ApiClient::new(server)?;
    let document = connection
        .text(|| connection.request(Method::POST, &connection::job_path(id, &format!("/{verb}"))))
        .await?;
    let job: Job = serde_json::from_str(&document).context("the server's answer is not a job")?;
    show(server, &document, &format!("job {} is {}\n", job.id, job.state()))
}

async fn list(filters: &Filters) -> anyhow::Result<u8> {
    #[derive(Deserialize)]
    struct Page {
        items: Vec<Job>,
    }

    let connection = ApiClient::new(&filters.server)?;
    let path = format!("/v1/jobs?{}", Query::default().add(filters));
    let document = connection.text(|| connection.request(Method::GET, &path)).await?;
    let page: Page =
        serde_json::from_str(&document).context("the server's answer is not a list of jobs")?;
    show(&filters.server, &document, &display::table(&page.items))
}

/// Ends a command with the server's own answer, or with a text for people.
fn show(server: &Server, document: &str, text: &str) -> anyhow::Result<u8> {
    print(if server.output == Some(Output::Json) { document } else { text })?;
    Ok(0)
}
