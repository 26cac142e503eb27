//! Who a credential stands for, and what it may do.

use axum::Json;
use landfall_core::effect::EffectKind;
use landfall_core::rights::{Grant, Right};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::Requester;
use super::params::Params;
use super::{App, AppState, Result};

#[derive(Serialize, ToSchema)]
pub struct Me {
    /// The first of `callers`.
    #[serde(flatten)]
    first: Caller,
    /// Who is behind it, by a verified OIDC token.
    actor: Option<String>,
    /// Every caller that the token fits. A request is made as the first that may make it, unless
    /// the header `Landfall-Caller` names one.
    callers: Vec<Caller>,
}

#[derive(Serialize, ToSchema)]
pub struct Caller {
    #[schema(example = "ci")]
    caller: String,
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

impl Caller {
    fn of(grant: &Grant, app: &App) -> Self {
        let configured = app.clusters.names().into_iter();
        Self {
            caller: grant.caller.clone(),
            rights: grant.rights.clone(),
            clusters: configured.filter(|cluster| grant.scope.has_cluster(cluster)).collect(),
            namespaces: grant.scope.namespaces.clone(),
            require_approval: grant.require_approval,
            approval_for: grant.approval_for.iter().collect(),
            sources: app.submitter.sources.catalog().usable_by(grant).map(str::to_owned).collect(),
        }
    }
}

/// Get the caller
///
/// It takes no right, so any credential that is accepted gets an answer.
#[utoipa::path(get, path = "/v1/me", tag = "clusters", responses((status = 200, description = "The caller.", body = Me)))]
pub async fn get_me(app: AppState, requester: Requester, params: Params) -> Result<Json<Me>> {
    params.finish()?;
    let grants = requester.grants;
    Ok(Json(Me {
        first: Caller::of(grants.first(), &app),
        actor: grants.first().actor.clone(),
        callers: grants.iter().map(|grant| Caller::of(grant, &app)).collect(),
    }))
}
