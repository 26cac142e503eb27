//! The `[callers.NAME]` tables.

use std::collections::{BTreeMap, HashSet};

use landfall_core::effect::EffectKinds;
use landfall_core::rights::{Grant, Identity, Right, Scope};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::{Config, Mistake, Name};

#[derive(Deserialize)]
#[serde(try_from = "Table")]
pub struct Caller(Table);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    token_sha256: Option<Spanned<TokenHash>>,
    oidc: Option<Oidc>,
    allow: Spanned<Vec<Right>>,
    clusters: Option<Vec<Spanned<String>>>,
    namespaces: Option<Vec<NamespacePattern>>,
    impersonate: Option<Identity>,
    #[serde(default)]
    require_approval: bool,
    #[serde(default)]
    approval_for: EffectKinds,
}

pub enum Credential<'a> {
    Token([u8; 32]),
    Oidc(&'a Oidc),
}

impl TryFrom<Table> for Caller {
    type Error = &'static str;

    fn try_from(table: Table) -> Result<Self, Self::Error> {
        if table.token_sha256.is_some() && table.oidc.is_some() {
            return Err("a caller has either `token_sha256` or `oidc`, not both");
        }
        if table.impersonate.as_ref().is_some_and(|identity| identity.user.is_empty()) {
            return Err("`impersonate` needs a user");
        }
        Ok(Self(table))
    }
}

impl Caller {
    pub fn credential(&self) -> Option<Credential<'_>> {
        let token = self.0.token_sha256.as_ref().map(|hash| Credential::Token(hash.get_ref().0));
        token.or(self.0.oidc.as_ref().map(Credential::Oidc))
    }

    pub fn grant(&self, name: &Name) -> Grant {
        let Table {
            allow, clusters, namespaces, impersonate, require_approval, approval_for, ..
        } = &self.0;
        let scope = Scope {
            clusters: clusters
                .as_ref()
                .map(|names| names.iter().map(|name| name.get_ref().clone()).collect()),
            namespaces: namespaces
                .as_ref()
                .map(|patterns| patterns.iter().map(|pattern| pattern.0.clone()).collect()),
        };
        Grant {
            caller: name.0.clone(),
            rights: allow.get_ref().clone(),
            scope,
            impersonate: impersonate.clone(),
            require_approval: *require_approval,
            approval_for: approval_for.clone(),
            is_confined: false,
            actor: None,
            subject: None,
            pipeline: None,
        }
    }
}

/// Finds a mistake that shows only when a caller is compared with the other tables.
pub(super) fn contradiction(config: &Config) -> Option<Mistake> {
    let mut tokens = HashSet::new();
    config.callers.iter().find_map(|(Name(name), Caller(table))| {
        if let Some(cluster) =
            table.clusters.iter().flatten().find(|cluster| !config.has_cluster(cluster.get_ref()))
        {
            return Some(Mistake::at(
                cluster.span().start,
                format!("there is no cluster `{}`", cluster.get_ref()),
            ));
        }
        let serves_hook = config.hooks.values().any(|hook| hook.caller.as_ref() == Some(name));
        if table.token_sha256.is_none() && table.oidc.is_none() && !serves_hook {
            return Some(Mistake::at(
                table.allow.span().start,
                "a caller needs `token_sha256` or `oidc`, unless a hook uses it",
            ));
        }
        if *name == Grant::local().caller {
            return Some(Mistake::at(
                table.allow.span().start,
                format!("the name `{name}` is reserved for a server with no callers"),
            ));
        }
        let repeated =
            table.token_sha256.as_ref().filter(|hash| !tokens.insert(hash.get_ref().0))?;
        Some(Mistake::at(repeated.span().start, "two callers have the same token"))
    })
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct TokenHash([u8; 32]);

impl TryFrom<String> for TokenHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self).map_err(
            |_| "expected the 64 hex digits that `landfall token` prints, not the token itself",
        )
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct NamespacePattern(String);

impl TryFrom<String> for NamespacePattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let plain = !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-*".contains(c));
        if plain {
            Ok(Self(text))
        } else {
            Err("a namespace has lower-case letters, digits and `-`; `*` stands for any text")
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "OidcTable")]
pub struct Oidc {
    pub issuer: String,
    pub audience: String,
    /// Each claim must fit one of its patterns.
    claims: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OidcTable {
    issuer: String,
    audience: String,
    claims: BTreeMap<String, Value>,
}

/// The texts of a scalar, or of a list's scalars: issuers differ on whether an id is a string.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(_) | Value::Bool(_) => vec![value.to_string()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Null | Value::Object(_) => Vec::new(),
    }
}

impl TryFrom<OidcTable> for Oidc {
    type Error = &'static str;

    fn try_from(OidcTable { issuer, audience, claims }: OidcTable) -> Result<Self, Self::Error> {
        let claims: BTreeMap<String, Vec<String>> =
            claims.into_iter().map(|(name, value)| (name, texts(&value))).collect();
        let narrows = |(name, patterns): (&String, &Vec<String>)| {
            !matches!(name.as_str(), "iss" | "aud")
                && patterns.iter().all(|pattern| !pattern.trim_matches('*').is_empty())
        };
        if !is_secure_url(&issuer) {
            Err("the issuer must be an https URL")
        } else if audience.is_empty() || claims.values().any(Vec::is_empty) {
            Err(
                "the audience and every claim need a value: text, a number, a boolean or a list of them",
            )
        } else if !claims.iter().any(narrows) {
            Err(
                "require at least one claim, such as repository_id: anyone can get a token from a shared issuer",
            )
        } else {
            Ok(Self { issuer, audience, claims })
        }
    }
}

impl Oidc {
    pub fn required_claims(&self) -> impl ExactSizeIterator<Item = &str> {
        self.claims.keys().map(String::as_str)
    }

    /// Whether a token has the issuer, the audience and every required claim.
    pub fn fits(&self, token: &Value) -> bool {
        let holds = |(name, patterns): (&String, &Vec<String>)| {
            texts(&token[name]).iter().any(|value| {
                patterns.iter().any(|pattern| landfall_core::matching::glob_matches(pattern, value))
            })
        };
        token["iss"] == self.issuer
            && texts(&token["aud"]).contains(&self.audience)
            && self.claims.iter().all(holds)
    }
}

/// HTTPS, or HTTP that stays on this machine.
pub fn is_secure_url(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| {
        url.scheme() == "https"
            || url.scheme() == "http"
                && url.host_str().is_some_and(landfall_core::matching::is_loopback_host)
    })
}
