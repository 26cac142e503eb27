//! Sessions. Each is kept in the database, so that every replica knows it and signing out ends it.
//! The provider's tokens never leave the server.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use jiff::Timestamp;
use landfall_core::keyring::Keyring;
use landfall_core::object::{Object, json};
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

type Result<T> = std::result::Result<T, SessionError>;

/// What the provider has last said of a person.
#[derive(Serialize, Deserialize)]
struct Session {
    /// Those of the ID token.
    claims: Value,
    /// Asked for only if the ID token lacks a claim.
    user_info: Option<Value>,
    refresh_token: Option<String>,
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

    fn time_to_renewal(&self) -> Duration {
        let Some(expiry) = oidc::expiry(&self.claims).filter(|_| self.refresh_token.is_some())
        else {
            return Duration::MAX;
        };
        match expiry.duration_since(Timestamp::now()).try_into() {
            Ok(left) => Duration::clamp(left, SHORTEST_BETWEEN_RENEWALS, LONGEST_BETWEEN_RENEWALS),
            // The provider gives no new ID token with a refresh.
            Err(_) => LONGEST_BETWEEN_RENEWALS,
        }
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
        let Tokens { id_token, access_token, refresh_token } = self.provider.redeem(code).await?;
        let no_token = || ProviderError::Refused("its answer has no ID token".to_owned());
        let claims = self.verify(&id_token.ok_or_else(no_token)?).await?;
        if claims["nonce"] != code.nonce {
            return Err(Denial::Refused("it was issued for another sign-in").into());
        }
        // The ID token may do alone, as it must where the user info is behind a firewall.
        let user_info = self.user_info(&claims, access_token.as_deref()).await.ok().flatten();
        let session = Session { claims, user_info, refresh_token };
        let grant = self.first_grant(session.all_claims())?;

        let token = format!("{PREFIX}{}", random::secure_text());
        let person = ["iss", "sub"].map(|claim| session.claims.text(claim).as_bytes());
        let (id, person) = (self.id_of(&token), self.keyring.digest(person));
        let (lifetime, renewal) =
            (self.provider.settings.session_lifetime, session.time_to_renewal());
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

    /// The claims that callers ask of this provider's people, and that `claims` lacks.
    fn missing_claims(&self, claims: &Value) -> Vec<String> {
        let settings = &self.provider.settings;
        let required = self.callers.required_claims(&settings.issuer, &settings.client_id);
        required.into_iter().filter(|name| claims[name].is_null()).collect()
    }

    /// Okta, for one, leaves groups out of the ID token.
    async fn user_info(&self, claims: &Value, access_token: Option<&str>) -> Result<Option<Value>> {
        let is_complete = claims::has_name(claims) && self.missing_claims(claims).is_empty();
        let Some(access_token) = access_token.filter(|_| !is_complete) else { return Ok(None) };
        let user_info = self.provider.user_info(access_token).await?;
        Ok(user_info.filter(|user_info| user_info["sub"] == claims["sub"]))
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
        let renewal = match self.ask_again(&mut session).await {
            Ok(()) => session.time_to_renewal(),
            // The provider's outage should not lock people out during one of their own.
            Err(
                SessionError::Provider(ProviderError::Down)
                | SessionError::Denied(Denial::IssuerDown),
            ) => RETRY_AFTER_OUTAGE,
            Err(refusal) => {
                let actor = claims::actor(&session.all_claims());
                tracing::info!(actor, %refusal, "a session has ended, since it was not renewed");
                return Ok(sessions.end(&id).await?);
            }
        };
        Ok(sessions.renew(&id, session.document(), renewal).await?)
    }

    /// Keeps a new refresh token even if it then fails, since the old one is spent.
    async fn ask_again(&self, session: &mut Session) -> Result<()> {
        let spent = session.refresh_token.as_deref().ok_or(Denial::SessionOver)?;
        let Tokens { id_token, access_token, refresh_token } = self.provider.refresh(spent).await?;
        session.refresh_token = refresh_token.or(session.refresh_token.take());
        let claims = match id_token {
            Some(id_token) => self.verify(&id_token).await?,
            None => session.claims.clone(),
        };
        if claims["sub"] != session.claims["sub"] {
            return Err(Denial::Refused("it was issued for another person").into());
        }
        session.user_info = match self.user_info(&claims, access_token.as_deref()).await {
            Err(error) if session.user_info.is_some() => return Err(error),
            answer => answer.ok().flatten(),
        };
        session.claims = claims;
        Ok(())
    }
}
