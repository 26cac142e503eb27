//! The clusters of a job with `ring` that have the same plan, which its diff shows once.

use landfall_core::job::{Failure, JobId, Summary};
use landfall_core::object::json;
use landfall_core::plan::render;
use landfall_core::text::{count, shorten, some_of};
use serde::Serialize;
use utoipa::ToSchema;

use super::diff_pages::{PIECE_BYTES, with_changes};
use super::{App, Result};

#[derive(Clone, Serialize, ToSchema)]
pub struct PlanGroup {
    pub clusters: Vec<String>,
    /// One of the jobs that have this plan.
    pub job: JobId,
    /// Null if they have no plan.
    pub changed: Option<bool>,
    /// That of one cluster.
    summary: Summary,
    /// Why they have no plan.
    error: Option<Failure>,
}

impl PlanGroup {
    /// `2 clusters (a, b): 1 to update`, with `most` names.
    pub fn heading(&self, most: usize) -> String {
        let plan = match (self.changed, &self.error) {
            (Some(_), _) => render::headline(&self.summary),
            (None, Some(error)) => format!("no plan: {}", shorten(&error.message, 500)),
            (None, None) => "no plan".to_owned(),
        };
        format!(
            "{} ({}): {plan}",
            count(self.clusters.len(), "cluster"),
            some_of(&self.clusters, most)
        )
    }
}

/// In the order of the rings. Clusters with no plan are together if they have the same error.
pub async fn of(app: &App, parent: &JobId) -> Result<Vec<PlanGroup>> {
    let mut groups: Vec<(String, PlanGroup)> = Vec::new();
    for job in app.store.jobs().children(parent).await? {
        let error = job.error.filter(|_| job.changed.is_none());
        let mut digests = Vec::new();
        for page in app.store.jobs().diff_pages(&job.id, PIECE_BYTES).await? {
            let _reservation = app.reserve(&app.memory.transfers, page.bytes).await?;
            digests = with_changes(app, &job.id, &page, digests, |digests, change| {
                digests.push(render::digest(change))
            })
            .await?;
        }
        let key = json::fingerprint(&(job.changed, &error, digests));
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.clusters.push(job.cluster),
            None => groups.push((
                key,
                PlanGroup {
                    clusters: vec![job.cluster],
                    job: job.id,
                    changed: job.changed,
                    summary: job.summary,
                    error,
                },
            )),
        }
    }
    Ok(groups.into_iter().map(|(_, group)| group).collect())
}
