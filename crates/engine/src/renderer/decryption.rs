//! Decrypts a job's SOPS files, and sees to it that their plain text is masked and stays in its namespaces.

use landfall_core::job::ErrorCode;
use landfall_core::manifest::tree::inside;
use landfall_core::manifest::{
    Input, Manifest, ManifestReader, Objects, Part, Template, encrypted_paths, is_encrypted,
    remove_encrypted_comments, texts_at,
};
use landfall_core::object::{self, FieldPath, Object, ObjectRef};
use landfall_core::plan::diff::{Difference, differences};
use landfall_core::redact::SecretValues;
use serde_json::Value;

use super::{Renderer, invalid};
use crate::source::SopsKey;
use crate::tools::sops::{self, Decrypted, Format};
use crate::{Error, Result};

/// The fields that identify an object are not secret, even where a whole file is encrypted.
const IDENTITY: [&[&str]; 4] =
    [&["apiVersion"], &["kind"], &["metadata", "name"], &["metadata", "namespace"]];

/// The values that have been decrypted for a template, by their keys.
#[derive(Default)]
pub struct Plaintext(Vec<(SopsKey, Vec<String>)>);

impl Renderer<'_> {
    /// Adds to a chart's values: those of `files` in order, and then the input's assignments.
    pub(super) async fn set_values(
        &self,
        chart: &mut Template,
        mut files: Vec<Part>,
        input: &Input,
        plaintext: &mut Plaintext,
    ) -> Result<()> {
        let defaults = inside(&chart.folder, "values.yaml");
        if let Some(bytes) = chart.files.get_mut(&defaults).filter(|bytes| is_encrypted(bytes)) {
            files.insert(0, Part { name: defaults, bytes: std::mem::take(bytes).into() });
        }
        let (mut plain, mut as_sent) = (Vec::new(), Vec::new());
        for file in &files {
            if !is_encrypted(&file.bytes) {
                let documents = Part::read_values(std::slice::from_ref(file), self.tools.limits)
                    .map_err(invalid)?;
                as_sent.extend(documents.clone());
                plain.extend(documents);
                continue;
            }
            let decrypted = self.decrypt_documents(file, &self.job.namespace).await?;
            plain.extend(
                Part::read_values(std::slice::from_ref(&decrypted.plain), self.tools.limits)
                    .map_err(|_| unreadable(file))?,
            );
            as_sent.extend(self.documents(file)?);
            plaintext.0.push((decrypted.key.clone(), self.texts(file, &decrypted)?));
        }
        let values = input.merged_values(plain);
        chart.decrypted.extend(encrypted_paths(&input.merged_values(as_sent)));
        chart.values.push(values);
        chart.integers = input.integers();
        Ok(())
    }

    pub(super) async fn decrypt_kustomization(
        &self,
        kustomization: &mut Template,
        input: &Input,
        plaintext: &mut Plaintext,
    ) -> Result<()> {
        for (name, bytes) in kustomization.files.iter_mut().filter(|(_, it)| is_encrypted(it)) {
            let name = name.clone();
            if !input.is_from_source() {
                self.resolver
                    .grant
                    .check_decrypt_for_own_kustomization(self.job.action)
                    .map_err(|why| why.at(&name))?;
            }
            let file = Part { name, bytes: std::mem::take(bytes).into() };
            let decrypted = self.decrypt(&file, &self.job.namespace).await?;
            *bytes = decrypted.plain.bytes.to_vec();
            plaintext.0.push((decrypted.key.clone(), self.texts(&file, &decrypted)?));
        }
        Ok(())
    }

    pub(super) async fn decrypt_manifests(
        &self,
        files: &[Part],
        plaintext: &mut Plaintext,
    ) -> Result<Objects> {
        let mut all = Objects::default();
        for file in files {
            let documents = self.documents(file)?;
            // The file's own namespace counts, if that can be read.
            let named = documents
                .iter()
                .map(|document| document.text("metadata.namespace"))
                .find(|name| !name.is_empty() && !name.starts_with("ENC["));
            let namespace = named.unwrap_or(&self.job.namespace);
            self.resolver
                .grant
                .check_namespace(Some(namespace))
                .map_err(|why| why.at(&file.name))?;
            let decrypted = self.decrypt_documents(file, namespace).await?;

            let mut reader = ManifestReader::new(self.tools.limits);
            let read = reader
                .read(&file.name, &decrypted.plain.bytes)
                .and_then(|()| reader.finish(&self.job.namespace));
            let mut objects = read.map_err(|_| unreadable(file))?;
            // A warning may quote a value.
            objects.warnings.clear();
            for manifest in &objects.manifests {
                check_served(&decrypted.key, manifest, &self.job.namespace)?;
            }
            let texts = self.texts(file, &decrypted)?;
            objects.manifests.iter_mut().for_each(|manifest| hide_equal(manifest, &texts));
            plaintext.0.push((decrypted.key, texts));
            all.append(objects);
        }
        Ok(all)
    }

    /// Refuses a file that was not encrypted as YAML or JSON, since nothing in it says which values
    /// are secret.
    async fn decrypt_documents(&self, file: &Part, namespace: &str) -> Result<Decrypted> {
        let decrypted = self.decrypt(file, namespace).await?;
        if matches!(decrypted.format, Format::Yaml | Format::Json) {
            return Ok(decrypted);
        }
        Err(invalid(format!(
            "{}: SOPS has encrypted it as {}; encrypt it with `--input-type yaml --output-type yaml`",
            file.name, decrypted.format
        )))
    }

    async fn decrypt(&self, file: &Part, namespace: &str) -> Result<Decrypted> {
        self.read(sops::decrypt(self.tools, &self.fetch.catalog.sops_keys, file, namespace)).await
    }

    fn documents(&self, file: &Part) -> Result<Vec<Value>> {
        let mut documents = ManifestReader::new(self.tools.limits)
            .values(&file.name, &file.bytes)
            .map_err(|_| unreadable(file))?;
        documents.iter_mut().for_each(remove_encrypted_comments);
        Ok(documents)
    }

    /// The values that were ciphertext in a file.
    fn texts(
        &self,
        file: &Part,
        Decrypted { plain, format, .. }: &Decrypted,
    ) -> Result<Vec<String>> {
        let text = String::from_utf8_lossy(&plain.bytes);
        Ok(match format {
            Format::Binary => vec![text.into_owned()],
            Format::Dotenv | Format::Ini => text
                .lines()
                .filter_map(|line| Some(line.split_once('=')?.1.trim().to_owned()))
                .collect(),
            Format::Yaml | Format::Json => {
                let texts = |(plain, encrypted): (&Value, &Value)| {
                    let mut paths = encrypted_paths(encrypted);
                    paths.retain(|path| {
                        !(plain.has("kind") && plain.has("apiVersion") && is_identity(path))
                    });
                    texts_at(plain, &paths)
                };
                self.documents(plain)?.iter().zip(&self.documents(file)?).flat_map(texts).collect()
            }
        })
    }
}

impl Plaintext {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Masks the values in a renderer's error, which may quote its input.
    pub fn scrub(&self, error: Error) -> Error {
        let Some(failure) = error.failure().filter(|_| !self.0.is_empty()) else { return error };
        let values = SecretValues::of_texts(self.0.iter().flat_map(|(_, texts)| texts));
        if matches!(error, Error::Failed(_)) {
            Error::new(failure.code, values.scrub(&failure.message))
        } else {
            error
        }
    }

    /// Masks the values in what kustomize has rendered. A chart's render does that by itself.
    pub fn hide_in(&self, objects: &mut Objects) {
        for (_, texts) in &self.0 {
            objects.manifests.iter_mut().for_each(|manifest| hide_equal(manifest, texts));
        }
    }

    /// Refuses an object that takes a value out of its key's namespaces, and notes the values for masking.
    pub fn confine(&self, objects: &mut Objects, default_namespace: &str) -> Result<()> {
        for (key, texts) in &self.0 {
            let values = SecretValues::of_texts(texts.iter());
            for manifest in &mut objects.manifests {
                let text = manifest.object.to_string();
                if values.as_in_diff(&text) != text {
                    check_served(key, manifest, default_namespace)?;
                    // A status masks each object by what was known when that object was written.
                    if manifest.object.group_kind() != object::SECRET {
                        values.collect_found(&manifest.object, &mut manifest.rendered.secrets);
                    }
                }
            }
            // Any of the values may turn up in a log. They are noted on an object that is not a
            // hook, since a release's status does not read hooks.
            let lasting = objects.manifests.iter().position(|manifest| manifest.hook().is_none());
            if let Some(first) = objects.manifests.get_mut(lasting.unwrap_or_default()) {
                first.rendered.secrets.extend(texts.iter().cloned());
            }
        }
        Ok(())
    }
}

fn is_identity(path: &FieldPath) -> bool {
    IDENTITY.iter().any(|identity| path.starts_with(identity))
}

/// Hides the fields that are a whole decrypted value. A short one would not be masked as text.
fn hide_equal(manifest: &mut Manifest, texts: &[String]) {
    let is_secret = manifest.object.group_kind() == object::SECRET;
    let blanked = blank(&manifest.object, texts);
    let paths =
        differences(&manifest.object, &blanked).into_iter().map(|Difference { path, .. }| path);
    let paths = Vec::from_iter(
        paths.filter(|path| !(is_identity(path) || is_secret && path.starts_with(&["data"]))),
    );
    manifest.rendered.hidden.extend(paths);
}

fn blank(value: &Value, texts: &[String]) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| blank(item, texts)).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, item)| (key.clone(), blank(item, texts))).collect()
        }
        Value::String(text) if texts.contains(text) => false.into(),
        Value::Number(number) if texts.contains(&number.to_string()) => false.into(),
        other => other.clone(),
    }
}

fn check_served(key: &SopsKey, manifest: &Manifest, default_namespace: &str) -> Result<()> {
    let namespace = Some(manifest.object.text("metadata.namespace"))
        .filter(|name| !name.is_empty())
        .unwrap_or(default_namespace);
    if key.serves(namespace) {
        return Ok(());
    }
    let (source, object) = (&manifest.source, ObjectRef::of(&manifest.object));
    Err(Error::new(
        ErrorCode::Forbidden,
        format!(
            "{source}: {object} has a value from the SOPS key {}, which does not serve the namespace {namespace}",
            key.name
        ),
    ))
}

/// The reader's own message could quote the plain text.
fn unreadable(file: &Part) -> Error {
    invalid(format!(
        "{}: it is encrypted with SOPS, and holds no valid manifests or values; try what `sops decrypt` makes of it",
        file.name
    ))
}
