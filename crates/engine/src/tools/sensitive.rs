//! Scrubs a renderer's error, which may quote any part of the upload.
//!
//! The Secrets are not known when rendering fails, so whatever might have become one is masked.

use std::collections::HashSet;

use landfall_core::chart::Words;
use landfall_core::manifest::kustomization::KUSTOMIZATION_NAMES;
use landfall_core::manifest::{Template, plain_value};
use landfall_core::object::Object;
use landfall_core::redact::{SecretValues, without_quoted_pieces};
use serde_json::Value;

use super::error::Error;

pub fn scrub_for_helm(error: Error, words: &Words) -> Error {
    error.scrubbed(|output| without_values(output, words))
}

fn without_values(output: &str, words: &Words) -> String {
    if output.starts_with("Error: unknown flag") {
        return "it is too old; landfall needs Helm 3.16 or later".to_owned();
    }
    // Skip the log lines that Helm prints before its error.
    let error = output.find("Error: ").map_or(output, |start| &output[start..]);
    let private = SecretValues::of_texts(&words.private);
    let error = error
        .replace("INSTALLATION FAILED: ", "")
        .replace("Use --debug flag to render out invalid YAML", "");
    tidy(&without_quoted_pieces(&private.scrub(&error), &words.private))
}

pub(super) fn scrub_for_kustomize(output: &str, template: &Template) -> String {
    let mut values = Vec::new();
    let mut generated_from = Vec::new();
    for (_, bytes) in
        template.files.iter().filter(|(path, _)| KUSTOMIZATION_NAMES.contains(&file_name(path)))
    {
        for generator in plain_value(bytes).unwrap_or_default().items("secretGenerator") {
            leaves(generator.at("literals"), &mut values);
            ["files", "envs", "env"]
                .into_iter()
                .for_each(|field| leaves(generator.at(field), &mut generated_from));
        }
    }
    for (path, bytes) in &template.files {
        let name = file_name(path);
        let text = String::from_utf8_lossy(bytes);
        let holds_secret =
            text.contains("Secret") && (text.contains("data") || text.contains("Data"));
        if holds_secret || generated_from.iter().any(|source| source.ends_with(name)) {
            values.extend(text.lines().map(str::to_owned));
        }
    }
    // Extracts the values from `key: value` and `KEY=value`, also where one line has several.
    let pieces = values.iter().flat_map(|line| {
        let after_key = after_key(line);
        let inner =
            after_key.split([',', '{', '}']).filter_map(|pair| Some(pair.split_once(':')?.1));
        inner
            .chain([after_key, line.as_str()])
            .map(|piece| piece.trim_matches([' ', '\t', '"', '\'', '*', '-', '[', ']']))
    });
    let public: HashSet<&str> =
        template.files.keys().flat_map(|path| path.split(['/', '.'])).chain(["Secret"]).collect();
    let scrubbed =
        SecretValues::of(pieces.map(Vec::from), |word| public.contains(word)).scrub(output);
    let values = values.iter().map(|line| after_key(line).trim());
    let private = Vec::from_iter(values.filter(|value| !public.contains(value)));
    tidy(&without_quoted_pieces(&scrubbed, &private))
}

fn after_key(line: &str) -> &str {
    line.split_once([':', '=']).map_or(line, |(_, value)| value)
}

fn tidy(scrubbed: &str) -> String {
    // Go's YAML parser quotes the start of a value between backticks.
    let parts = scrubbed
        .split('`')
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 && part.ends_with("...") { "***" } else { part });
    let text = parts.collect::<Vec<_>>().join("`");
    text.trim().trim_start_matches("Error: ").to_owned()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(map) => map.values().for_each(|item| leaves(item, found)),
        Value::Bool(_) | Value::Null => {}
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use landfall_core::manifest::Tool;

    #[test]
    fn an_error_keeps_its_file_names_and_loses_whatever_might_be_a_secret() {
        let files = [
            (
                "kustomization.yaml",
                "secretGenerator: [{name: db, literals: [user=from-a-literal], envs: [db.env]}]",
            ),
            ("db.env", "PASSWORD=from-an-env-file"),
            ("token.yaml", "kind: Secret\nstringData: {token: from-a-manifest}"),
            ("web.yaml", "kind: Service\nspec: {type: plain-setting}"),
        ];
        let files = files.map(|(path, text)| (path.to_owned(), Vec::from(text))).into();
        let template = Template::new(Tool::Kustomize, files, String::new());
        let error = "Error: token.yaml: from-a-literal, from-an-env-file, from-a-manifest, plain-setting, `hunt...`";
        assert_eq!(
            scrub_for_kustomize(error, &template),
            "token.yaml: ***, ***, ***, plain-setting, `***`"
        );
    }
}
