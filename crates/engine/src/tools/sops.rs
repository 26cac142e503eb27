//! Decrypts one file with the real `sops`, which also checks that it has not been changed.

use landfall_core::manifest::{Files, Part, Rejection, plain_value};
use tokio::task::block_in_place;

use super::Tools;
use super::error::Error;
use super::key_service::{self, KeyService};
use crate::identity;
use crate::program::{self, Network};
use crate::source::{KeyKind, SopsKey};

const NO_KEY_FITS: &str = "Failed to get the data key";
const AGE_ARMOR: &str = "BEGIN AGE ENCRYPTED FILE";

pub struct Decrypted {
    pub plain: Part,
    pub key: SopsKey,
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Yaml,
    Json,
    Dotenv,
    Ini,
    Binary,
}

impl Format {
    /// Detects the format from the content, since a request's body has no file name.
    fn of(name: &str, text: &str) -> Self {
        let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
        let has_only_data = || {
            plain_value(text.as_bytes()).is_ok_and(|file| {
                file["data"].is_string() && file.as_object().is_some_and(|map| map.len() == 2)
            })
        };
        match text.trim_start().starts_with('{') {
            true if !name.ends_with(".json") && has_only_data() => Self::Binary,
            true => Self::Json,
            false if has_line("sops:") => Self::Yaml,
            false if has_line("[sops]") => Self::Ini,
            false => Self::Dotenv,
        }
    }
}

/// What has come of trying one key.
enum Attempt {
    Plain(Vec<u8>),
    /// With the reason, if a KMS was asked.
    NoDataKey(Option<identity::Error>),
    Damaged,
}

/// Decrypts with a key that is allowed for `namespace`.
pub async fn decrypt(
    tools: &Tools,
    keys: &[SopsKey],
    file: &Part,
    namespace: &str,
) -> Result<Decrypted, Error> {
    let refuse = |why: &str| {
        Error::from(Rejection::of_file(&file.name, format!("it is encrypted with SOPS, {why}")))
    };
    let text = file.text().ok_or_else(|| refuse("and is not text"))?;
    let format = Format::of(&file.name, &text);
    // If an age key does not fit, sops tries the file's other keys, and is slow to see that it has no network.
    let (age, kms): (Vec<_>, Vec<_>) = keys
        .iter()
        .filter(|key| key.serves(namespace))
        .partition(|key| matches!(key.kind, KeyKind::Age(_)));
    let age = if text.contains(AGE_ARMOR) { age } else { Vec::new() };
    let mut kms_failure = None;
    for key in kms.into_iter().chain(age) {
        match attempt(tools, &key.kind, &text, format).await? {
            Attempt::Plain(plain) => {
                let plain = Part { name: file.name.clone(), bytes: plain.into() };
                return Ok(Decrypted { plain, key: key.clone(), format });
            }
            Attempt::NoDataKey(None) => {}
            Attempt::NoDataKey(Some(cause)) => {
                let (file, key) = (file.name.clone(), key.name.clone());
                kms_failure = Some(Error::Kms { file, key, cause });
            }
            Attempt::Damaged => {
                return Err(refuse(
                    "and has been changed since, or is damaged; edit it only with `sops edit`",
                ));
            }
        }
    }
    Err(kms_failure.unwrap_or_else(|| refuse(&format!(
        "and the server has no key for it that serves the namespace {namespace}; add one under `[sops]` in its configuration"
    ))))
}

async fn attempt(
    tools: &Tools,
    key: &KeyKind,
    text: &str,
    format: Format,
) -> Result<Attempt, Error> {
    let sops = Tools::find("sops", tools.settings.sops.as_ref()).ok_or(Error::Missing("sops"))?;
    let types = ["input", "output"].map(|side| format!("--{side}-type={format}"));
    let arguments = |more: &[&'static str]| {
        [&["decrypt", &types[0], &types[1]], more, &["upload/file"]].concat()
    };
    let unpack = || block_in_place(|| tools.unpack(&Files::from([("file".into(), text.into())])));
    let bounds = tools.bounds(tools.limits);
    let (outcome, kms_failure) = match key {
        KeyKind::Age(identities) => {
            let _slot = tools.slot().await;
            let scratch = unpack()?;
            // Without a network, sops cannot contact a key service that the file names.
            let sops = sops.with_variables([("SOPS_AGE_KEY", identities)]);
            (sops.run(bounds, scratch.path(), &arguments(&[])).await, None)
        }
        KeyKind::Kms(keys) => {
            let _slot = tools.slots.for_kms.acquire().await;
            let scratch = unpack()?;
            let service = KeyService::bind(scratch.path(), keys.clone())?;
            let (sops, arguments) =
                (sops.with_network(Network::Local), arguments(&key_service::ARGUMENTS));
            let outcome = tokio::select! {
                outcome = sops.run(bounds, scratch.path(), &arguments) => outcome,
                Err(error) = service.serve() => Err(error.into()),
            };
            (outcome, service.failure())
        }
    };
    match outcome {
        Ok(plain) => Ok(Attempt::Plain(plain)),
        Err(program::Error::Failed { output, .. }) if output.contains(NO_KEY_FITS) => {
            Ok(Attempt::NoDataKey(kms_failure))
        }
        // What sops says may quote the plain text.
        Err(program::Error::Failed { .. }) => Ok(Attempt::Damaged),
        Err(other) => Err(other.into()),
    }
}
