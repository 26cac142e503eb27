//! The commands that make jobs, and then follow them.

use std::path::Path;

use anyhow::bail;
use clap::Args;
use landfall_core::job::{Job, JobId};
use landfall_core::options::{Action, Reuse};
use landfall_core::text::one_line;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;

use super::arguments::{Common, Files, Following, Output, Selecting, Server};
use super::connection::{Answer, ApiClient, job_path, segment};
use super::files;
use super::follow::{self, DiffFormat};
use super::output::show;

pub struct JobRequest {
    files: Files,
    common: Common,
    diff_format: DiffFormat,
}

impl JobRequest {
    pub fn new(action: Action, files: Files, mut common: Common) -> Self {
        common.options.0.each("action", [action]);
        Self { files, common, diff_format: DiffFormat::Unified }
    }

    pub fn diff(files: Files, mut common: Common, has_markdown_flag: bool) -> Self {
        let output = common.following.server.output.take_if(|output| *output != Output::Json);
        let diff_format = match output {
            Some(Output::Summary) => DiffFormat::Summary,
            _ if output.is_some() || has_markdown_flag => DiffFormat::Markdown,
            _ => DiffFormat::Unified,
        };
        Self { diff_format, ..Self::new(Action::Diff, files, common) }
    }

    pub fn selecting(action: Action, selecting: Selecting, mut common: Common) -> Self {
        common.options.0.each("resource", selecting.resources());
        Self::new(action, selecting.files, common)
    }

    pub fn restart(release: Option<String>, mut common: Common) -> Self {
        common.options.0.each("release", release);
        Self::new(Action::Restart, Files::default(), common)
    }

    pub fn promotion(
        origin: Option<String>,
        files: Files,
        mut common: Common,
    ) -> anyhow::Result<Self> {
        let query = common.options.0.each("from", origin);
        if let Some(Ok(Reuse::Release { cluster, namespace, name, .. })) =
            query.get("from").map(str::parse)
        {
            query.or_insert("namespace", &namespace).or_insert("release", &name);
            let target = [
                query.get("cluster").or(Some("default")),
                query.get("namespace"),
                query.get("release"),
            ];
            if target == [&cluster, &namespace, &name].map(|part| Some(part.as_str()))
                && query.get("ring").is_none()
            {
                bail!(
                    "that would promote the release to itself; say where to with --cluster, --ring, -n or --release"
                );
            }
        }
        Ok(Self::new(Action::Deploy, files, common))
    }

    pub async fn submit(mut self) -> anyhow::Result<u8> {
        let is_stack = self.common.options.0.get("stack").is_some();
        let mut upload =
            if is_stack { files::repository(&self.files)? } else { files::gather(&self.files)? };
        // As for curl, `@` makes it a file of this machine. With -f or -k, each one is.
        let is_local = |file: &str| file.starts_with('@') || self.files.are_sent();
        for file in self.common.options.0.take("patch", is_local) {
            upload.add_patches(Path::new(file.trim_start_matches('@')))?;
        }
        if let Some(path) = &upload.path {
            self.common.options.0.or_insert("path", path);
        }
        let path = format!("/v1/jobs?{}", self.common.options.0);
        make_job(&path, |request| upload.attach(request), &self.common.following, self.diff_format)
            .await
    }
}

pub async fn retry(id: &str, following: &Following) -> anyhow::Result<u8> {
    make_job(&job_path(id, "/retry"), |request| request, following, DiffFormat::Unified).await
}

async fn make_job(
    path: &str,
    add_body: impl Fn(RequestBuilder) -> RequestBuilder,
    following: &Following,
    diff_format: DiffFormat,
) -> anyhow::Result<u8> {
    let Following { detach, idempotency_key, server } = following;
    let connection = ApiClient::new(server)?;
    // The same key on every attempt makes it safe to send the request again.
    let key = idempotency_key.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string());
    let request =
        || add_body(connection.request(Method::POST, path).header("idempotency-key", &key));
    let Answer::<Job> { document, value: job } = Answer::of(connection.text(request).await?)?;
    if *detach {
        return show(server, &document, &format!("{}\n", job.id));
    }
    follow::to_end(&connection, job.id.as_str(), server.output, diff_format).await
}

#[derive(Args)]
pub struct Sync {
    /// The hook's name in the server's configuration
    hook: String,
    /// Deploy the tip even where it has been deployed before, which undoes a rollback
    #[arg(long)]
    force: bool,
    /// Print the jobs' ids and leave them running
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    server: Server,
}

/// Exits with the highest of the jobs' exit codes, and with 1 at least if a release stays behind.
pub async fn sync(Sync { hook, force, detach, server }: &Sync) -> anyhow::Result<u8> {
    #[derive(Deserialize)]
    struct Synced {
        #[serde(default)]
        jobs: Vec<JobId>,
        ignored: Option<String>,
        #[serde(default)]
        behind: Vec<String>,
    }

    let connection = ApiClient::new(server)?;
    let path = format!("/v1/hooks/{}/sync?force={force}", segment(hook));
    let Answer { document, value: Synced { jobs, ignored, behind } } =
        connection.ask(Method::POST, &path).await?;
    behind.iter().for_each(|why| eprintln!("error: {}", one_line(why)));
    let mut worst = u8::from(!behind.is_empty());
    if let Some(why) = ignored {
        return show(server, &document, &format!("{}\n", one_line(&why))).map(|_| worst);
    }
    if *detach {
        return show(
            server,
            &document,
            &String::from_iter(jobs.iter().map(|id| format!("{id}\n"))),
        );
    }
    for id in &jobs {
        // Each job is followed with a share token of its own.
        let connection = ApiClient::new(server)?;
        worst = worst.max(
            follow::to_end(&connection, id.as_str(), server.output, DiffFormat::Unified).await?,
        );
        if worst == follow::INTERRUPTED {
            break;
        }
    }
    Ok(worst)
}
