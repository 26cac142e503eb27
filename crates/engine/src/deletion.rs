//! What every delete has in common: the guards, with the facts that they need from the cluster.

use landfall_core::health;
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Object};
use landfall_core::plan::guards::{Deletion, Permissions, Purpose};
use landfall_core::plan::removal;
use serde_json::Value;

use super::{Client, Result};
use crate::cluster::{PropagationPolicy, Selection};

pub(super) async fn reason_to_keep(
    client: &Client,
    live: &Value,
    purpose: Purpose<'_>,
    permissions: Permissions,
) -> Result<Option<String>> {
    let mut deletion = Deletion { live, purpose, permissions, loss: None };
    if deletion.protects_data() {
        deletion.loss = loss(client, live).await?;
    }
    Ok(deletion.reason_to_keep())
}

/// The data that would be lost by deleting an object.
async fn loss(client: &Client, live: &Value) -> Result<Option<String>> {
    let plain = removal::data_at_stake(live).map(str::to_owned);
    if plain.is_some() || object::is_built_in(live.group_kind().0) {
        return Ok(plain);
    }
    // A cluster-scoped object can own a claim in any namespace.
    let namespace = live.text("metadata.namespace");
    let within = |kind, plural| Selection {
        namespace: (!namespace.is_empty()).then(|| namespace.to_owned()),
        ..Selection::all(&ApiResource::namespaced(kind, "v1", plural), namespace)
    };
    let claims = within(object::PVC, "persistentvolumeclaims");
    let sets = within(object::STATEFUL_SET, "statefulsets");
    match tokio::try_join!(client.list(&claims), client.list(&sets)) {
        Ok((claims, sets)) => Ok(removal::dependent_claim(live.uid(), &claims, &sets)
            .map(|claim| format!("the claim {claim}"))),
        Err(error) if error.is_api_error() => {
            Ok(Some("any claims that it owns, which the account may not list".to_owned()))
        }
        Err(error) => Err(error),
    }
}

/// A workload is gone only once its pods are. So is a run, or the next one of its name could take
/// the results of what this one has left: Tekton finds a PipelineRun's TaskRuns by name.
pub(super) fn usual_propagation(live: &Value) -> PropagationPolicy {
    match live.group_kind() {
        kind if kind != object::POD && object::is_workload(kind) => PropagationPolicy::Foreground,
        _ if health::is_custom_run(live) => PropagationPolicy::Foreground,
        _ => PropagationPolicy::Background,
    }
}
