//! The commands that read releases: the list, a history, and manifests.

use anyhow::{Context, bail};
use clap::Args;
use jiff::Timestamp;
use landfall_core::job::{JobId, Origin, ReleaseId, State, StatusSummary, Summary};
use landfall_core::options::Action;
use landfall_core::text::some_of;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::Server;
use super::connection::{Answer, ApiClient, Page, job_path, segment};
use super::output::{age, show, table, time};
use super::query::Query;

#[derive(Args)]
pub struct ReleaseArguments {
    /// The release
    #[arg(value_name = "RELEASE", required_unless_present = "release", conflicts_with = "release")]
    name: Option<String>,
    /// The same, as the commands that deploy take it
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// Its namespace, if several have a release of that name
    #[arg(short, long)]
    namespace: Option<String>,
    /// Its cluster, if several have a release of that name
    #[arg(long, env = "LANDFALL_CLUSTER")]
    cluster: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

impl ReleaseArguments {
    /// The API path of the one release that the arguments match.
    pub async fn path(&self, connection: &ApiClient) -> anyhow::Result<String> {
        let name = self.name.as_ref().or(self.release.as_ref()).context("name a release")?;
        let mut query = Query::default();
        query
            .each("name", [name])
            .each("namespace", &self.namespace)
            .each("cluster", &self.cluster);
        let page: Page<ReleaseId> =
            connection.ask(Method::GET, &format!("/v1/releases?{query}")).await?.value;
        match &page.items[..] {
            [] => bail!(
                "there is no release {name} that this caller may read; `landfall releases` lists them"
            ),
            [id] => Ok(format!(
                "/v1/releases/{}/{}/{}",
                segment(&id.cluster),
                segment(&id.namespace),
                segment(&id.name)
            )),
            several => {
                let places =
                    some_of(several.iter().map(|id| format!("{}/{}", id.cluster, id.namespace)), 5);
                bail!(
                    "there is a release {name} in {places}; choose with --cluster and --namespace"
                )
            }
        }
    }
}

#[derive(Args, Serialize)]
pub struct ReleaseFilters {
    /// Only releases in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only releases on this cluster
    #[arg(long, env = "LANDFALL_CLUSTER")]
    cluster: Option<String>,
    /// Only releases of this name
    #[arg(long, visible_alias = "release")]
    name: Option<String>,
    /// Only releases whose current revision has this label
    #[arg(short, long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only releases with this image, or an image of this name; * stands for any text
    #[arg(long)]
    image: Option<String>,
    /// List the deleted releases, in place of the others
    #[arg(long)]
    deleted: bool,
    #[command(flatten)]
    #[serde(skip)]
    server: Server,
}

#[derive(Deserialize)]
struct ListedRelease {
    #[serde(flatten)]
    id: ReleaseId,
    revision: u32,
    action: Action,
    state: State,
    verified: bool,
    images: Vec<String>,
    status: Option<StatusSummary>,
    updated_at: Timestamp,
}

fn outcome(action: Action, state: State, verified: bool) -> String {
    match (action, state) {
        (_, State::Succeeded) if verified => "verified".to_owned(),
        (Action::Delete, State::Succeeded) => "deleted".to_owned(),
        (_, State::Succeeded) => "unverified".to_owned(),
        _ => state.to_string(),
    }
}

pub async fn list(filters: &ReleaseFilters) -> anyhow::Result<u8> {
    let connection = ApiClient::new(&filters.server)?;
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let path = format!(
            "/v1/releases?{}",
            Query::default().add(filters).each("limit", [1000]).each("cursor", cursor)
        );
        let page: Page<Value> = connection.ask(Method::GET, &path).await?.value;
        items.extend(page.items);
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    let Answer::<Page<ListedRelease>> { document, value: all } =
        Answer::of(json!({"items": items, "next": null}).to_string())?;
    let row = |ListedRelease {
                   id,
                   revision,
                   action,
                   state,
                   verified,
                   images,
                   status,
                   updated_at,
               }: ListedRelease| {
        let health = status.map(|status| {
            let drifted = if status.drifted { ", drifted" } else { "" };
            format!("{}{drifted} ({} ago)", status.health, age(status.checked_at))
        });
        [
            id.cluster,
            id.namespace,
            id.name,
            revision.to_string(),
            outcome(action, state, verified),
            health.unwrap_or_default(),
            time(updated_at),
            some_of(images, 3),
        ]
    };
    let head =
        ["CLUSTER", "NAMESPACE", "NAME", "REVISION", "OUTCOME", "HEALTH", "UPDATED", "IMAGES"];
    show(&filters.server, &document, &table(head, all.items.into_iter().map(row)))
}

#[derive(Deserialize)]
struct History {
    revisions: Vec<Revision>,
}

#[derive(Deserialize)]
struct Revision {
    revision: u32,
    job: JobId,
    action: Action,
    restores_revision: Option<u32>,
    state: State,
    verified: bool,
    summary: Summary,
    origin: Option<Origin>,
    images: Vec<String>,
    created_by: String,
    actor: Option<String>,
    created_at: Timestamp,
}

impl Revision {
    fn into_row(self) -> [String; 9] {
        let action = self
            .restores_revision
            .map_or(self.action.to_string(), |restored| format!("rollback to {restored}"));
        let Origin { commit, version, .. } = self.origin.unwrap_or_default();
        let version = commit.map(|commit| commit.chars().take(7).collect()).or(version);
        [
            self.revision.to_string(),
            action,
            outcome(self.action, self.state, self.verified),
            time(self.created_at),
            self.actor.unwrap_or(self.created_by),
            self.job.to_string(),
            version.unwrap_or_default(),
            if self.state == State::Succeeded {
                self.summary.done()
            } else {
                self.summary.planned()
            },
            some_of(self.images, 3),
        ]
    }
}

pub async fn history(release: &ReleaseArguments, limit: u32) -> anyhow::Result<u8> {
    let connection = ApiClient::new(&release.server)?;
    let path = format!("{}?limit={limit}", release.path(&connection).await?);
    let Answer { document, value: History { revisions } } =
        connection.ask(Method::GET, &path).await?;
    let head =
        ["REVISION", "ACTION", "OUTCOME", "CREATED", "BY", "JOB", "ORIGIN", "CHANGES", "IMAGES"];
    show(&release.server, &document, &table(head, revisions.into_iter().map(Revision::into_row)))
}

#[derive(Args)]
#[command(mut_arg("name", |name| name.value_name("JOB_OR_RELEASE").help("A job's id, or a release")))]
pub struct Manifests {
    /// The release's revision [default: its last that is no delete]
    #[arg(long)]
    revision: Option<u32>,
    #[command(flatten)]
    release: ReleaseArguments,
}

impl Manifests {
    async fn job(&self, connection: &ApiClient) -> anyhow::Result<String> {
        if let Some(id) = self
            .release
            .name
            .as_ref()
            .filter(|name| name.parse::<ulid::Ulid>().is_ok() && self.revision.is_none())
        {
            return Ok(id.clone());
        }
        let path = format!("{}?limit=1000", self.release.path(connection).await?);
        let History { revisions } = connection.ask(Method::GET, &path).await?.value;
        let is_meant = |found: &&Revision| {
            self.revision.map_or(found.action != Action::Delete, |number| found.revision == number)
        };
        let found = revisions
            .iter()
            .find(is_meant)
            .context("the release has no such revision; `landfall history` lists them")?;
        Ok(found.job.to_string())
    }
}

pub async fn manifests(arguments: &Manifests) -> anyhow::Result<u8> {
    let server = &arguments.release.server;
    let connection = ApiClient::new(server)?;
    let path = job_path(&arguments.job(&connection).await?, "/manifests?wait=30s");
    let yaml = connection.text(|| connection.request(Method::GET, &path)).await?;
    let list = server
        .output
        .map(|_| serde_saphyr::from_multiple::<Value>(&yaml))
        .transpose()
        .context("the server's answer is not YAML")?;
    show(server, &json!({"apiVersion": "v1", "kind": "List", "items": list}).to_string(), &yaml)
}
