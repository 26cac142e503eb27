//! A chart or a kustomization, as it is stored until it is rendered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::base64::Base64;

use super::archive::{Files, under};
use super::encrypted::texts_at;
use crate::object::FieldPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Kustomize,
    Helm,
}

/// A folder that a program must render.
#[serde_with::serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub tool: Tool,
    /// The whole archive, since an overlay reaches into its bases.
    #[serde_as(as = "BTreeMap<_, Base64>")]
    pub files: Files,
    pub folder: String,
    /// Helm values; later ones win.
    pub values: Vec<Value>,
    /// The paths in `values` that SOPS has decrypted. A template that has any is never stored.
    #[serde(skip)]
    pub decrypted: Vec<FieldPath>,
    /// See [`super::Input::integers`]. A template that has any is never stored either.
    #[serde(skip)]
    pub integers: Option<Value>,
}

impl Template {
    pub fn decrypted_texts(&self) -> Vec<String> {
        self.values.iter().flat_map(|values| texts_at(values, &self.decrypted)).collect()
    }

    /// The values, with `replacement` applied to each decrypted one.
    pub fn with_decrypted_values(&self, replacement: impl Fn(&Value) -> Value) -> Vec<Value> {
        let mut all = self.values.clone();
        for values in &mut all {
            for path in &self.decrypted {
                path.get_mut(values).into_iter().for_each(|value| *value = replacement(value));
            }
        }
        all
    }

    /// The files of the folder to render, with their paths inside it.
    pub fn own_files(&self) -> impl Iterator<Item = (&str, &Vec<u8>)> {
        under(&self.files, &self.folder)
    }

    pub fn has_folder(&self, path: &str) -> bool {
        under(&self.files, path).next().is_some()
    }
}
