//! Reads the record that Helm keeps of a release, in Secrets of its namespace. Flux keeps it in the
//! namespace of the HelmRelease.

use std::collections::BTreeMap;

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

/// Flux gives each object of a HelmRelease this label.
const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";

pub struct HelmRecord {
    /// Where it is kept.
    pub namespace: String,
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
        let own = helm_secrets(resolver.job);
        let secrets = resolver.client.list(&own).await?;
        if !secrets.is_empty() {
            return Self::of(resolver, secrets, limits).await;
        }
        let mut elsewhere: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for secret in resolver.client.list_if_allowed(&Selection { namespace: None, ..own }).await?
        {
            elsewhere.entry(secret.text("metadata.namespace").to_owned()).or_default().push(secret);
        }
        elsewhere.retain(|namespace, _| resolver.grant.check_namespace(Some(namespace)).is_ok());
        for secrets in elsewhere.into_values() {
            match Self::of(resolver, secrets, limits).await {
                Ok(Some(record)) if !record.objects.is_empty() => return Ok(Some(record)),
                // Another team's release can have the same name, and any objects.
                Err(error)
                    if error.is(ErrorCode::Forbidden) || error.is(ErrorCode::InvalidManifest) => {}
                other => _ = other?,
            }
        }
        Ok(None)
    }

    async fn of(
        resolver: &Resolver<'_>,
        mut secrets: Vec<Value>,
        limits: Limits,
    ) -> Result<Option<Self>> {
        secrets.sort_by_key(number);
        let Some(newest) = secrets.last() else { return Ok(None) };
        let namespace = newest.text("metadata.namespace").to_owned();
        let read =
            |secret| block_in_place(|| manifests_in(secret, &resolver.job.namespace, limits));
        let deployed = secrets.iter().rfind(|secret| secret.label("status") == Some("deployed"));
        let manifests = deployed.map(read).transpose()?;

        let mut objects =
            live_objects(resolver, manifests.as_deref().unwrap_or_default(), &namespace).await?;
        // A revision that has failed since may have made further objects.
        if deployed != Some(newest) {
            objects.extend(live_objects(resolver, &read(newest)?, &namespace).await?);
        }
        let deployed_at = deployed.and_then(|secret| secret.time("metadata.creationTimestamp"));
        Ok(Some(Self {
            namespace,
            revision: number(newest),
            deployed: manifests,
            deployed_at,
            objects,
        }))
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
/// names this Helm release, and the place of a record that is in another namespace.
async fn live_objects(
    resolver: &Resolver<'_>,
    manifests: &[Manifest],
    kept_in: &str,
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
            && (kept_in == namespace || live.label(FLUX_NAMESPACE) == Some(kept_in))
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
