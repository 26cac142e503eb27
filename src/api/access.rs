//! Who is asking, and whether they may.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use jiff::Timestamp;
use landfall_core::job::{ErrorCode, Job, JobId, Resource};
use landfall_core::object::ObjectRef;
use landfall_core::rights::Grant;
use landfall_engine::cluster::Exposure;
use landfall_store::StoredJob;

use super::middleware::Asker;
use super::{App, Code, Problem, Result};
use crate::auth::{Denial, Proof, Reloads, Share, StreamPermit};

const USUAL_RATE: NonZeroU32 = NonZeroU32::new(500).unwrap();

/// A caller with its own credential. Every route takes this, unless a share token may read it.
pub struct Caller(pub Arc<Grant>, Proof);

/// A caller, or the holder of a share token.
pub struct JobReader {
    grant: Arc<Grant>,
    proof: Proof,
    /// A caller that submits or cancels a job gets it in the answer, even without `read`.
    is_acting: bool,
}

impl FromRequestParts<Arc<App>> for JobReader {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let authorization = parts
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = authorization
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let mut query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let in_query = query.find(|(name, _)| name == "token").map(|(_, token)| token);

        let (grant, proof) =
            match in_query.as_deref().or(bearer.filter(|token| Share::is_token(token))) {
                Some(token) => {
                    let proof = Proof::Share(Share::verify(token, &app.keyring.share_key())?);
                    let grant = app.callers.grant_for(&proof);
                    (grant.ok_or(Denial::Refused("the caller who shared the job is gone"))?, proof)
                }
                None => app.callers.authenticate(bearer).await?,
            };
        if let Some(Asker(asker)) = parts.extensions.get() {
            _ = asker.set(proof.with_actor(Arc::clone(&grant)));
        }
        let reader = Self { grant, proof, is_acting: false };
        // Those who were given a link must not use up the allowance of whoever gave it.
        let account = if reader.is_viewer() {
            &format!("{} (shared)", reader.grant.caller)
        } else {
            &reader.grant.caller
        };
        let rate =
            app.limits.requests_per_second.or((!app.callers.is_open()).then_some(USUAL_RATE));
        if rate.is_some_and(|rate| !app.rates.admits(account, rate)) {
            return Err(Problem::overloaded(
                Code::RateLimited,
                "this caller is sending too many requests",
            ));
        }
        Ok(reader)
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match JobReader::from_request_parts(parts, app).await? {
            JobReader { proof: Proof::Share(_), .. } => {
                Err(Problem::forbidden("a share token only reads its one job"))
            }
            JobReader { grant, proof, .. } => Ok(Self(proof.with_actor(grant), proof)),
        }
    }
}

impl Caller {
    /// A job outside the caller's scope does not exist for it.
    pub async fn job(&self, app: &App, id: &JobId) -> Result<StoredJob> {
        app.store.jobs().get(id, &self.0.scope).await?.ok_or_else(|| Problem::no_such("job"))
    }

    pub async fn parsed_job(&self, app: &App, id: &JobId) -> Result<Job> {
        Ok(self.job(app, id).await?.parse()?)
    }
}

impl JobReader {
    pub fn acting(caller: &Caller) -> Self {
        Self { grant: Arc::clone(&caller.0), proof: caller.1.clone(), is_acting: true }
    }

    /// The rights that hold now: a stream or a held poll can outlast those that it began with.
    pub fn renew(&mut self, app: &App) -> Result<&Grant> {
        let grant = app.callers.grant_for(&self.proof);
        self.grant = grant.ok_or(Denial::Refused("it has expired or been withdrawn"))?;
        Ok(&self.grant)
    }

    pub async fn job(&mut self, app: &App, id: &JobId) -> Result<StoredJob> {
        self.renew(app)?;
        if matches!(&self.proof, Proof::Share(share) if share.job != *id) {
            return Err(Problem::no_such("job"));
        }
        if !self.is_acting {
            self.grant.check_read("reading a job")?;
        }
        app.store.jobs().get(id, &self.grant.scope).await?.ok_or_else(|| Problem::no_such("job"))
    }

    /// Takes one of the places for streams and held polls.
    pub fn acquire_stream(&self, app: &App) -> Result<StreamPermit> {
        let most = app.limits.streams;
        // Viewers must not keep a job's maker, or any other caller, from waiting for a result.
        let permit = if self.is_viewer() {
            app.streams.acquire("(viewers)", most, most.div_ceil(2))
        } else {
            app.streams.acquire(&self.grant.caller, most, app.callers.share_of(most))
        };
        let detail = "the server or this caller holds as many streams and polls as it may";
        permit.ok_or_else(|| Problem::overloaded(Code::TooManyStreams, detail))
    }

    pub fn validity(&self, app: &App) -> Validity {
        Validity { expiry: self.proof.expiry(), reloads: app.callers.reloads() }
    }

    /// Whether its Kubernetes user may be unable to read the objects that `job` has stored. A plan
    /// has read them as the job's own caller.
    pub fn is_stranger_to(&self, job: &Job) -> bool {
        let has_read_them = job.created_by == self.grant.caller && job.changed.is_some();
        self.grant.impersonate.is_some() && !has_read_them
    }

    /// For a stranger who would see these objects of a job.
    pub async fn check_may_see(&self, app: &App, job: &Job, objects: &[ObjectRef]) -> Result<()> {
        let check =
            app.clusters.check_may_read(&self.grant, &job.cluster, objects, Exposure::Masked);
        check.await.map_err(|refusal| match refusal.code {
            ErrorCode::Forbidden => {
                Problem::forbidden(format!("{}, so it may not see this job's", refusal.message))
            }
            _ => Problem::new(Code::ClusterUnavailable, refusal.message),
        })
    }

    pub fn may_see_all_logs(&self) -> bool {
        self.may_see_logs() && self.grant.impersonate.is_none()
    }

    /// Takes the pod logs out of one of a job's objects, unless it could read them itself.
    pub async fn drop_forbidden_logs(
        &self,
        app: &App,
        job: &StoredJob,
        resource: &mut Resource,
    ) -> Result<()> {
        if resource.has_logs() && !self.may_see_logs_of(app, &job.parse()?, &resource.object).await
        {
            resource.drop_logs();
        }
        Ok(())
    }

    async fn may_see_logs_of(&self, app: &App, job: &Job, object: &ObjectRef) -> bool {
        let objects = std::slice::from_ref(object);
        let check = app.clusters.check_may_read(&self.grant, &job.cluster, objects, Exposure::Logs);
        self.may_see_logs() && (job.created_by == self.grant.caller || check.await.is_ok())
    }

    fn may_see_logs(&self) -> bool {
        !self.is_viewer() && self.grant.may_see_logs()
    }

    fn is_viewer(&self) -> bool {
        matches!(self.proof, Proof::Share(_))
    }
}

/// How long a stream's credential holds.
pub struct Validity {
    expiry: Option<Timestamp>,
    reloads: Reloads,
}

impl Validity {
    pub fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }

    /// Waits until the credential has to be checked again.
    pub async fn may_have_ended(&mut self) {
        let Some(expiry) = self.expiry else { return self.reloads.next().await };
        let left = expiry.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        _ = tokio::time::timeout(left, self.reloads.next()).await;
    }
}
