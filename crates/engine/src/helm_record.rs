//! Reads the record that Helm keeps of a release, in Secrets of its namespace.

use jiff::Timestamp;
use landfall_core::job::{ErrorCode, InventoryEntry, Job};
use landfall_core::kinds::ApiResource;
use landfall_core::manifest::{
    Limits, Manifest, Rejection, decode_base64, gunzip, read_helm_release,
};
use landfall_core::object::{Object, ObjectRef};
use landfall_core::plan::managed_fields::helm_release;
use landfall_core::plan::order::plain_rank;
use serde_json::Value;
use tokio::task::block_in_place;

use super::{Error, Resolver, Result};
use crate::cluster::Selection;

pub struct HelmRecord {
    /// The number of Helm's newest revision.
    pub revision: u32,
    /// The manifests of the revision that is deployed. `None` if none has succeeded.
    pub deployed: Option<Vec<Manifest>>,
    /// When Helm made that revision.
    pub deployed_at: Option<Timestamp>,
    /// The objects that the release still has in the cluster.
    pub objects: Vec<InventoryEntry>,
}

/// The Secrets with Helm's revisions of the job's release, except superseded and uninstalled ones.
pub(super) fn helm_secrets(job: &Job) -> Selection {
    let name = job.release.as_deref().unwrap_or_default();
    Selection {
        labels: Some(format!("owner=helm,name={name},status notin (superseded,uninstalled)")),
        ..Selection::all(&ApiResource::secrets(), &job.namespace)
    }
}

fn number(secret: &Value) -> u32 {
    let number = secret.label("version").and_then(|version| version.parse::<u16>().ok());
    number.unwrap_or(1).max(1).into()
}

impl HelmRecord {
    pub async fn read(resolver: &Resolver<'_>, limits: Limits) -> Result<Option<Self>> {
        let resolver = &resolver.for_reads();
        let mut secrets = resolver.client.list(&helm_secrets(resolver.job)).await?;
        secrets.sort_by_key(number);
        let Some(newest) = secrets.last() else { return Ok(None) };
        let read =
            |secret| block_in_place(|| manifests_in(secret, &resolver.job.namespace, limits));
        let deployed = secrets.iter().rfind(|secret| secret.label("status") == Some("deployed"));
        let manifests = deployed.map(read).transpose()?;

        let mut objects = live_objects(resolver, manifests.as_deref().unwrap_or_default()).await?;
        // A revision that has failed since may have made further objects.
        if deployed != Some(newest) {
            objects.extend(live_objects(resolver, &read(newest)?).await?);
        }
        let deployed_at = deployed.and_then(|secret| secret.time("metadata.creationTimestamp"));
        Ok(Some(Self { revision: number(newest), deployed: manifests, deployed_at, objects }))
    }
}

/// The release is gzipped JSON, base64-encoded by Helm and again by the Secret.
fn manifests_in(secret: &Value, namespace: &str, limits: Limits) -> Result<Vec<Manifest>> {
    let read = || {
        let text = decode_base64(secret.text("data.release"))
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let zipped = text
            .and_then(|text| decode_base64(&text))
            .ok_or_else(|| Rejection::of_file("release", "it is not base64"))?;
        read_helm_release(&gunzip("release", zipped.into(), &limits)?, namespace, limits)
    };
    read().map(|objects| objects.manifests).map_err(|why| {
        let message = format!(
            "Helm's record cannot be read ({why}); deploy without take_over=helm to go on from \
             the live objects alone"
        );
        Error::new(ErrorCode::InvalidManifest, message).about(&ObjectRef::of(secret))
    })
}

/// Anyone who may write a Secret can forge a record. So an object counts only if its live metadata
/// names this Helm release.
async fn live_objects(
    resolver: &Resolver<'_>,
    manifests: &[Manifest],
) -> Result<Vec<InventoryEntry>> {
    let Job { release, namespace, .. } = resolver.job;
    let mappings = resolver.resolve(manifests).await?;
    let objects: Vec<ObjectRef> = (manifests.iter().zip(mappings))
        .filter(|(manifest, _)| manifest.hook().is_none() && !manifest.object.name().is_empty())
        .map(|(_, mapping)| mapping.path.reference())
        .collect();
    let mut entries = Vec::new();
    for found in resolver.client.for_each(0..objects.len(), |at| resolver.find(&objects[at])).await
    {
        let Some((path, live)) = found? else { continue };
        if helm_release(&live) == release.as_deref()
            && live.annotation("meta.helm.sh/release-namespace") == Some(namespace)
        {
            entries.push(InventoryEntry {
                rank: plain_rank(path.api.group_kind()),
                object: path.reference(),
                uid: Some(live.uid().to_owned()),
                since_revision: 0,
                created: false,
                is_hook: false,
                is_owned: true,
            });
        }
    }
    Ok(entries)
}
