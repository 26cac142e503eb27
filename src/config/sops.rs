//! The `[sops.NAME]` tables.

use std::path::{Path, PathBuf};

use landfall_engine::identity::{Cloud, CloudIdentity, KmsKey};
use landfall_engine::source::{KeyKind, SopsKey};
use serde::Deserialize;

use super::secret::secret;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SopsTable {
    age_key_file: Option<PathBuf>,
    age_key_env: Option<String>,
    identity: Option<Cloud>,
    role: Option<String>,
    #[serde(default)]
    kms_keys: Vec<String>,
    namespaces: Vec<String>,
}

impl SopsTable {
    pub(super) fn resolve(&self, name: &str, folder: &Path) -> Result<SopsKey, String> {
        let age = secret("age_key", self.age_key_env.as_ref(), self.age_key_file.as_ref(), folder)?;
        let identity = CloudIdentity::of(self.identity, self.role.as_deref())?;
        let kind = match (age, identity, &self.kms_keys[..]) {
            (Some(text), None, []) => KeyKind::Age(age_identities(&text)?),
            (None, Some(identity), names @ [_, ..]) => {
                let keys = names.iter().map(|name| KmsKey::new(&identity, name));
                KeyKind::Kms(keys.collect::<Result<_, _>>()?)
            }
            _ => {
                return Err(
                    "it needs either `age_key_file` or `age_key_env`, or `identity` and `kms_keys`"
                        .into(),
                );
            }
        };
        Ok(SopsKey { name: name.to_owned(), kind, namespaces: self.namespaces.clone() })
    }
}

/// Only age's own keys: a plugin's would make sops run a program.
fn age_identities(text: &str) -> Result<String, &'static str> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let identities = Vec::from_iter(lines.filter(|line| line.starts_with("AGE-SECRET-KEY-")));
    if identities.is_empty() {
        return Err("its key has no line that starts with AGE-SECRET-KEY-, as `age-keygen` writes");
    }
    Ok(identities.join("\n"))
}
