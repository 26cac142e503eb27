//! Who a credential stands for, and what it may do.

use axum::Json;
use landfall_core::effect::EffectKind;
use landfall_core::rights::Right;
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Caller;
use super::params::Params;
use super::{AppState, Result};

#[derive(Serialize, ToSchema)]
pub struct Me {
    #[schema(example = "ci")]
    caller: String,
    /// Who is behind it, by a verified OIDC token.
    actor: Option<String>,
    rights: Vec<Right>,
    /// The configured clusters that it may use.
    #[schema(example = json!(["default"]))]
    clusters: Vec<String>,
    /// Names in which `*` stands for any text. Null for all, with cluster-scoped objects.
    namespaces: Option<Vec<String>>,
    /// Whether someone else must approve its jobs that write.
    require_approval: bool,
    /// The effects for which someone else must approve its jobs. A cluster may add more.
    approval_for: Vec<EffectKind>,
    /// The configured sources that it may use.
    #[schema(example = json!(["shop"]))]
    sources: Vec<String>,
}

/// Get the caller
///
/// It takes no right, so any credential that is accepted gets an answer.
#[utoipa::path(get, path = "/v1/me", tag = "clusters", responses((status = 200, description = "The caller.", body = Me)))]
pub async fn get_me(app: AppState, caller: Caller, params: Params) -> Result<Json<Me>> {
    params.finish()?;
    let grant = &caller.0;
    let names = app.clusters.names();
    let configured = names.iter();
    Ok(Json(Me {
        caller: grant.caller.clone(),
        actor: grant.actor.clone(),
        rights: grant.rights.clone(),
        clusters: configured.filter(|cluster| grant.scope.has_cluster(cluster)).cloned().collect(),
        namespaces: grant.scope.namespaces.clone(),
        require_approval: grant.require_approval,
        approval_for: grant.approval_for.iter().collect(),
        sources: app.submitter.sources.catalog().usable_by(grant).map(str::to_owned).collect(),
    }))
}
