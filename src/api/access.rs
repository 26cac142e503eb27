//! Who is asking.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use jiff::Timestamp;
use landfall_core::text::{shorten, some_of};

use super::grants::Grants;
use super::middleware::Asker;
use super::{App, Code, Problem, Result};
use crate::auth::{CHOSEN_CALLER, Denial, Proof, Reloads, Sessions, Share, StreamPermit};

const USUAL_RATE: NonZeroU32 = NonZeroU32::new(500).unwrap();

/// Whoever has sent a request. Every route takes this, unless a share token may read it.
#[derive(Clone)]
pub struct Requester {
    pub grants: Grants,
    proof: Proof,
    chosen_caller: Option<String>,
}

impl FromRequestParts<Arc<App>> for Requester {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let requester = Self::of(parts, app).await?;
        match requester.share() {
            Some(_) => Err(Problem::forbidden("a share token only reads its one job")),
            None => Ok(requester),
        }
    }
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn proof_of(parts: &Parts, app: &Arc<App>) -> Result<Proof> {
    let bearer = bearer_token(&parts.headers);
    let mut query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let in_query = query.find(|(name, _)| name == "token").map(|(_, token)| token);
    if let Some(token) = in_query.as_deref().or(bearer.filter(|token| Share::is_token(token))) {
        return Ok(Proof::Share(Share::verify(token, &app.keyring.share_key())?));
    }
    match bearer.filter(|token| Sessions::is_token(token)) {
        Some(token) => resume_session(app, token).await,
        None => Ok(app.callers.authenticate(bearer).await?),
    }
}

async fn resume_session(app: &App, token: &str) -> Result<Proof> {
    let sessions = app.sessions.as_ref().ok_or(Denial::SessionOver)?;
    // Boxed, or every stream would have room for it.
    Ok(Box::pin(sessions.resume(token)).await?)
}

/// As the callers are configured now.
fn grants_of(app: &App, proof: &Proof, chosen: Option<&str>) -> Result<Grants> {
    let fitting = Grants::new(app.callers.grants_for(proof)).ok_or_else(|| proof.denial())?;
    let Some(chosen) = chosen else { return Ok(fitting) };
    let named = fitting.iter().filter(|grant| grant.caller == chosen).cloned().collect();
    Grants::new(named).ok_or_else(|| {
        Problem::forbidden(format!(
            "the token does not fit the caller {}; it fits {}",
            shorten(chosen, 64),
            some_of(fitting.iter().map(|grant| &grant.caller), 10)
        ))
    })
}

impl Requester {
    /// Takes a share token too.
    pub(super) async fn of(parts: &Parts, app: &Arc<App>) -> Result<Self> {
        let proof = proof_of(parts, app).await?;
        let chosen = parts.headers.get(CHOSEN_CALLER);
        let chosen_caller =
            chosen.map(|name| String::from_utf8_lossy(name.as_bytes()).into_owned());
        let grants = grants_of(app, &proof, chosen_caller.as_deref())?;
        if let Some(Asker(asker)) = parts.extensions.get() {
            _ = asker.set(Arc::clone(grants.first()));
        }
        let requester = Self { grants, proof, chosen_caller };
        requester.check_rate(app)?;
        Ok(requester)
    }

    fn check_rate(&self, app: &App) -> Result<()> {
        let caller = &self.grants.first().caller;
        // Those who were given a link must not use up the allowance of whoever gave it.
        let account = if self.share().is_some() { &format!("{caller} (shared)") } else { caller };
        let rate =
            app.limits.requests_per_second.or((!app.callers.is_open()).then_some(USUAL_RATE));
        if rate.is_some_and(|rate| !app.rates.admits(account, rate)) {
            let detail = "this caller is sending too many requests";
            return Err(Problem::overloaded(Code::RateLimited, detail));
        }
        Ok(())
    }

    pub fn share(&self) -> Option<&Share> {
        match &self.proof {
            Proof::Share(share) => Some(share),
            _ => None,
        }
    }

    /// Takes up the rights that hold now: a stream or a held poll can outlast those that it began
    /// with.
    pub async fn renew(&mut self, app: &App) -> Result<()> {
        if let Proof::Session { token, .. } = &self.proof {
            self.proof = resume_session(app, token).await?;
        }
        self.grants = grants_of(app, &self.proof, self.chosen_caller.as_deref())?;
        Ok(())
    }

    /// Takes one of the places for streams and held polls.
    pub fn acquire_stream(&self, app: &App) -> Result<StreamPermit> {
        let most = app.limits.streams;
        // Viewers must not keep a job's maker, or any other caller, from waiting for a result.
        let permit = if self.share().is_some() {
            app.streams.acquire("(viewers)", most, most.div_ceil(2))
        } else {
            app.streams.acquire(&self.grants.first().caller, most, app.callers.share_of(most))
        };
        let detail = "the server or this caller holds as many streams and polls as it may";
        permit.ok_or_else(|| Problem::overloaded(Code::TooManyStreams, detail))
    }

    pub fn validity(&self, app: &App) -> Validity {
        Validity { expiry: self.proof.expiry(), reloads: app.callers.reloads() }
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
