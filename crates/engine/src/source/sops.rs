//! Decrypts one file with the real `sops`, which also checks that it has not been changed.

use landfall_core::manifest::{Files, Part, Rejection, plain_value};
use landfall_core::matching::glob_matches;
use tokio::task::block_in_place;

use super::program::{Network, Program};
use super::{Error, Sources};

/// A `[sops.NAME]` table.
#[derive(Clone)]
pub struct AgeKey {
    pub name: String,
    /// The content of its file.
    pub identities: String,
    /// Glob patterns for the namespaces that may receive what this key decrypts.
    pub namespaces: Vec<String>,
}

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

impl AgeKey {
    pub fn serves(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|pattern| glob_matches(pattern, namespace))
    }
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

impl Sources {
    /// Decrypts with a key that is allowed for `namespace`.
    pub async fn decrypt(&self, file: &Part, namespace: &str) -> Result<Decrypted, Error> {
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
        let catalog = self.catalog();
        for key in catalog.age_keys.iter().filter(|key| key.serves(namespace)) {
            let program =
                Program::find("sops", self.settings.sops.as_ref()).ok_or(Error::Missing("sops"))?;
            // Without a network, sops cannot contact a key service that the file names.
            let program = program.with_network(
                Network::None,
                vec![("SOPS_AGE_KEY".to_owned(), key.identities.clone())],
            );
            let _permit = self.programs.acquire().await;
            let scratch = block_in_place(|| {
                self.unpack(&Files::from([("file".to_owned(), text.clone().into_bytes())]))
            })?;
            match program.run(self, scratch.path(), &arguments).await {
                Ok(plain) => {
                    return Ok(Decrypted {
                        plain: Part { name: file.name.clone(), bytes: plain.into() },
                        key: key.clone(),
                        format,
                    });
                }
                Err(Error::Failed { output, .. }) if output.contains(NO_KEY_FITS) => {}
                // What sops says may quote the plain text.
                Err(Error::Failed { .. }) => {
                    return Err(refuse(
                        "and has been changed since, is damaged, or is not for age; edit it only with `sops edit`",
                    ));
                }
                Err(other) => return Err(other),
            }
        }
        Err(refuse(&format!(
            "and the server has no key for it that serves the namespace {namespace}; add one under `[sops]` in its configuration"
        )))
    }
}
