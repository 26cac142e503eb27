//! Secrets, which the configuration names and never holds.

use std::path::{Path, PathBuf};

/// The value that `{what}_env` or `{what}_file` gives.
pub(super) fn secret(
    what: &str,
    variable: Option<&String>,
    file: Option<&PathBuf>,
    folder: &Path,
) -> Result<Option<String>, String> {
    let value = match (variable, file) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(format!("give `{what}_env` or `{what}_file`, not both")),
        (Some(variable), None) => std::env::var(variable)
            .map_err(|_| format!("the variable that `{what}_env` names is not set"))?,
        (None, Some(file)) => std::fs::read_to_string(folder.join(file))
            .map_err(|error| format!("cannot read `{what}_file`: {error}"))?,
    };
    match value.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("its {what} is empty")),
        value => Ok(Some(value.to_owned())),
    }
}
