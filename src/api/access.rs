//! Who is asking, and whether they may.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;

use super::{App, Code, Problem, Result};
use crate::auth::{Denial, Share};
use crate::job::{Grant, JobId, Right};
use crate::store::StoredJob;

const USUAL_RATE: NonZeroU32 = NonZeroU32::new(500).unwrap();

/// A caller with its own credential. Every route that is not one job's to read takes this.
pub struct Caller(pub Arc<Grant>);

/// A caller, or the holder of a share token.
pub struct Reader {
    grant: Arc<Grant>,
    share: Option<Share>,
    /// A caller that submits or cancels a job gets it in the answer, even without `read`.
    is_acting: bool,
}

impl FromRequestParts<Arc<App>> for Reader {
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

        let reader = match in_query.as_deref().or(bearer.filter(|token| Share::is_token(token))) {
            Some(token) => {
                let share = Share::verify(token, &app.store.share_key())?;
                let grant = app
                    .callers
                    .grant(&share.by)
                    .ok_or(Denial::Refused("the caller who shared the job is gone"))?;
                Self { grant, share: Some(share), is_acting: false }
            }
            None => Self {
                grant: app.callers.authenticate(bearer).await?,
                share: None,
                is_acting: false,
            },
        };
        // Those who were given a link must not use up the allowance of whoever gave it.
        let account = if reader.share.is_some() {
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
        match Reader::from_request_parts(parts, app).await? {
            Reader { grant, share: None, .. } => Ok(Self(grant)),
            _ => Err(Problem::forbidden("a share token only reads its one job")),
        }
    }
}

impl Caller {
    pub fn require(&self, right: Right, purpose: &str) -> Result<()> {
        self.0.require(right, purpose).map_err(Problem::forbidden)
    }

    /// A job outside the caller's scope does not exist for it.
    pub async fn job(&self, app: &App, id: &JobId) -> Result<StoredJob> {
        app.store.job(id, &self.0.scope).await?.ok_or_else(|| Problem::no_such("job"))
    }
}

impl Reader {
    pub fn acting(caller: &Caller) -> Self {
        Self { grant: Arc::clone(&caller.0), share: None, is_acting: true }
    }

    /// Reads a job with the rights that hold now: a stream or a held poll can outlast them.
    pub async fn job(&mut self, app: &App, id: &JobId) -> Result<StoredJob> {
        let grant = app
            .callers
            .grant(&self.grant.caller)
            .filter(|_| !self.share.as_ref().is_some_and(Share::has_expired));
        self.grant = grant.ok_or(Denial::Refused("it has expired or been withdrawn"))?;
        if self.share.as_ref().is_some_and(|share| share.job != *id) {
            return Err(Problem::no_such("job"));
        }
        let caller = Caller(Arc::clone(&self.grant));
        if !self.is_acting {
            caller.require(Right::Read, "reading a job")?;
        }
        caller.job(app, id).await
    }

    pub fn caller(&self) -> &str {
        &self.grant.caller
    }

    pub fn may_see_logs(&self) -> bool {
        self.share.is_none() && self.grant.has(Right::Logs)
    }
}
