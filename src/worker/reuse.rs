//! What must hold before a job takes up the input of an earlier one.

use futures::future::try_join_all;
use landfall_core::job::{Job, JobId};
use landfall_core::manifest::Input;
use landfall_core::object::ObjectRef;
use landfall_core::rights::Grant;
use landfall_engine::cluster::Exposure;
use serde_json::json;

use super::history::if_readable;
use super::{Result, Worker};

/// What a caller can get out of a stored input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// The objects that the earlier job has made of it.
    Objects,
    /// With values or a path of its own, also the files and values that those objects do not show.
    Everything,
}

impl Worker {
    /// Where only a job's objects are stored, they are its input.
    pub(super) async fn reusable_input(&self, job: &JobId) -> Result<Input> {
        Ok(match self.input_of(job).await? {
            Some(input) => input,
            None => Input {
                manifests: self.manifests_of(job).await?.unwrap_or_default(),
                ..Input::default()
            },
        })
    }

    /// Having made the earlier job proves nothing: a retry or a rollback copies an input before the
    /// cluster is asked.
    pub(super) async fn check_may_reuse(
        &self,
        earlier: &Job,
        grant: &Grant,
        reach: Reach,
    ) -> Result<()> {
        if grant.impersonate.is_none() {
            return Ok(());
        }
        let origins = match earlier.is_parent() {
            true => self.retry_store(|| self.store.jobs().children(&earlier.id)).await?,
            false => vec![earlier.clone()],
        };
        let mut objects = Vec::new();
        for origin in &origins {
            objects.push(self.guarding_objects(origin, reach).await?);
        }
        let checks = origins.iter().zip(&objects).map(|(origin, objects)| {
            self.clusters.check_may_read(grant, &origin.cluster, objects, Exposure::Whole)
        });
        let remedy =
            format!("reusing job {} takes the right to read its objects there", earlier.id);
        try_join_all(checks).await.map(drop).map_err(|refusal| refusal.and(remedy).into())
    }

    /// What is not known to be harmless counts as a Secret in the job's namespace, where Helm would
    /// keep it.
    async fn guarding_objects(&self, job: &Job, reach: Reach) -> Result<Vec<ObjectRef>> {
        let manifests = if_readable(self.manifests_of(&job.id).await)?.unwrap_or_default();
        let mut objects =
            Vec::from_iter(manifests.iter().map(|manifest| manifest.reference(&job.namespace)));
        if objects.is_empty() || reach == Reach::Everything {
            let any = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": job.namespace}});
            objects.push(ObjectRef::of(&any));
        }
        Ok(objects)
    }
}
