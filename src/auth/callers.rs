//! From a credential to the callers that it fits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderName;
use jiff::Timestamp;
use landfall_core::random;
use landfall_core::rights::Grant;
use serde_json::Value;
use tokio::sync::watch;

use super::denial::Denial;
use super::share::Share;
use super::{claims, oidc};
use crate::config::{Caller, Credential, Name, Oidc};

/// The header that names the one caller to act as, of those that a credential fits.
pub const CHOSEN_CALLER: HeaderName = HeaderName::from_static("landfall-caller");

/// A credential that has been checked, kept so that a long request can be checked again.
#[derive(Clone)]
pub enum Proof {
    /// The server has no callers.
    Unneeded,
    Token([u8; 32]),
    Oidc(Arc<Value>),
    Session {
        token: Arc<str>,
        claims: Arc<Value>,
    },
    Share(Share),
}

impl Proof {
    /// Why it fits no caller.
    pub fn denial(&self) -> Denial {
        match self {
            Self::Unneeded => Denial::Missing,
            Self::Token(_) => Denial::Refused("no caller has it"),
            Self::Oidc(_) => Denial::Refused("its audience and claims fit no caller"),
            Self::Session { claims, .. } => Denial::NoCaller(claims::why_no_caller(claims, &[])),
            Self::Share(share) if share.has_expired() => Denial::Refused("it has expired"),
            Self::Share(_) => Denial::Refused("the caller who shared the job is gone"),
        }
    }

    /// When a stream that opens now must end.
    pub fn expiry(&self) -> Option<Timestamp> {
        match self {
            Self::Unneeded | Self::Token(_) | Self::Session { .. } => None,
            Self::Oidc(claims) => oidc::expiry(claims),
            Self::Share(share) => Some(share.expires_at),
        }
    }
}

pub struct Reloads(watch::Receiver<Arc<Directory>>);

impl Reloads {
    pub async fn next(&mut self) {
        _ = self.0.changed().await;
    }
}

pub struct Callers {
    directory: watch::Sender<Arc<Directory>>,
    pub(super) issuers: oidc::Issuers,
}

#[derive(Default)]
struct Directory {
    /// Only a server that has never had a caller is open. Removing the last one must lock everyone out.
    is_open: bool,
    grants: HashMap<String, Arc<Grant>>,
    by_token: HashMap<[u8; 32], Arc<Grant>>,
    /// In the order in which a token's callers are tried.
    by_oidc: Vec<(Oidc, Arc<Grant>)>,
}

fn hash(token: &str) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
    hash
}

/// A new token, and the hash by which the configuration knows it.
pub fn new_token() -> (String, String) {
    let token = format!("lf_{}", random::secure_text());
    let hash = hex::encode(hash(&token));
    (token, hash)
}

impl Callers {
    pub fn new(callers: &BTreeMap<Name, Caller>) -> Self {
        let this = Self {
            directory: watch::Sender::new(Arc::new(Directory {
                is_open: true,
                ..Directory::default()
            })),
            issuers: oidc::Issuers::default(),
        };
        this.replace(callers);
        this
    }

    pub fn replace(&self, callers: &BTreeMap<Name, Caller>) {
        let mut directory =
            Directory { is_open: self.is_open() && callers.is_empty(), ..Directory::default() };
        if directory.is_open {
            let local = Grant::local();
            directory.grants.insert(local.caller.clone(), Arc::new(local));
        }
        for (name, caller) in callers {
            let grant = Arc::new(caller.grant(name));
            match caller.credential() {
                Some(Credential::Token(hash)) => {
                    _ = directory.by_token.insert(hash, Arc::clone(&grant))
                }
                Some(Credential::Oidc(oidc)) => {
                    directory.by_oidc.push((oidc.clone(), Arc::clone(&grant)))
                }
                None => {}
            }
            directory.grants.insert(name.0.clone(), grant);
        }
        // The caller that requires the most claims is the one meant. Then comes the one that is
        // least likely to stop a job, whose release or objects may yet be outside a narrow scope.
        let scopes = Vec::from_iter(directory.by_oidc.iter().map(|(_, grant)| grant.scope.clone()));
        directory.by_oidc.sort_by_cached_key(|(oidc, grant)| {
            let width = scopes.iter().filter(|other| grant.scope.includes(other)).count();
            let is_limited = grant.scope.is_limited_to_namespaces();
            (
                Reverse(oidc.required_claims().len()),
                grant.may_need_approval(),
                is_limited,
                Reverse(width),
            )
        });
        self.directory.send_replace(Arc::new(directory));
    }

    pub fn count(&self) -> usize {
        self.directory.borrow().grants.len()
    }

    /// How much of a limit one caller may use, so that it cannot starve the others.
    pub fn share_of(&self, limit: u32) -> u32 {
        if self.count() > 1 { limit.div_ceil(2) } else { limit }
    }

    pub fn is_open(&self) -> bool {
        self.directory.borrow().is_open
    }

    /// What a caller may do now, which may be less than when it submitted a job or opened a stream.
    pub fn grant(&self, caller: &str) -> Option<Arc<Grant>> {
        self.directory.borrow().grants.get(caller).cloned()
    }

    /// The callers that a credential fits now, with whoever is behind it if it says so.
    pub fn grants_for(&self, proof: &Proof) -> Vec<Arc<Grant>> {
        let directory = self.directory.borrow();
        let only = match proof {
            Proof::Unneeded if directory.is_open => directory.grants.values().next(),
            Proof::Unneeded => None,
            Proof::Token(hash) => directory.by_token.get(hash),
            Proof::Oidc(claims) | Proof::Session { claims, .. } => {
                return directory.grants_for_claims(claims);
            }
            Proof::Share(share) if share.has_expired() => None,
            Proof::Share(share) => directory.grants.get(&share.by),
        };
        Vec::from_iter(only.cloned())
    }

    /// The claims that any caller requires of this issuer's tokens for this audience.
    pub(super) fn required_claims(&self, issuer: &str, audience: &str) -> BTreeSet<String> {
        let directory = self.directory.borrow();
        let all = directory.by_oidc.iter().map(|(oidc, _)| oidc);
        let trusting = all.filter(|oidc| oidc.issuer == issuer && oidc.audience == audience);
        trusting.flat_map(Oidc::required_claims).map(str::to_owned).collect()
    }

    /// Changes whenever the callers are reloaded.
    pub fn reloads(&self) -> Reloads {
        Reloads(self.directory.subscribe())
    }

    /// Checks that a bearer token is genuine. It may yet fit no caller.
    pub async fn authenticate(&self, token: Option<&str>) -> Result<Proof, Denial> {
        if self.is_open() {
            return Ok(Proof::Unneeded);
        }
        let token = token.ok_or(Denial::Missing)?;
        // The timing of this lookup can leak only the hash, which does not reveal the token.
        let hash = hash(token);
        let is_known = self.directory.borrow().by_token.contains_key(&hash);
        let Some(issuer) = oidc::claimed_issuer(token).filter(|_| !is_known) else {
            return Ok(Proof::Token(hash));
        };
        if !self.directory.borrow().by_oidc.iter().any(|(oidc, _)| oidc.issuer == issuer) {
            return Err(Denial::Refused("no caller trusts its issuer"));
        }
        let claims = self.issuers.verify(&issuer, token).await?;
        Ok(Proof::Oidc(Arc::new(claims::without_unverified_email(claims))))
    }
}

impl Directory {
    fn grants_for_claims(&self, claims: &Value) -> Vec<Arc<Grant>> {
        let (actor, subject) = (claims::actor(claims), claims::subject(claims));
        let pipeline = claims::pipeline(claims);
        let with_actor = |grant: &Grant| Grant {
            actor: actor.clone(),
            subject: subject.clone(),
            pipeline: pipeline.clone(),
            ..grant.clone()
        };
        let fitting = self.by_oidc.iter().filter(|(oidc, _)| oidc.fits(claims));
        fitting.map(|(_, grant)| Arc::new(with_actor(grant))).collect()
    }
}
