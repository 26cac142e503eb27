//! Where a job's manifests have come from.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobId;

/// It is resolved once. An approval, a retry and a rollback keep to it, even if a tag has moved.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    /// The configured source, or a Git webhook that has its own repository.
    #[schema(example = "shop")]
    pub source: Option<String>,
    /// What was asked for.
    #[serde(rename = "ref")]
    #[schema(example = "main")]
    pub reference: Option<String>,
    pub commit: Option<String>,
    /// A chart's version, or an artifact's tag.
    pub version: Option<String>,
    /// That of a chart's archive in a Helm repository, or of the manifest in a registry.
    pub digest: Option<String>,
    /// The job whose inputs are reused.
    pub from: Option<JobId>,
}
