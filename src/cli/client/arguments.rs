//! The client's flags. Those that serialise are job options of the same name; the server checks them.

use std::fmt;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// Where landfall is; the token comes from LANDFALL_TOKEN
    #[arg(long, env = "LANDFALL_URL", default_value = "http://127.0.0.1:8420")]
    pub url: String,
    /// How long to keep trying once the server stops answering
    #[arg(long, env = "LANDFALL_RECONNECT", default_value = "2m", value_name = "DURATION")]
    pub reconnect: crate::duration::GoDuration,
    /// Print the result as JSON, for scripts
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Output>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Job")]
pub struct Common {
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// A cluster that the server has configured
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The name that groups deploys, for their queue, revisions, prune and rollback
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// The job's running time [default: 5m, or 30s for wait, plus --settle]
    #[arg(long, allow_hyphen_values = true, value_name = "DURATION")]
    timeout: Option<String>,
    /// A label for the job, such as commit=9f2c1e7
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// A receiver that the server has configured, to tell of the result
    #[arg(long, value_name = "NAME")]
    callback: Vec<String>,
    /// Print the job's id and leave it running
    #[arg(long)]
    #[serde(skip)]
    pub detach: bool,
    /// Running the same command again with the same key follows the first job [default: a new one]
    #[arg(long, value_name = "KEY")]
    #[serde(skip)]
    pub idempotency_key: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub server: Server,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Manifests")]
pub struct Files {
    /// A file, an archive, a folder, a Helm chart's folder, or - for standard input
    #[arg(short, long, value_name = "PATH")]
    pub filename: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// A kustomization, rendered here so that remote bases work
    #[arg(short, long, value_name = "DIR", conflicts_with = "filename")]
    pub kustomize: Option<PathBuf>,
    /// Values for a Helm chart; later files win
    #[arg(long, value_name = "FILE")]
    pub values: Vec<PathBuf>,
    /// A folder inside the archive that -f names
    #[arg(long, value_name = "DIR")]
    pub path: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Changes")]
pub struct Guards {
    /// Take objects that belong to another release
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    adopt: bool,
    /// Allow the deletion of Namespaces, CRDs, claims and volumes
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    allow_data_loss: bool,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Changes")]
pub struct Changing {
    /// What may be deleted and created again on an immutable change [default: jobs]
    #[arg(long, value_parser = ["never", "jobs", "any"], value_name = "WHAT")]
    replace: Option<String>,
    /// Roll the workloads whose ConfigMap or Secret changes, or all of them [default: never]
    #[arg(long, value_parser = ["never", "changed", "all"], value_name = "WHICH")]
    restart: Option<String>,
    /// Take fields from other managers [default: true]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    force_conflicts: Option<bool>,
    #[command(flatten)]
    #[serde(flatten)]
    guards: Guards,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Changes")]
pub struct Applying {
    /// Create the namespace if it is absent
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    create_namespace: bool,
    /// Run Jobs and Pods again even when they are unchanged
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    rerun: bool,
    #[command(flatten)]
    #[serde(flatten)]
    changing: Changing,
    #[command(flatten)]
    #[serde(skip)]
    pub files: Files,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Job")]
pub struct Writing {
    /// Stop after the diff until someone approves
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    approval: bool,
    /// Cancel the release's older unfinished jobs
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    supersede: bool,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Waiting")]
pub struct Waiting {
    /// How long a definite fault must last before it fails the job, or off [default: 20s]
    #[arg(long, value_name = "DURATION")]
    fail_fast: Option<String>,
    /// How long every container must run without a restart [default: 10s, if it has no readiness probe]
    #[arg(long, value_name = "DURATION")]
    settle: Option<String>,
    /// Leave a kind or an object out of the wait
    #[arg(long, value_name = "KIND[/NAME]")]
    no_wait: Vec<String>,
}

#[derive(Args, Serialize)]
pub struct Selecting {
    /// TYPE/NAME…, TYPE NAME…, or TYPE[,TYPE…] with -l or --all
    #[serde(skip)]
    objects: Vec<String>,
    /// A label selector
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Every object of the type, or of the release
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    all: bool,
    #[command(flatten)]
    #[serde(skip)]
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
    #[arg(long)]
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

#[derive(Default)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn add(&mut self, flags: &impl Serialize) -> &mut Self {
        for (name, value) in serde_json::json!(flags).as_object().into_iter().flatten() {
            let values = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter()
                .filter(|value| !value.is_null());
            self.each(
                name,
                values.map(|value: &Value| {
                    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                }),
            );
        }
        self
    }

    pub fn each(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> &mut Self {
        self.0.extend(values.into_iter().map(|value| (name.to_owned(), value.to_string())));
        self
    }

    pub fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        self.each(name, is_set.then_some(true))
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish())
    }
}
