//! The commands for whoever uses the service: a client of its HTTP API, and nothing more.

mod arguments;
mod chart;
mod connection;
mod display;
mod files;
mod follow;

use anyhow::Context;
use clap::Subcommand;
use reqwest::Method;
use serde::Deserialize;

use super::print;
use crate::job::{Action, Job};
use arguments::{
    Applying, Common, Files, Filters, JobArgument, Output, Query, Selecting, Server, Waiting,
    Writing,
};
use connection::ApiClient;

#[derive(Subcommand)]
pub enum Command {
    /// Diff, apply, and wait until the new version runs
    #[command(after_help = "Example: landfall deploy -f k8s/ -R -n shop --release shop --prune")]
    Deploy {
        #[command(flatten)]
        applying: Applying,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        waiting: Waiting,
        /// Delete what the release has dropped
        #[arg(long)]
        prune: bool,
        /// Restore the last verified revision if the deploy fails
        #[arg(long)]
        rollback_on_failure: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show what a deploy would change; exits with 0 if nothing, 1 if something, 2 on an error
    Diff {
        #[command(flatten)]
        applying: Applying,
        /// Show what a deploy with --prune would delete too
        #[arg(long)]
        prune: bool,
        /// Print a pull-request comment in place of a unified diff
        #[arg(long, conflicts_with = "output")]
        markdown: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Diff and apply, without the final wait
    Apply {
        #[command(flatten)]
        applying: Applying,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        common: Common,
    },
    /// Wait until objects are ready, or meet conditions
    #[command(
        after_help = "Example: landfall wait job/migrate --for=condition=Complete --timeout=10m"
    )]
    Wait {
        #[command(flatten)]
        selecting: Selecting,
        /// ready, create, delete, condition=TYPE[=VALUE] or jsonpath={.path}[=VALUE]; all must hold [default: ready]
        #[arg(long = "for", value_name = "CONDITION")]
        conditions: Vec<String>,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        common: Common,
    },
    /// Delete objects, or with --release and --all a whole release, and wait until they are gone
    Delete {
        #[command(flatten)]
        selecting: Selecting,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        guards: arguments::Guards,
        #[command(flatten)]
        common: Common,
    },
    /// Deploy an earlier revision of the release that --release names
    Rollback {
        /// [default: the last verified one before the current]
        #[arg(long, visible_alias = "to-revision", value_name = "NUMBER")]
        revision: Option<u32>,
        #[command(flatten)]
        writing: Writing,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        changing: arguments::Changing,
        #[command(flatten)]
        common: Common,
    },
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
        if matches!(self, Self::Diff { .. }) { 2 } else { 1 }
    }

    pub async fn run(self) -> anyhow::Result<u8> {
        let mut query = Query::default();
        let (action, files, common, markdown) = match self {
            Self::Deploy { applying, writing, waiting, prune, rollback_on_failure, common } => {
                query
                    .add(&applying)
                    .add(&writing)
                    .add(&waiting)
                    .flag("prune", prune)
                    .flag("rollback_on_failure", rollback_on_failure);
                (Action::Deploy, applying.files, common, false)
            }
            Self::Diff { applying, prune, markdown, common } => {
                query.add(&applying).flag("prune", prune);
                (Action::Diff, applying.files, common, markdown)
            }
            Self::Apply { applying, writing, waiting, common } => {
                query.add(&applying).add(&writing).add(&waiting);
                (Action::Apply, applying.files, common, false)
            }
            Self::Wait { selecting, conditions, waiting, common } => {
                query
                    .add(&selecting)
                    .add(&waiting)
                    .each("for", conditions)
                    .each("resource", selecting.resources());
                (Action::Wait, selecting.files, common, false)
            }
            Self::Delete { selecting, writing, guards, common } => {
                query
                    .add(&selecting)
                    .add(&writing)
                    .add(&guards)
                    .each("resource", selecting.resources());
                (Action::Delete, selecting.files, common, false)
            }
            Self::Rollback { revision, writing, waiting, changing, common } => {
                query.add(&writing).add(&waiting).add(&changing).each("revision", revision);
                (Action::Rollback, Files::default(), common, false)
            }
            Self::Jobs(filters) => return list(&filters).await,
            Self::Logs(JobArgument { id, server }) => {
                return follow::to_end(&ApiClient::new(&server)?, &id, server.output, false).await;
            }
            Self::Cancel(job) => return act(&job, "cancel").await,
            Self::Approve(job) => return act(&job, "approve").await,
            Self::Reject(job) => return act(&job, "reject").await,
        };
        query.each("action", [action]).each("path", &files.path).add(&common);
        submit(&query, &files, &common, markdown).await
    }
}

async fn submit(
    query: &Query,
    files: &Files,
    common: &Common,
    markdown: bool,
) -> anyhow::Result<u8> {
    let (connection, upload) = (ApiClient::new(&common.server)?, files::gather(files)?);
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
        return follow::to_end(&connection, job.id.as_str(), common.server.output, markdown).await;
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

    let (connection, path) =
        (ApiClient::new(&filters.server)?, format!("/v1/jobs?{}", Query::default().add(filters)));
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
