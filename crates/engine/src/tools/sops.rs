//! Decrypts one file with the real `sops`, which also checks that it has not been changed.

use landfall_core::manifest::{Files, Part, Rejection, plain_value};
use tokio::task::block_in_place;

use super::Tools;
use super::error::Error;
use crate::program;
use crate::source::AgeKey;

pub struct Decrypted {
    pub plain: Part,
    pub key: AgeKey,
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

/// Decrypts with a key that is allowed for `namespace`.
pub async fn decrypt(
    tools: &Tools,
    keys: &[AgeKey],
    file: &Part,
    namespace: &str,
) -> Result<Decrypted, Error> {
    const NO_KEY_FITS: &str = "Failed to get the data key";

    let refuse = |why: &str| {
        Error::from(Rejection::of_file(&file.name, format!("it is encrypted with SOPS, {why}")))
    };
    let text = file.text().ok_or_else(|| refuse("and is not text"))?;
    let format = Format::of(&file.name, &text);
    let arguments = [
        "decrypt".to_owned(),
        format!("--input-type={format}"),
        format!("--output-type={format}"),
        "upload/file".to_owned(),
    ];
    for key in keys.iter().filter(|key| key.serves(namespace)) {
        let program =
            Tools::find("sops", tools.settings.sops.as_ref()).ok_or(Error::Missing("sops"))?;
        // Without a network, sops cannot contact a key service that the file names.
        let program = program.with_variables([("SOPS_AGE_KEY", &key.identities)]);
        let _slot = tools.slot().await;
        let scratch = block_in_place(|| {
            tools.unpack(&Files::from([("file".to_owned(), text.clone().into_bytes())]))
        })?;
        match program.run(tools.bounds(tools.limits), scratch.path(), &arguments).await {
            Ok(plain) => {
                return Ok(Decrypted {
                    plain: Part { name: file.name.clone(), bytes: plain.into() },
                    key: key.clone(),
                    format,
                });
            }
            Err(program::Error::Failed { output, .. }) if output.contains(NO_KEY_FITS) => {}
            // What sops says may quote the plain text.
            Err(program::Error::Failed { .. }) => {
                return Err(refuse(
                    "and has been changed since, is damaged, or is not for age; edit it only with `sops edit`",
                ));
            }
            Err(other) => return Err(other.into()),
        }
    }
    Err(refuse(&format!(
        "and the server has no key for it that serves the namespace {namespace}; add one under `[sops]` in its configuration"
    )))
}
