//! Making jobs: from an upload, or from an earlier job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;

use super::access::{Caller, JobReader};
use super::body::Received;
use super::body_schemas::{File, Form, JobRequest};
use super::jobs::{answer_with_result, document, hold_until};
use super::params::Params;
use super::problem::Details;
use super::{App, AppState, Code, Problem, Result, audit};
use crate::job::{
    Action, BadOption, Destination, Grant, Job, JobId, Options, RawOptions, Right, unknown_choice,
};
use crate::manifest::{Bundle, Limits, Rejection, Upload};
use crate::object::{Object, json};
use crate::store::{Idempotency, NewJob, Submitted};

/// Submit a job
///
/// The body is YAML or JSON manifests, a tar, tar.gz or zip of a folder, a multipart form of such
/// files, or the JSON form. Its kind is told from its bytes. Once this answers, the job is on disk.
#[utoipa::path(
    post, path = "/v1/jobs", tag = "jobs",
    params(
        Options,
        ("wait" = Option<String>, Query, description = "Hold the answer until the job has finished, for at most this long.", example = "10m"),
        ("Idempotency-Key" = Option<String>, Header, description = "The same request with the same key gives the first job again."),
    ),
    request_body(content(
        (JobRequest = "application/json", example = json!({"action": "diff", "namespace": "shop", "manifests": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: tides\n"})),
        (File = "application/octet-stream"),
        (Form = "multipart/form-data"),
    )),
    responses(
        (status = 202, description = "The job is accepted.", body = Job, headers(("Location" = String))),
        (status = 200, description = "With `wait`: the job has succeeded.", body = Job),
        (status = 408, description = "The body stopped arriving, and no job was made.", body = Details),
        (status = 409, description = "With `wait`: the job has not finished yet, and goes on.", body = Details),
        (status = 413, description = "The bundle is over a limit.", body = Details),
        (status = 415, description = "The Content-Encoding is not gzip.", body = Details),
        (status = 422, description = "The bundle is bad and no job was made; or, with `wait`, the job has failed.", body = Details),
    ),
)]
pub async fn submit_job(
    app: AppState,
    caller: Caller,
    mut params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let wait = params.duration("wait")?;
    let (pairs, known) = params.rest();
    let given = RawOptions::from_query(&pairs, &known)?;
    let key = idempotency_key(&headers)?;
    if ![Right::Diff, Right::Deploy, Right::Delete].into_iter().any(|right| caller.0.has(right)) {
        return Err(Problem::forbidden(format!(
            "submitting a job takes the right `diff`, `deploy` or `delete`, which the caller {} has not",
            caller.0.caller
        )));
    }
    let body = Received::read(&app, &headers, body).await?;
    let submission =
        Submission { app: Arc::clone(&app), grant: Arc::clone(&caller.0), given, key, body };
    let new = submission.into_job().await?;
    accept(&app, &caller, new, wait).await
}

/// A request to `POST /v1/jobs` that has arrived whole.
#[derive(Clone)]
struct Submission {
    app: Arc<App>,
    grant: Arc<Grant>,
    given: RawOptions,
    key: Option<String>,
    body: Received,
}

impl Submission {
    /// Only parsing tells how much a body unpacks to. Most are small, and need not take turns.
    async fn into_job(self) -> Result<NewJob> {
        const SMALL_BYTES: usize = 8 << 20;
        let (app, limits) = (Arc::clone(&self.app), self.app.limits.of_uploads());
        if self.body.bytes.len() < SMALL_BYTES / 4 {
            let attempt = self.clone();
            match app.run_blocking(move || attempt.parse(limits.within(SMALL_BYTES))).await? {
                Err(problem) if problem.is(Code::TooLarge) => {}
                outcome => return outcome,
            }
        }
        app.run_blocking_large(move || self.parse(limits)).await?
    }

    fn parse(self, limits: Limits) -> Result<NewJob> {
        let Self { app, grant, mut given, key, body } = self;
        let upload = body.take_apart(&limits)?;
        given.add_members(&upload.members)?;
        let mut new = new_job(&app, &grant, given.finish(upload.has_files())?)?;
        let options = json::text(&new.job.options);
        let files = upload.parts.iter().chain(&upload.values).map(|part| &part.bytes[..]);
        let pieces = files.chain([options.as_bytes()]);
        new.idempotency = key.map(|key| Idempotency { key, digest: app.keyring.digest(pieces) });
        let bundle = read_bundle(upload, &new.job, limits)?;
        new.namespaces = named_namespaces(&bundle, &grant)?;
        (new.is_template, new.bundle_size) = (!matches!(bundle, Bundle::Objects(_)), bundle.size());
        new.bundle = (new.is_template || !bundle.known_manifests().is_empty())
            .then(|| app.keyring.seal_bundle(&bundle));
        Ok(new)
    }
}

/// Retry a job
///
/// Makes a new job from a finished one's bundle and options, with the rights of whoever asks.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/retry", tag = "jobs",
    params(
        ("id" = JobId, Path),
        ("wait" = Option<String>, Query, description = "Hold the answer until the new job has finished, for at most this long."),
        ("Idempotency-Key" = Option<String>, Header, description = "The same request with the same key gives the first job again."),
    ),
    responses(
        (status = 202, description = "The new job is accepted.", body = Job, headers(("Location" = String))),
        (status = 200, description = "With `wait`: the new job has succeeded.", body = Job),
        (status = 409, description = "The job has not finished; or, with `wait`, the new one has not.", body = Details),
        (status = 422, description = "The key was used for another request; or, with `wait`, the new job has failed.", body = Details),
    ),
)]
pub async fn retry_job(
    app: AppState,
    caller: Caller,
    Path(id): Path<JobId>,
    mut params: Params,
    headers: HeaderMap,
) -> Result<Response> {
    let wait = params.duration("wait")?;
    params.finish()?;
    caller.require(Right::Read, "retrying a job")?;
    let earlier = Problem::unless_known(caller.job(&app, &id).await?.parse()?)?;
    // The default namespace may have changed since.
    let options = Options { namespace: Some(earlier.namespace.clone()), ..earlier.options.clone() };
    let mut new = new_job(&app, &caller.0, options)?;
    if !earlier.state().is_finished() {
        return Err(Problem::wrong_state(earlier, "only a finished job can be retried"));
    }
    new.server = app.store.server_of(&id).await?.unwrap_or(new.server);
    if earlier.action != Action::Rollback {
        let turn = app.memory.turn_for_large_work().await;
        new.bundle = app.store.bundle(&id).await?;
        if new.bundle.is_none() && earlier.needs_bundle() {
            let detail = "the job's bundle is not stored any more; post the manifests again";
            return Err(Problem::new(Code::NotFound, detail));
        }
        if let Some(sealed) = new.bundle.clone() {
            let keyring = app.keyring.clone();
            let describe = move || {
                (
                    keyring
                        .unseal_bundle(sealed)
                        .map(|bundle| (!matches!(bundle, Bundle::Objects(_)), bundle.size())),
                    turn,
                )
                    .0
            };
            (new.is_template, new.bundle_size) =
                app.run_blocking(describe).await?.map_err(crate::store::Error::from)?;
        }
    }
    new.idempotency = idempotency_key(&headers)?.map(|key| Idempotency {
        key,
        digest: app.keyring.digest([b"retry", id.as_str().as_bytes()]),
    });
    (new.job.retry_of, new.job.restores_revision) = (Some(id), earlier.restores_revision);
    accept(&app, &caller, new, wait).await
}

/// A job with no bundle yet, if the caller may run it.
pub(super) fn new_job(app: &App, grant: &Grant, mut options: Options) -> Result<NewJob> {
    let name = options.cluster.as_deref().unwrap_or("default");
    let usable: Vec<&Destination> = app
        .clusters
        .destinations()
        .filter(|destination| grant.scope.has_cluster(&destination.cluster))
        .collect();
    let Some(destination) = usable.iter().find(|destination| destination.cluster == name) else {
        let names: Vec<&str> =
            usable.iter().map(|destination| destination.cluster.as_str()).collect();
        let exists = app.clusters.destinations().any(|destination| destination.cluster == name);
        return Err(if options.cluster.is_none() && !exists {
            Problem::bad_option(format!(
                "no cluster is called `default`, so name one with `cluster`: {}",
                names.join(", ")
            ))
        } else if grant.scope.has_cluster(name) {
            unknown_choice("cluster", name, &names).into()
        } else {
            Problem::forbidden(format!(
                "the caller {} may not use the cluster {name}; it may use [{}]",
                grant.caller,
                names.join(", ")
            ))
        });
    };
    let receivers: Vec<&str> = app.webhooks.receivers.keys().map(String::as_str).collect();
    if let Some(unknown) =
        options.callbacks().iter().find(|name| !receivers.contains(&name.as_str()))
    {
        let BadOption(why) = unknown_choice("callback", unknown, &receivers);
        return Err(Problem::bad_option(format!(
            "{why}. A callback is the name of a configured receiver, never a URL"
        )));
    }
    if grant.require_approval && options.action().writes() {
        options.approval = Some(true);
    }
    let job = Job::new(options, destination, &grant.caller, Timestamp::now());
    grant.check(&job).map_err(Problem::forbidden)?;
    Ok(NewJob::new(job, destination.server.clone()))
}

fn read_bundle(upload: Upload, job: &Job, limits: Limits) -> Result<Bundle, Rejection> {
    let options = &job.options;
    if upload.has_files() || options.path.is_some() {
        return upload.into_bundle(options.path.as_deref(), &job.namespace, limits);
    }
    if !job.needs_bundle() {
        return Ok(Vec::new().into());
    }
    let otherwise = match job.action {
        Action::Wait => ", or name objects with `resource`",
        Action::Delete => ", name objects with `resource`, or delete a whole release with all=true",
        _ => "",
    };
    Err(Rejection::of_file(
        "body",
        format!(
            "the body is empty, as curl sends it when a file is missing; send manifests with `--data-binary @FILE`{otherwise}"
        ),
    ))
}

/// The namespaces that manifests name. One outside the caller's scope is refused at once.
fn named_namespaces(bundle: &Bundle, grant: &Grant) -> Result<BTreeSet<String>> {
    let named = bundle
        .known_manifests()
        .iter()
        .map(|manifest| (manifest.object.text("metadata.namespace"), &manifest.source));
    let checked =
        named.filter(|(namespace, _)| !namespace.is_empty()).map(|(namespace, source)| {
            let allowed = grant.scope.check_namespace(Some(namespace));
            allowed
                .map(|()| namespace.to_owned())
                .map_err(|why| Problem::forbidden(format!("{source}: {why}")))
        });
    checked.collect()
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value
        .to_str()
        .ok()
        .map(|key| key.trim_matches('"'))
        .filter(|key| (1..=255).contains(&key.len()));
    key.map(|key| Some(key.to_owned())).ok_or_else(|| {
        Problem::bad_request("an Idempotency-Key has 1 to 255 printable ASCII characters")
    })
}

/// Stores a job, and returns its id or that of the job which the same request made before.
pub(super) async fn enqueue(app: &App, grant: &Grant, mut new: NewJob) -> Result<JobId> {
    let job = new.job.clone();
    // So that narrower callers do not see it while it is queued. Its own caller must, to read why it fails.
    if let Some(release) = job.release_id().filter(|_| job.action != Action::Wait) {
        let is_own = |namespace: &String| {
            grant
                .scope
                .check_namespace(Some(namespace.as_str()).filter(|name| !name.is_empty()))
                .is_ok()
        };
        new.namespaces.extend(app.store.namespaces_of(&release).await?.into_iter().filter(is_own));
    }
    new.namespaces.remove(&job.namespace);
    let most = app.limits.unfinished_jobs;
    match app.store.submit(new, most, app.share_of(most)).await? {
        Submitted::Created => {
            audit("submit", &job.created_by, &job);
            Ok(job.id)
        }
        Submitted::Repeated(id) => Ok(id),
        Submitted::KeyReused => {
            let detail = "this Idempotency-Key was used for a request with another body or other options; use a new key";
            Err(Problem::new(Code::IdempotencyKeyReused, detail))
        }
        Submitted::OlderReplica => {
            let detail = "an older replica of landfall is still running, and would pass over this job's `settle` or \
                          `restart`; send it again once the upgrade is over, or leave them out";
            Err(Problem::new(Code::Upgrading, detail).retry_soon())
        }
        Submitted::QueueFull => Err(Problem::overloaded(
            Code::QueueFull,
            "the server or this caller has as many unfinished jobs as it may",
        )),
    }
}

async fn accept(
    app: &App,
    caller: &Caller,
    new: NewJob,
    wait: Option<Duration>,
) -> Result<Response> {
    // Taken first: once the job exists, no answer may invite the client to post it again.
    let _permit = wait.map(|_| JobReader::acting(caller).acquire_stream(app)).transpose()?;
    let fresh = new.job.clone();
    let id = enqueue(app, &caller.0, new).await?;
    let location = [(header::LOCATION, format!("/v1/jobs/{id}"))];
    let answer = match wait {
        None if id == fresh.id => {
            (StatusCode::ACCEPTED, document(json::text(&fresh))).into_response()
        }
        None => {
            (StatusCode::ACCEPTED, document(caller.job(app, &id).await?.document)).into_response()
        }
        Some(wait) => {
            let held = hold_until(app, &mut JobReader::acting(caller), &id, wait, |job| {
                Ok(job.is_finished)
            })
            .await;
            match held {
                // A 503 would have curl post it again.
                Err(problem) if problem.is(Code::StorageUnavailable) && id == fresh.id => {
                    Problem::not_finished(StatusCode::CONFLICT, fresh).into_response()
                }
                held => held
                    .and_then(|job| answer_with_result(job, StatusCode::CONFLICT))
                    .into_response(),
            }
        }
    };
    Ok((location, answer).into_response())
}
