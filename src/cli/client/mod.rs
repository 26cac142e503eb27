//! The commands for whoever uses the service: a client of its HTTP API, and nothing more.

mod arguments;
mod browser;
mod checkout;
mod connection;
mod contexts;
mod display;
mod files;
mod follow;
mod freezes;
mod jobs;
mod login;
mod option_flags;
mod output;
mod query;
mod releases;
mod status;
mod submit;
mod whoami;

use clap::Subcommand;
use landfall_core::options::Action;

use arguments::{Common, Files, Filters, Following, JobArgument, Selecting, Server};
use releases::{Manifests, ReleaseArguments, ReleaseFilters};
use submit::JobRequest;

pub(super) use checkout::Disk;
pub(super) use files::{read, run_kustomize};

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
        /// The same as -o markdown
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
    /// Deploy an earlier revision of the release that --release names, or undo a --job
    #[command(args = option_flags::of(Action::Rollback))]
    Rollback {
        #[command(flatten)]
        common: Common,
    },
    /// Deploy every release of a rebuilt cluster again, in order, from what is stored
    #[command(args = option_flags::of(Action::Restore))]
    #[command(after_help = "Example: landfall restore --cluster prod-eu")]
    Restore {
        #[command(flatten)]
        common: Common,
    },
    /// Give workloads new pods, change nothing else, and wait until they run
    #[command(args = option_flags::of(Action::Restart))]
    #[command(after_help = "Example: landfall restart shop -n shop --resource deploy/web")]
    Restart {
        /// The release, unless --release names it
        #[arg(
            value_name = "RELEASE",
            required_unless_present_any = ["release", "resource"],
            conflicts_with = "release"
        )]
        name: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Deploy what another cluster or release has verified
    #[command(args = option_flags::of(Action::Deploy))]
    #[command(
        after_help = "Example: landfall promote staging/shop/shop --cluster prod --values-file values-prod.yaml"
    )]
    Promote {
        /// CLUSTER/NAMESPACE/RELEASE[@REVISION], unless --from names it; -n and --release are the same by default
        #[arg(value_name = "FROM", required_unless_present = "from", conflicts_with = "from")]
        origin: Option<String>,
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        common: Common,
    },
    /// Run a finished job again, and follow the new one
    Retry {
        /// The job's id
        id: String,
        #[command(flatten)]
        following: Following,
    },
    /// Deploy what is behind a Git webhook's branch, and follow the jobs; exits with 0 only if all is then deployed
    Sync(submit::Sync),
    /// Show a release's health and drift; exits with 0 if it is healthy and has not drifted, else 1, or 2 on an error
    Status(ReleaseArguments),
    /// List releases, with their images
    Releases(ReleaseFilters),
    /// List a release's revisions, newest first
    History {
        #[command(flatten)]
        release: ReleaseArguments,
        /// How many to list
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Print the manifests of a job or a revision, with Secrets masked
    Manifests(Manifests),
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
    /// List freezes, make one with --reason, or end one with --lift
    #[command(
        after_help = "Example: landfall freeze --cluster prod --until 48h --reason 'the sale'"
    )]
    Freeze(freezes::Arguments),
    /// Show the callers that the token stands for, and what each may do
    Whoami(Server),
    /// Sign in to a server, and make it the current context
    #[command(after_help = "Example: landfall login https://landfall.example.com --name prod")]
    Login(login::Login),
    /// End the session of the current context, and delete its token
    Logout(Server),
    /// List the servers that you have signed in to, or choose one
    Context(login::ChooseContext),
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
            Self::Diff { markdown, files, common } => JobRequest::diff(files, common, markdown),
            Self::Wait { selecting, common } => {
                JobRequest::selecting(Action::Wait, selecting, common)
            }
            Self::Delete { selecting, common } => {
                JobRequest::selecting(Action::Delete, selecting, common)
            }
            Self::Rollback { common } => {
                JobRequest::new(Action::Rollback, Files::default(), common)
            }
            Self::Restore { common } => JobRequest::new(Action::Restore, Files::default(), common),
            Self::Restart { name, common } => JobRequest::restart(name, common),
            Self::Promote { origin, files, common } => {
                JobRequest::promotion(origin, files, common)?
            }
            Self::Retry { id, following } => return submit::retry(&id, &following).await,
            Self::Sync(sync) => return submit::sync(&sync).await,
            Self::Status(release) => return status::run(&release).await,
            Self::Releases(filters) => return releases::list(&filters).await,
            Self::History { release, limit } => return releases::history(&release, limit).await,
            Self::Manifests(manifests) => return releases::manifests(&manifests).await,
            Self::Jobs(filters) => return jobs::list(&filters).await,
            Self::Logs(job) => return jobs::logs(&job).await,
            Self::Cancel(job) => return jobs::act(&job, "cancel").await,
            Self::Approve(job) => return jobs::act(&job, "approve").await,
            Self::Reject(job) => return jobs::act(&job, "reject").await,
            Self::Freeze(freeze) => return freezes::run(&freeze).await,
            Self::Whoami(server) => return whoami::run(&server).await,
            Self::Login(login) => return login::login(&login).await,
            Self::Logout(server) => return login::logout(&server).await,
            Self::Context(choice) => return login::context(&choice).await,
        };
        request.submit().await
    }
}
