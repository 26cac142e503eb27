//! Renders a kustomization, once every reference in it is known to stay among its files.

use landfall_core::manifest::kustomization::{Kustomization, Reference, files_of};
use landfall_core::manifest::tree::{inside, join};
use landfall_core::manifest::{Limits, ManifestReader, Objects, Template};
use landfall_core::object::{self, Object};
use landfall_core::text::shorten;
use serde_json::Value;
use tokio::task::block_in_place;

use super::error::Error;
use super::{Tools, sensitive};

pub async fn build(tools: &Tools, template: &Template, namespace: &str) -> Result<Objects, Error> {
    block_in_place(|| check(template, tools.limits))?;
    let standalone = Tools::find("kustomize", tools.settings.kustomize.as_ref());
    let built_in = || Some((Tools::find("kubectl", None)?, "kustomize"));
    let (program, verb) = &standalone
        .map(|program| (program, "build"))
        .or_else(built_in)
        .ok_or(Error::Missing("kustomize (or kubectl)"))?;
    let slot = tools.slot().await;
    let built = tools.bounded(&slot, |limits| async move {
        let scratch = block_in_place(|| tools.unpack(&template.files))?;
        let arguments = [verb.to_string(), format!("./upload/{}", template.folder)];
        let output = program.run(tools.bounds(limits), scratch.path(), &arguments).await?;
        block_in_place(|| {
            let mut reader = ManifestReader::new(limits);
            reader.read(&inside(&template.folder, "kustomization (rendered)"), &output)?;
            Ok(reader.finish(namespace)?)
        })
    });
    let scrub = |output: &str| sensitive::scrub_for_kustomize(output, template);
    built.await.map_err(|error| error.scrubbed(scrub))
}

/// For a mark that is only for kustomize's sake.
pub fn add_annotation(object: &mut Value, key: &str, value: &str) {
    if !object.at("metadata.annotations").is_object() {
        object::set(object, "metadata", "annotations", serde_json::Map::new());
    }
    object::set(object, "metadata.annotations", key, value);
}

pub fn remove_annotations(object: &mut Value, is_own: impl Fn(&str) -> bool) {
    if let Some(Value::Object(annotations)) = object::at_mut(object, "metadata.annotations") {
        annotations.retain(|key, _| !is_own(key));
        if annotations.is_empty() {
            object::remove(object, "metadata", "annotations");
        }
    }
}

fn check(template: &Template, limits: Limits) -> Result<(), Error> {
    for kustomization in Kustomization::all(template, limits)? {
        let file = &kustomization.file;
        let inflates =
            ["helmcharts", "helmchartinflationgenerator"].map(|it| kustomization.field(it));
        if inflates.iter().any(|field| !field.is_null() && *field != &Value::Array(Vec::new())) {
            return Err(Error::Outside(format!("{file} inflates a Helm chart with a plugin")));
        }
        let mut plugins = kustomization.inline_plugins(limits)?;
        for reference in kustomization.references(limits)? {
            let path = check_entry(template, &kustomization, reference.entry())?;
            if let (Reference::Plugin(_), Some(bytes)) = (reference, template.files.get(&path)) {
                plugins.extend(ManifestReader::new(limits).values(&path, bytes)?);
            }
        }
        for plugin in &plugins {
            let kind = plugin.text("kind");
            if plugin.text("apiVersion") != "builtin" || kind.starts_with("HelmChart") {
                return Err(Error::Outside(format!(
                    "{file} uses the plugin {}",
                    shorten(kind, 80)
                )));
            }
            for entry in files_of(plugin) {
                check_entry(template, &kustomization, &entry)?;
            }
        }
    }
    Ok(())
}

/// Whatever is not among the files is refused, however a remote address may be spelt.
fn check_entry(template: &Template, within: &Kustomization, entry: &str) -> Result<String, Error> {
    let looks_remote = entry.contains([':', '?']) || entry.to_lowercase().starts_with("github.com");
    let is_local = |path: &String| match template.files.contains_key(path) {
        true => !looks_remote || is_plain_name(entry),
        false => !looks_remote && template.has_folder(path),
    };
    join(within.folder(), entry).filter(|path| !entry.contains('\\') && is_local(path)).ok_or_else(|| {
        // What precedes an `@` may be a password.
        let shown = shorten(entry.rsplit('@').next().unwrap_or_default(), 200);
        Error::Outside(format!(
            "{} refers to {shown}, which is no file or kustomization that was sent, and no folder \
             of a configured Git source",
            within.file
        ))
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use landfall_core::manifest::Tool;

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
        let template = Template::new(Tool::Kustomize, files, "app".into());
        check(&template, Limits::default())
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
