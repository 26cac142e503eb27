//! Finds the job that `from` names, and its input.

use landfall_core::job::{ErrorCode, Job, JobId, ReleaseId};
use landfall_core::manifest::Input;
use landfall_core::options::Reuse;
use landfall_core::rights::Grant;
use landfall_core::run::Error;
use landfall_store::Store;

use crate::worker::Result;

pub(super) fn not_found(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::NotFound, why)
}

/// A caller needs no right to read in order to reuse its own jobs, or those of the release that it deploys.
pub(super) async fn find(store: &Store, job: &Job, grant: &Grant, reuse: Reuse) -> Result<Job> {
    const PURPOSE: &str = "reusing the input of another release";
    let own_release = job.release_id();
    let id = match reuse {
        Reuse::Job(id) => id.into(),
        Reuse::Current => {
            let release =
                own_release.as_ref().ok_or_else(|| not_found("`from=current` needs `release`"))?;
            job_of_revision(store, job, release, None).await?
        }
        Reuse::Release { cluster, namespace, name, revision } => {
            let release = ReleaseId { cluster, namespace, name };
            if Some(&release) != own_release.as_ref() {
                grant.check_read(PURPOSE)?;
                grant.check_place(&release.cluster, &release.namespace)?;
            }
            job_of_revision(store, job, &release, revision).await?
        }
    };
    let earlier = store.jobs().parsed(&id, &grant.scope).await?;
    let earlier =
        earlier.ok_or_else(|| not_found("`from` names no job that the caller can see"))?;
    if earlier.created_by != grant.caller
        && (own_release.is_none() || earlier.release_id() != own_release)
    {
        grant.check_read(PURPOSE)?;
    }
    Ok(earlier)
}

async fn job_of_revision(
    store: &Store,
    job: &Job,
    release: &ReleaseId,
    number: Option<u32>,
) -> Result<JobId> {
    let history = store.history(release);
    let revision = match number {
        Some(number) => history.revision(number).await?.filter(|revision| !revision.is_delete),
        None if Some(release) == job.release_id().as_ref() => history.current().await?,
        // If its last deploy has failed, that must not quietly promote the one before.
        None => history.latest().await?,
    };
    revision.map(|revision| revision.job).ok_or_else(|| {
        not_found(match number {
            Some(number) => format!("the release {release} has no revision {number} with stored manifests"),
            None => format!(
                "the release {release} has no revision, or has been deleted; check its cluster and namespace, or deploy its manifests first"
            ),
        })
    })
}

/// Where only a job's objects are stored, they are its input.
pub(super) async fn input_of(store: &Store, job: &JobId) -> Result<Input, landfall_store::Error> {
    if let Some(input) = store.bundles().input(job).await? {
        return Ok(input);
    }
    let manifests = store.bundles().manifests(job).await?.unwrap_or_default();
    Ok(Input { manifests, ..Input::default() })
}
