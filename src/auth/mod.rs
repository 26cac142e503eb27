//! From a credential to a caller, and from a caller to what it may do.

mod oidc;
mod places;
mod rate;
mod share;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::RwLock;

pub use places::{Place, Places};
pub use rate::RateLimiter;
pub use share::Share;

use crate::config::{Caller, Credential, Name, Oidc};
use crate::job::Grant;

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("this server needs a token: send `Authorization: Bearer TOKEN`")]
    Missing,
    #[error("the token is not accepted: {0}")]
    Refused(&'static str),
    #[error("the token cannot be checked, because its issuer's keys cannot be fetched")]
    IssuerDown,
}

pub struct Callers {
    directory: RwLock<Arc<Directory>>,
    issuers: oidc::Issuers,
}

#[derive(Default)]
struct Directory {
    /// Only a server that has never had a caller is open. Removing the last one must lock everyone out.
    is_open: bool,
    grants: HashMap<String, Arc<Grant>>,
    by_token: HashMap<[u8; 32], Arc<Grant>>,
    by_oidc: Vec<(Oidc, Arc<Grant>)>,
}

fn hash(token: &str) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
    hash
}

/// A new token, and the hash by which the configuration knows it.
pub fn new_token() -> (String, String) {
    let token = format!("lf_{}", URL_SAFE_NO_PAD.encode(crate::random_bytes::<32>()));
    let hash = hex::encode(hash(&token));
    (token, hash)
}

impl Callers {
    pub fn new(callers: &BTreeMap<Name, Caller>) -> Self {
        let this = Self {
            directory: RwLock::new(Arc::new(Directory { is_open: true, ..Directory::default() })),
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
        *self.directory.write() = Arc::new(directory);
    }

    pub fn count(&self) -> usize {
        self.directory.read().grants.len()
    }

    pub fn is_open(&self) -> bool {
        self.directory.read().is_open
    }

    /// What a caller may do now, which may be less than when it submitted a job or opened a stream.
    pub fn grant(&self, caller: &str) -> Option<Arc<Grant>> {
        self.directory.read().grants.get(caller).cloned()
    }

    pub async fn authenticate(&self, token: Option<&str>) -> Result<Arc<Grant>, Denial> {
        let directory = Arc::clone(&self.directory.read());
        if let Some(local) = directory.grants.values().next().filter(|_| directory.is_open) {
            return Ok(Arc::clone(local));
        }
        let token = token.ok_or(Denial::Missing)?;
        // Timing this look-up tells of the hash alone, which does not lead to the token.
        if let Some(grant) = directory.by_token.get(&hash(token)) {
            return Ok(Arc::clone(grant));
        }
        let issuer = oidc::claimed_issuer(token).ok_or(Denial::Refused("no caller has it"))?;
        let candidates: Vec<_> =
            directory.by_oidc.iter().filter(|(oidc, _)| oidc.issuer == issuer).collect();
        if candidates.is_empty() {
            return Err(Denial::Refused("no caller trusts its issuer"));
        }
        let claims = self.issuers.verify(&issuer, token).await?;
        // The caller that requires the most claims is the one meant; in a tie, the first by name.
        let fitting = candidates
            .into_iter()
            .rev()
            .filter_map(|(oidc, grant)| Some((oidc.fit(&claims)?, grant)));
        let best = fitting.max_by_key(|(claims, _)| *claims);
        best.map(|(_, grant)| Arc::clone(grant))
            .ok_or(Denial::Refused("its audience and claims fit no caller"))
    }
}
