//! Renders a chart with `helm template`, which gets no access to the cluster.

use serde_json::Value;
use tokio::task::block_in_place;

use super::program::Program;
use super::{Error, Sources};
use crate::manifest::{
    Limits, ManifestReader, Objects, Rejection, Template, plain_value, unpack_nested,
};
use crate::object::{Object, Segment, json, size};
use crate::plan::diff::differences;

/// What a chart is told about where it goes.
#[derive(Debug, Default)]
pub struct Release {
    /// The chart's own name by default.
    pub name: Option<String>,
    pub namespace: String,
    pub is_upgrade: bool,
    pub kube_version: String,
    /// Both `apps/v1` and `apps/v1/Deployment`.
    pub api_versions: Vec<String>,
}

pub(super) async fn render(
    sources: &Sources,
    template: &Template,
    release: &Release,
) -> Result<Objects, Error> {
    let warnings = block_in_place(|| check(template, &sources.limits))?;
    let program =
        Program::find("helm", sources.settings.helm.as_ref()).ok_or(Error::Missing("helm"))?;
    let scratch = block_in_place(|| sources.unpack(&template.files))?;

    let mut arguments = vec![
        "template".to_owned(),
        "--include-crds".to_owned(),
        format!("--namespace={}", release.namespace),
        format!("--kube-version={}", release.kube_version),
        format!("--is-upgrade={}", release.is_upgrade),
    ];
    arguments
        .extend(release.api_versions.iter().map(|version| format!("--api-versions={version}")));
    for (index, values) in template.values.iter().enumerate() {
        tokio::fs::write(
            scratch.path().join(format!("values-{index}.json")),
            json::yaml_safe(values),
        )
        .await?;
        arguments.push(format!("--values=values-{index}.json"));
    }
    let name = release.name.clone().unwrap_or_else(|| chart_name(template));
    arguments.extend(["--".to_owned(), name, format!("./upload/{}", template.folder)]);

    let run = || program.run(sources, scratch.path(), &arguments);
    let (first, second) = tokio::try_join!(run(), run())?;
    block_in_place(|| {
        let mut bundle = read(&first, &release.namespace, sources.limits)?;
        if first != second {
            mark_volatile(&mut bundle, &read(&second, &release.namespace, sources.limits)?);
        }
        bundle.warnings.extend(warnings);
        Ok(bundle)
    })
}

fn chart_name(template: &Template) -> String {
    let chart = template.own_files().find(|(path, _)| *path == "Chart.yaml");
    chart
        .and_then(|(_, bytes)| plain_value(bytes).ok())
        .unwrap_or_default()
        .text("name")
        .to_lowercase()
}

/// Helm heads each document with the template that it came from.
fn read(output: &[u8], namespace: &str, limits: Limits) -> Result<Objects, Error> {
    let mut reader = ManifestReader::new(limits);
    let text = format!("\n{}", String::from_utf8_lossy(output));
    let mut sections = text.split("\n---\n# Source: ");
    reader.read("chart", sections.next().unwrap_or_default().as_bytes())?;
    for section in sections {
        let (file, body) = section.split_once('\n').unwrap_or((section, ""));
        reader.read(file, body.as_bytes())?;
    }
    Ok(reader.finish(namespace)?)
}

/// Notes the fields that came out differently the second time: generated passwords and the like.
fn mark_volatile(bundle: &mut Objects, again: &Objects) {
    for (manifest, other) in bundle.manifests.iter_mut().zip(&again.manifests) {
        let paths = differences(&manifest.object, &other.object)
            .into_iter()
            .map(|difference| difference.path);
        let is_name = |path: &[Segment]| matches!(path, [Segment::Key(a), Segment::Key(b)] if a == "metadata" && b == "name");
        manifest.volatile = paths
            .filter(|path| manifest.source.file == other.source.file && !is_name(&path.0))
            .collect();
    }
}

/// Refuses schemas that Helm would complete from a URL or a file, and returns warnings.
fn check(template: &Template, limits: &Limits) -> Result<Vec<String>, Error> {
    let own = template.own_files().map(|(path, bytes)| (path.to_owned(), bytes.clone())).collect();
    let packaged = unpack_nested(&own, limits)?;
    let mut looking_up = Vec::new();
    for (path, bytes) in own.iter().chain(&packaged) {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        if path.ends_with("values.schema.json") && !text.trim().is_empty() {
            if size::of_json(text) > limits.unpacked_bytes {
                return Err(Rejection::TooLarge(format!(
                    "{path} is too large to check; raise `limits.unpacked_bytes`"
                ))
                .into());
            }
            let schema = json::parse(text.as_bytes())
                .map_err(|_| Rejection::of_file(path, "the schema is not valid JSON"))?;
            if let Some(reference) = outside_reference(&schema) {
                return Err(Error::Outside(format!(
                    "{path} refers to the schema {}",
                    crate::text::shorten(reference, 200)
                )));
            }
        }
        if path.contains("templates/")
            && ["lookup \"", "(lookup "].iter().any(|call| text.contains(call))
        {
            looking_up.push(path);
        }
    }
    let warning = format!(
        "`lookup` finds nothing, since charts get no access to the cluster: {}",
        crate::text::some_of(&looking_up, 3)
    );
    Ok(if looking_up.is_empty() { Vec::new() } else { vec![warning] })
}

fn outside_reference(schema: &Value) -> Option<&str> {
    let is_standard = |uri: &str| {
        let draft = uri
            .trim_end_matches('#')
            .split_once("://json-schema.org/")
            .filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
        draft.is_some_and(|(_, draft)| draft.ends_with("schema"))
    };
    match schema {
        Value::Array(items) => items.iter().find_map(outside_reference),
        Value::Object(map) => {
            map.iter().find_map(|(key, value)| match (key.as_str(), value.as_str()) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Some(uri)) => {
                    (!uri.starts_with('#')).then_some(uri)
                }
                ("$schema", Some(uri)) => (!is_standard(uri)).then_some(uri),
                _ => outside_reference(value),
            })
        }
        _ => None,
    }
}
