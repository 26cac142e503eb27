//! The client's own flags. Those for a job's options are in `option_flags.rs`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::option_flags::OptionFlags;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Json,
    /// For `diff`: a pull-request comment
    Markdown,
    /// For `diff`: the effects, and a line for each changed object
    Summary,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// Where landfall is; the token comes from LANDFALL_TOKEN or `landfall login` [default: the current context, or http://127.0.0.1:8420]
    #[arg(long, env = "LANDFALL_URL")]
    pub url: Option<String>,
    /// Use the server and token of this context, and no other
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Act as this one of your callers [default: the first that may]
    #[arg(long = "as", value_name = "CALLER")]
    pub chosen_caller: Option<String>,
    /// How long to keep trying once the server stops answering
    #[arg(long, env = "LANDFALL_RECONNECT", default_value = "2m", value_name = "DURATION")]
    pub reconnect: landfall_core::duration::GoDuration,
    /// Print the result in another format
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Output>,
}

#[derive(Args)]
#[command(next_help_heading = "Client")]
pub struct Common {
    #[command(flatten)]
    pub options: OptionFlags,
    #[command(flatten)]
    pub following: Following,
}

/// For a command that makes a job.
#[derive(Args)]
#[command(next_help_heading = "Client")]
pub struct Following {
    /// Print the job's id and leave it running
    #[arg(long)]
    pub detach: bool,
    /// Running the same command again with the same key follows the first job [default: a new one]
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Manifests")]
pub struct Files {
    /// A file, an archive, a folder, a Helm chart's folder, an oci:// chart, or - for standard input
    #[arg(short, long, value_name = "PATH")]
    pub filename: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// A kustomization. It is rendered here, unless it has helmCharts or SOPS files
    #[arg(short, long, value_name = "DIR", conflicts_with = "filename")]
    pub kustomize: Option<PathBuf>,
    /// Values for a Helm chart; later files win
    #[arg(long, value_name = "FILE")]
    pub values: Vec<PathBuf>,
    /// The Helm repository that has the chart which -f names; this machine's Helm fetches it
    #[arg(long, value_name = "URL", requires = "filename")]
    pub repo: Option<String>,
    /// The version or range of an oci:// or --repo chart
    #[arg(long = "version", value_name = "RANGE", requires = "filename")]
    pub chart_version: Option<String>,
    /// Reach the registry of an oci:// chart without TLS
    #[arg(long)]
    pub plain_http: bool,
}

impl Files {
    pub fn are_sent(&self) -> bool {
        !self.filename.is_empty() || self.kustomize.is_some()
    }
}

#[derive(Args)]
pub struct Selecting {
    /// TYPE/NAME…, TYPE NAME…, or TYPE[,TYPE…] with -l or --all
    objects: Vec<String>,
    #[command(flatten)]
    pub files: Files,
}

impl Selecting {
    pub fn resources(&self) -> Vec<String> {
        match &self.objects[..] {
            [kinds] if !kinds.contains('/') => kinds.split(',').map(str::to_owned).collect(),
            [kind, names @ ..] if !kind.contains('/') => {
                names.iter().map(|name| format!("{kind}/{name}")).collect()
            }
            named => named.to_vec(),
        }
    }
}

#[derive(Args, Serialize)]
pub struct Filters {
    /// Only jobs in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only jobs on this cluster
    #[arg(long, env = "LANDFALL_CLUSTER")]
    cluster: Option<String>,
    /// Only jobs of this release
    #[arg(long)]
    release: Option<String>,
    /// Only jobs in one of these states
    #[arg(long)]
    state: Vec<String>,
    /// Only jobs with this action
    #[arg(long)]
    action: Option<String>,
    /// Only jobs with this label
    #[arg(short, long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only the children of this job with --ring
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only jobs of this caller
    #[arg(long)]
    caller: Option<String>,
    /// Only jobs from this time on, or from this long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only jobs from before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How many to list
    #[arg(long, default_value_t = 20)]
    limit: u32,
    #[command(flatten)]
    #[serde(skip)]
    pub server: Server,
}

#[derive(Args)]
pub struct JobArgument {
    /// The job's id
    pub id: String,
    #[command(flatten)]
    pub server: Server,
}
