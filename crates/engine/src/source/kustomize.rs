//! Renders a kustomization, once every reference in it is known to stay inside the upload.

use std::collections::HashSet;

use landfall_core::manifest::{KUSTOMIZATION_NAMES, ManifestReader, Objects, Template, join};
use landfall_core::object::Object;
use landfall_core::text::shorten;
use serde_json::Value;
use tokio::task::block_in_place;

use super::program::Program;
use super::{Error, Sources};

pub(super) async fn render(
    sources: &Sources,
    template: &Template,
    namespace: &str,
) -> Result<Objects, Error> {
    block_in_place(|| check(template, ManifestReader::new(sources.limits)))?;
    let standalone = Program::find("kustomize", sources.settings.kustomize.as_ref())
        .map(|program| (program, "build"));
    let built_in = || Program::find("kubectl", None).map(|program| (program, "kustomize"));
    let (program, verb) =
        standalone.or_else(built_in).ok_or(Error::Missing("kustomize (or kubectl)"))?;

    let scratch = block_in_place(|| sources.unpack(&template.files))?;
    let output = program
        .run(sources, scratch.path(), &[verb.to_owned(), format!("./upload/{}", template.folder)])
        .await?;
    block_in_place(|| {
        let mut reader = ManifestReader::new(sources.limits);
        reader.read(
            format!("{}/kustomization (rendered)", template.folder).trim_start_matches('/'),
            &output,
        )?;
        Ok(reader.finish(namespace)?)
    })
}

fn check(template: &Template, reader: ManifestReader) -> Result<(), Error> {
    let mut walk = Walk { template, reader, pending: vec![template.folder.clone()] };
    let mut seen = HashSet::new();
    while let Some(folder) = walk.pending.pop() {
        if seen.insert(folder.clone()) {
            walk.kustomization(&folder)?;
        }
    }
    Ok(())
}

struct Walk<'a> {
    template: &'a Template,
    reader: ManifestReader,
    /// Folders that have yet to be checked.
    pending: Vec<String>,
}

/// A map's entries with their keys in lower case, since Go reads `Resources` as `resources`.
fn fields(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    let fold = |key: &String| key.to_uppercase().to_lowercase();
    value.as_object().into_iter().flatten().map(move |(key, value)| (fold(key), value))
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    one_or_many(value).iter().filter_map(Value::as_str).filter(|text| !text.is_empty())
}

/// Whether an entry with a colon is a plain file name, such as `system:auth-delegator.yaml`, and
/// not a remote address.
fn is_plain_name(entry: &str) -> bool {
    let start = entry.split(':').next().unwrap_or_default().to_lowercase();
    !["http", "https", "ssh", "git", "gh", "file"].contains(&start.as_str())
        && !start.starts_with("github.com")
        && !entry.contains(['@', '?'])
        && !entry.contains(":/")
}

fn is_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.trim_start().starts_with('{')
}

impl Walk<'_> {
    fn documents(&mut self, path: &str) -> Result<Vec<Value>, Error> {
        match self.template.files.get(path) {
            Some(bytes) => Ok(self.reader.values(path, bytes)?),
            None => Ok(Vec::new()),
        }
    }

    fn kustomization(&mut self, folder: &str) -> Result<(), Error> {
        for file in KUSTOMIZATION_NAMES.iter().filter_map(|name| join(folder, name)) {
            for (field, value) in self.documents(&file)?.iter().flat_map(fields) {
                self.field(&file, folder, &field, value)?;
            }
        }
        Ok(())
    }

    fn field(&mut self, file: &str, folder: &str, field: &str, value: &Value) -> Result<(), Error> {
        match field {
            "resources" | "bases" | "components" | "crds" | "configurations" => {
                texts(value).try_for_each(|entry| self.reference(file, folder, entry).map(drop))
            }
            "patchesstrategicmerge" => {
                self.paths(file, folder, &serde_json::json!({"paths": value}))
            }
            "patches" | "patchesjson6902" | "replacements" | "configmapgenerator"
            | "secretgenerator" | "openapi" => {
                one_or_many(value).iter().try_for_each(|entry| self.paths(file, folder, entry))
            }
            "generators" | "transformers" | "validators" => {
                texts(value).try_for_each(|entry| self.plugins(file, folder, entry))
            }
            "helmcharts" | "helmchartinflationgenerator" if !one_or_many(value).is_empty() => {
                Err(Error::Outside(format!("{file} inflates a Helm chart, which runs a plugin")))
            }
            _ => Ok(()),
        }
    }

    /// Checks the fields by which patches, generators and built-in plugins name files.
    fn paths(&mut self, file: &str, folder: &str, config: &Value) -> Result<(), Error> {
        for (field, value) in fields(config) {
            match field.as_str() {
                "replacements" => one_or_many(value)
                    .iter()
                    .try_for_each(|entry| self.paths(file, folder, entry))?,
                "path" | "paths" | "env" | "envs" | "files" | "targetfilepath" => {
                    for entry in texts(value).filter(|entry| field != "paths" || !is_inline(entry))
                    {
                        let path = match entry.split_once('=') {
                            Some((_, path)) if field == "files" => path,
                            _ => entry,
                        };
                        self.reference(file, folder, path)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn plugins(&mut self, file: &str, folder: &str, entry: &str) -> Result<(), Error> {
        let configs = if is_inline(entry) {
            self.reader.values(file, entry.as_bytes())?
        } else {
            let path = self.reference(file, folder, entry)?;
            self.documents(&path)?
        };
        for config in &configs {
            if config.text("apiVersion") != "builtin"
                || config.text("kind").starts_with("HelmChart")
            {
                return Err(Error::Outside(format!(
                    "{file} uses the plugin {}",
                    shorten(config.text("kind"), 80)
                )));
            }
            self.paths(file, folder, config)?;
        }
        Ok(())
    }

    /// Whatever is not in the upload is refused, however a remote address may be spelt.
    fn reference(&mut self, file: &str, folder: &str, entry: &str) -> Result<String, Error> {
        let looks_remote =
            entry.contains([':', '?']) || entry.to_lowercase().starts_with("github.com");
        let path = if entry.contains('\\') { None } else { join(folder, entry) };
        match path {
            Some(path)
                if self.template.files.contains_key(&path)
                    && (!looks_remote || is_plain_name(entry)) =>
            {
                Ok(path)
            }
            Some(path) if self.template.has_folder(&path) && !looks_remote => {
                self.pending.push(path.clone());
                Ok(path)
            }
            _ => {
                // What precedes an `@` may be a password.
                let shown = shorten(entry.rsplit('@').next().unwrap_or_default(), 200);
                Err(Error::Outside(format!(
                    "{file} refers to {shown}, which is remote or not in the upload"
                )))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use landfall_core::manifest::{Limits, Tool};

    fn checked(kustomization: &str) -> Result<(), Error> {
        let files = [
            ("app/kustomization.yaml", kustomization),
            ("app/a.yaml", "{}"),
            ("app/system:a.yaml", "{}"),
            ("app/http:/host/a", "{}"),
            ("app/git@host:a", "{}"),
            (
                "app/patcher.yaml",
                "{apiVersion: builtin, kind: PatchTransformer, path: 'http://127.0.0.1/p'}",
            ),
            ("base/kustomization.yaml", "resources: [b.yaml]"),
            ("base/b.yaml", "{}"),
            ("remote/kustomization.yaml", "resources: ['http://127.0.0.1/r']"),
        ];
        let files = files.map(|(path, text)| (path.to_owned(), text.into())).into();
        let template = Template {
            tool: Tool::Kustomize,
            files,
            folder: "app".into(),
            values: vec![],
            decrypted: vec![],
            integers: None,
        };
        check(&template, ManifestReader::new(Limits::default()))
    }

    #[test]
    fn references_inside_the_upload_pass_whatever_else_it_holds() {
        checked("{resources: [a.yaml, 'system:a.yaml', ../base], patches: [{path: a.yaml}, {patch: x}], secretGenerator: [{files: [k=a.yaml]}]}").unwrap();
    }

    #[test]
    fn every_way_out_is_refused() {
        for kustomization in [
            "resources: [github.com/a/b]",
            "resources: ['git@example.test:a/b']",
            "Resources: ['http://127.0.0.1/a']",
            "resources: [../remote]",
            "resources: ['http://host/a']",
            "resources: ['git@host:a']",
            "components: [../../outside]",
            "bases: [/srv]",
            "openapi: {path: 'http://127.0.0.1/schema'}",
            "patches: [{path: 'http://127.0.0.1/p'}]",
            "patchesStrategicMerge: ['http://127.0.0.1/p']",
            "configMapGenerator: [{files: [k=/srv/x]}]",
            "secretGenerator: [{envs: [../../.env]}]",
            "transformers: [patcher.yaml]",
            "generators: ['{apiVersion: x/v1, kind: Exec}']",
            "helmCharts: [{name: a}]",
        ] {
            assert!(matches!(checked(kustomization), Err(Error::Outside(_))), "{kustomization}");
        }
    }
}
