//! The clusters that a caller may use.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use futures::future::join_all;
use landfall_core::effect::EffectKind;
use landfall_engine::cluster::{Cluster, ClusterSettings};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Requester;
use super::params::Params;
use super::{AppState, Result};

pub(super) const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

#[derive(Serialize, ToSchema)]
pub struct ClusterList {
    items: Vec<ClusterStatus>,
}

#[derive(Serialize, ToSchema)]
struct ClusterStatus {
    #[schema(example = "default")]
    name: String,
    /// The namespace of jobs that name none.
    #[schema(example = "default")]
    default_namespace: String,
    /// By which `ring` can select it.
    #[schema(example = json!({"tier": "prod"}))]
    labels: BTreeMap<String, String>,
    /// The cluster that must have verified whatever is deployed to this one.
    require_from: Option<String>,
    /// The effects for which someone other than its caller must approve a plan.
    approval_for: Vec<EffectKind>,
    reachable: bool,
    #[schema(example = "v1.34.3")]
    version: Option<String>,
    /// Why it is not reachable.
    error: Option<String>,
}

/// List clusters
///
/// Asks each for its version, and waits two seconds at most.
#[utoipa::path(get, path = "/v1/clusters", tag = "clusters", responses((status = 200, description = "The clusters that the caller may use.", body = ClusterList)))]
pub async fn list_clusters(
    app: AppState,
    requester: Requester,
    params: Params,
) -> Result<Json<ClusterList>> {
    let readers = requester.grants.allowed(|grant| grant.check_read("listing clusters"))?;
    params.finish()?;
    let connect = |name: &String| {
        let grant = readers.iter().find(|grant| grant.scope.has_cluster(name))?;
        app.clusters.get(name, grant.impersonate.as_ref())
    };
    let clusters: Vec<_> = app.clusters.names().iter().filter_map(connect).collect();
    let probes: Vec<_> = clusters
        .iter()
        .map(|cluster| probe(cluster, app.clusters.settings(&cluster.destination.cluster)))
        .collect();
    Ok(Json(ClusterList { items: join_all(probes).await }))
}

async fn probe(cluster: &Cluster, settings: Option<ClusterSettings>) -> ClusterStatus {
    let ClusterSettings { labels, require_from, approval_for } = settings.unwrap_or_default();
    let version = cluster.probe(TIME_TO_ANSWER).await;
    ClusterStatus {
        name: cluster.destination.cluster.clone(),
        default_namespace: cluster.destination.default_namespace.clone(),
        labels,
        require_from,
        approval_for: approval_for.iter().collect(),
        reachable: version.is_ok(),
        error: version.as_ref().err().cloned(),
        version: version.ok(),
    }
}
