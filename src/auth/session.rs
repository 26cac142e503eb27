//! Sessions. Each is kept in the database, so that every replica knows it and signing out ends it.
//! The provider's tokens never leave the server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use jiff::Timestamp;
use landfall_core::keyring::Keyring;
use landfall_core::object::{self, Object, json};
use landfall_core::random;
use landfall_core::rights::Grant;
use landfall_store::{self as store, Store};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::callers::{Callers, Proof};
use super::denial::Denial;
use super::provider::{AuthorizationCode, Provider, ProviderError, Tokens};
use super::{claims, oidc};

const PREFIX: &str = "lfu_";
/// Someone whom the provider has disabled, or taken out of a group, loses their rights within this time.
const LONGEST_BETWEEN_RENEWALS: Duration = Duration::from_mins(5);
const SHORTEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
const RETRY_AFTER_OUTAGE: Duration = Duration::from_secs(30);
/// Longer than the timeouts of a renewal's requests together.
const TIME_TO_RENEW: Duration = Duration::from_secs(40);
/// Between two looks at a session that another request is renewing.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Provider(#[from] ProviderError),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl SessionError {
    fn is_outage(&self) -> bool {
        matches!(self, Self::Provider(ProviderError::Down) | Self::Denied(Denial::IssuerDown))
    }
}

type Result<T> = std::result::Result<T, SessionError>;

/// What the provider has last said of a person.
#[derive(Serialize, Deserialize)]
struct Session {
    /// Those of the ID token.
    claims: Value,
    /// Asked for only if the ID token lacks a claim.
    user_info: Option<Value>,
    refresh_token: Option<String>,
    /// What the provider has granted. Some give no new ID token unless that is asked for again.
    scope: Option<String>,
}

impl Session {
    fn parse(document: &[u8]) -> Result<Self> {
        Ok(json::parse(document).map_err(|_| store::Error::Damaged("session"))?)
    }

    fn document(&self) -> Vec<u8> {
        json::text(self).into_bytes()
    }

    fn all_claims(&self) -> Value {
        claims::without_unverified_email(claims::merged(&self.claims, self.user_info.as_ref()))
    }

    /// `None` once the ID token has expired.
    fn time_to_expiry(&self) -> Option<Duration> {
        oidc::expiry(&self.claims)?.duration_since(Timestamp::now()).try_into().ok()
    }

    /// `outcome` is that of the last attempt to get all its claims.
    fn time_to_renewal(&self, outcome: &Result<()>) -> Duration {
        if self.refresh_token.is_none() {
            return Duration::MAX;
        }
        if outcome.as_ref().is_err_and(SessionError::is_outage) {
            return RETRY_AFTER_OUTAGE;
        }
        // It has expired if the provider gives no new one with a refresh.
        let left = self.time_to_expiry().unwrap_or(Duration::MAX);
        left.clamp(SHORTEST_BETWEEN_RENEWALS, LONGEST_BETWEEN_RENEWALS)
    }
}

pub struct Sessions {
    pub provider: Provider,
    store: Store,
    keyring: Keyring,
    callers: Arc<Callers>,
}

impl Sessions {
    pub fn new(provider: Provider, store: Store, keyring: Keyring, callers: Arc<Callers>) -> Self {
        Self { provider, store, keyring, callers }
    }

    pub fn is_token(token: &str) -> bool {
        token.starts_with(PREFIX)
    }

    /// Returns the new session's token, and the first caller that the person fits.
    pub async fn begin(&self, code: &AuthorizationCode) -> Result<(String, Arc<Grant>)> {
        let Tokens { id_token, access_token, refresh_token, scope } =
            self.provider.redeem(code).await?;
        let no_token = || ProviderError::Refused("its answer has no ID token".to_owned());
        let claims = self.verify(&id_token.ok_or_else(no_token)?).await?;
        if claims["nonce"] != code.nonce {
            return Err(Denial::Refused("it was issued for another sign-in").into());
        }
        let mut session = Session { claims, user_info: None, refresh_token, scope };
        let outcome = match self.is_complete(&session.claims) {
            true => Ok(()),
            false => self.add_user_info(&mut session, access_token.as_deref()).await,
        };
        let renewal = session.time_to_renewal(&outcome);
        // The ID token may do alone, as it must where the user info is behind a firewall.
        let grant =
            self.first_grant(session.all_claims()).map_err(|it| outcome.err().unwrap_or(it))?;

        let token = format!("{PREFIX}{}", random::secure_text());
        let person = ["iss", "sub"].map(|claim| session.claims.text(claim).as_bytes());
        let (id, person) = (self.id_of(&token), self.keyring.digest(person));
        let lifetime = self.lifetime_of(&session);
        self.store.sessions().begin(&id, &person, session.document(), lifetime, renewal).await?;
        Ok((token, grant))
    }

    /// The session's claims, which are first asked of the provider again if they are old.
    pub async fn resume(self: &Arc<Self>, token: &str) -> Result<Proof> {
        let id = self.id_of(token);
        loop {
            let stored = self.store.sessions().get(&id).await?.ok_or(Denial::SessionOver)?;
            if !stored.is_due_for_renewal {
                let claims = Arc::new(Session::parse(&stored.document)?.all_claims());
                return Ok(Proof::Session { token: token.into(), claims });
            }
            // In a task, so that a client that leaves cannot lose the next refresh token.
            let renewal = tokio::spawn(Arc::clone(self).renew(id.clone()));
            renewal.await.map_err(|_| ProviderError::Down)??;
        }
    }

    /// Returns who it was for, if it had not ended before.
    pub async fn end(&self, token: &str) -> Result<Option<String>> {
        let id = self.id_of(token);
        let Some(stored) = self.store.sessions().get(&id).await? else { return Ok(None) };
        self.store.sessions().end(&id).await?;
        Ok(claims::actor(&Session::parse(&stored.document)?.all_claims()))
    }

    /// Keyed, so that the database gives away no token, and a new sealing key ends every session.
    fn id_of(&self, token: &str) -> String {
        hex::encode(hmac::sign(&self.keyring.session_key(), token.as_bytes()))
    }

    async fn verify(&self, id_token: &str) -> Result<Value> {
        Ok(self.callers.issuers.verify(&self.provider.settings.issuer, id_token).await?)
    }

    /// The claims that callers ask of this provider's people.
    fn required_claims(&self) -> BTreeSet<String> {
        let settings = &self.provider.settings;
        self.callers.required_claims(&settings.issuer, &settings.client_id)
    }

    fn missing_claims(&self, claims: &Value) -> Vec<String> {
        self.required_claims().into_iter().filter(|name| claims[name].is_null()).collect()
    }

    /// Okta, for one, leaves groups out of the ID token.
    fn is_complete(&self, claims: &Value) -> bool {
        claims::has_name(claims) && self.missing_claims(claims).is_empty()
    }

    /// Fails only in an outage, which leaves the earlier user info in place.
    async fn add_user_info(&self, session: &mut Session, access_token: Option<&str>) -> Result<()> {
        let user_info = match access_token {
            Some(token) => self.provider.user_info(token).await?,
            None => None,
        };
        session.user_info = user_info.filter(|it| it["sub"] == session.claims["sub"]);
        Ok(())
    }

    /// The client chooses the scopes, so it could leave out the one by which it is checked again.
    fn lifetime_of(&self, session: &Session) -> Duration {
        let settings = &self.provider.settings;
        if session.refresh_token.is_some() || !settings.asks_for_offline_access() {
            return settings.session_lifetime;
        }
        tracing::warn!(
            actor = claims::actor(&session.all_claims()),
            "the provider has given no refresh token for `offline_access`, so the session ends \
             with its ID token; allow refresh tokens there, or take that out of `scopes`"
        );
        settings.session_lifetime.min(session.time_to_expiry().unwrap_or_default())
    }

    fn first_grant(&self, claims: Value) -> Result<Arc<Grant>> {
        let why = claims::why_no_caller(&claims, &self.missing_claims(&claims));
        let grants = self.callers.grants_for(&Proof::Oidc(Arc::new(claims)));
        Ok(grants.into_iter().next().ok_or(Denial::NoCaller(why))?)
    }

    /// Only waits a moment if another request is doing it.
    async fn renew(self: Arc<Self>, id: String) -> Result<()> {
        let sessions = self.store.sessions();
        let Some(document) = sessions.lock_for_renewal(&id, TIME_TO_RENEW).await? else {
            tokio::time::sleep(PAUSE).await;
            return Ok(());
        };
        let mut session = Session::parse(&document)?;
        let outcome = self.ask_again(&mut session).await;
        // The provider's outage should not lock people out during one of their own.
        if let Some(refusal) = outcome.as_ref().err().filter(|error| !error.is_outage()) {
            let actor = claims::actor(&session.all_claims());
            tracing::info!(actor, %refusal, "a session has ended, since it was not renewed");
            return Ok(sessions.end(&id).await?);
        }
        Ok(sessions.renew(&id, session.document(), session.time_to_renewal(&outcome)).await?)
    }

    /// Keeps what it has learnt even if it then fails: the old refresh token is spent.
    async fn ask_again(&self, session: &mut Session) -> Result<()> {
        let spent = session.refresh_token.as_deref().ok_or(Denial::SessionOver)?;
        let Tokens { id_token, access_token, refresh_token, .. } =
            self.provider.refresh(spent, session.scope.as_deref()).await?;
        session.refresh_token = refresh_token.or(session.refresh_token.take());
        let Some(id_token) = id_token else {
            self.add_user_info(session, access_token.as_deref()).await?;
            // The user info is now the newer of the two.
            let user_info = session.user_info.as_ref().unwrap_or(&Value::Null);
            let is_replaced = |name: &&String| *name != "sub" && !user_info[name].is_null();
            for name in self.required_claims().iter().filter(is_replaced) {
                object::remove(&mut session.claims, "", name);
            }
            return Ok(());
        };
        let claims = self.verify(&id_token).await?;
        if claims["sub"] != session.claims["sub"] {
            return Err(Denial::Refused("it was issued for another person").into());
        }
        session.claims = claims;
        if self.is_complete(&session.claims) {
            session.user_info = None;
            return Ok(());
        }
        self.add_user_info(session, access_token.as_deref()).await
    }
}
