//! A job's objects, as they were sent or rendered.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use landfall_core::job::{Job, JobId, Phase};
use landfall_core::keyring::{Damaged, Keyring, SealedBundle};
use landfall_core::manifest::Bundle;
use landfall_core::object::ObjectRef;
use landfall_core::plan::render;
use landfall_core::redact;
use landfall_store as store;

use super::body::counted;
use super::job_reader::JobReader;
use super::jobs::poll;
use super::params::Params;
use super::problem::{Code, Details, Problem};
use super::{AppState, Result};

/// Until a job compares or waits, its namespaces are not all known, and so neither is who may see it.
fn has_objects(job: &Job) -> bool {
    !matches!(job.phase(), None | Some(Phase::Fetch | Phase::Render))
}

/// Get a job's manifests
///
/// The objects after rendering and overrides, as YAML documents. Secret values are masked.
#[utoipa::path(
    get, path = "/v1/jobs/{id}/manifests", tag = "jobs", security(("bearer" = []), ("share" = []), ()),
    params(
        ("id" = JobId, Path),
        ("wait" = Option<String>, Query, description = "Hold the answer until the objects are known.", example = "30s"),
    ),
    // Client generators drop an answer unless they know one of its types.
    responses(
        (status = 200, description = "The objects. It is empty for a job that names objects without manifests.", content(("application/yaml"), (String = "text/plain"))),
        (status = 408, description = "The objects are not known yet.", body = Details),
        (status = 409, description = "The job is a parent; its children have the manifests.", body = Details),
        (status = 422, description = "The job ended before its objects were known.", body = Details),
    ),
)]
pub async fn get_manifests(
    app: AppState,
    mut reader: JobReader,
    Path(id): Path<JobId>,
    params: Params,
) -> Result<Response> {
    let wait = params.only_wait()?;
    let job = poll(&app, &mut reader, &id, wait, |job| {
        Ok(job.is_finished || job.parse().map(|job| job.is_parent() || has_objects(&job))?)
    })
    .await?
    .parse()?;
    if job.is_parent() {
        return Err(Problem::wrong_state(
            job,
            "it is a parent, and each of its `children` has its own manifests",
        ));
    }
    if !has_objects(&job) {
        let early = Problem::new(Code::NotPlanned, "the objects are not known yet; add wait=30s")
            .retry_soon();
        return Err(if job.state().is_finished() {
            Problem::unsuccessful(job)
        } else {
            early.with_job(job)
        });
    }

    let size = app.store.bundles().size(&id).await?;
    let mut reservation = app.reserve(&app.memory.transfers, size).await?;
    let (text, objects) = match app.store.bundles().sealed_bundle(&id).await? {
        Some(sealed) => {
            let (keyring, permit) = (app.keyring.clone(), app.memory.large_work_for(size).await);
            let namespace = job.namespace.clone();
            app.run_blocking(move || (write(sealed, &keyring, &namespace), permit).0)
                .await?
                .map_err(store::Error::from)?
        }
        None => Default::default(),
    };
    if reader.may_be_stranger_to(&job) {
        reader.check_may_see(&app, &job, &job, &objects).await?;
    }
    reservation.resize(text.len());
    Ok(([(header::CONTENT_TYPE, "application/yaml")], counted(text.into(), reservation))
        .into_response())
}

/// The YAML, and the objects that it shows.
fn write(
    sealed: SealedBundle,
    keyring: &Keyring,
    namespace: &str,
) -> Result<(String, Vec<ObjectRef>), Damaged> {
    let objects = keyring.unseal_bundle::<Bundle>(sealed)?.into_objects().unwrap_or_default();
    let document = |object| format!("---\n{}", render::yaml(Some(&object)));
    let shown = objects.manifests.iter().map(|manifest| manifest.reference(namespace)).collect();
    Ok((redact::masked_objects(objects.manifests).map(document).collect(), shown))
}
