//! The parameters that an ApplicationSet's generators give.
//!
//! Clusters are not listed: a cluster generator gives the placeholder `{cluster}`, and leaves the
//! choice to the entry's `clusters`. So no cluster's Secret is read.

use std::collections::{BTreeMap, BTreeSet};

use glob::{MatchOptions, Pattern};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::template::{self, Dialect, normalize};
use crate::import::MOST_OBJECTS;
use crate::import::entry::{CLUSTER, NAME};
use crate::import::own::Own;
use crate::import::sources::{slug, unused};
use crate::manifest::merge_values;
use crate::manifest::tree::split;
use crate::object::Object;
use crate::object::selector::{Operator, Requirement, Selector};

/// The parameters of one Application.
#[derive(Clone, Default)]
pub struct Row {
    pub parameters: Value,
    /// A `label=value` that its cluster has.
    pub cluster: Option<String>,
    /// The pattern of folders, if the parameters have `{name}` for one.
    pub each: Option<String>,
    /// What the generator lays over the set's template.
    pub template: Value,
}

pub struct Generators<'a> {
    pub own: &'a Own<'a>,
    pub dialect: Dialect,
    pub set_name: &'a str,
    /// Whether to give one row with `{name}`, in place of one for each folder.
    pub folds: bool,
    pub cluster_hints: &'a mut BTreeMap<String, String>,
    /// Whether the rows depend on which folders and files exist now.
    pub has_listed: bool,
}

/// An unknown field could change which Applications there are, so it makes the generator unknown.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Generator {
    list: Option<List>,
    clusters: Option<Clusters>,
    git: Option<Git>,
    matrix: Option<Matrix>,
    #[serde(default)]
    selector: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct List {
    elements: Vec<Map<String, Value>>,
    template: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Clusters {
    selector: Selector,
    values: Map<String, Value>,
    template: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Git {
    #[serde(rename = "repoURL")]
    url: String,
    revision: Option<String>,
    directories: Vec<GitPath>,
    files: Vec<GitPath>,
    path_param_prefix: String,
    values: Map<String, Value>,
    template: Value,
    #[serde(rename = "requeueAfterSeconds")]
    _interval: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GitPath {
    path: String,
    #[serde(default)]
    exclude: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Matrix {
    generators: (Value, Value),
    #[serde(default)]
    template: Value,
}

type Rows = Result<Vec<Row>, String>;

impl Generators<'_> {
    /// The error says why there are none.
    pub fn rows(&mut self, generator: &Value) -> Rows {
        let Generator { list, clusters, git, matrix, selector } = Generator::deserialize(generator)
            .map_err(|error| match error.to_string() {
                // serde quotes a value of the wrong type.
                why if why.starts_with("unknown field") => {
                    format!(
                        "landfall does not know `{}`",
                        why.split('`').nth(1).unwrap_or_default()
                    )
                }
                _ => "a field is missing or has the wrong type".to_owned(),
            })?;
        let (mut rows, values, template) = match (list, clusters, git, matrix) {
            (Some(List { elements, template }), None, None, None) => {
                (elements.into_iter().map(|it| row(it.into())).collect(), Map::new(), template)
            }
            (None, Some(it), None, None) => (self.clusters(it.selector), it.values, it.template),
            (None, None, Some(it), None) => (self.git(&it)?, it.values, it.template),
            (None, None, None, Some(it)) => (self.matrix(&it.generators)?, Map::new(), it.template),
            _ => return Err("it is not exactly one generator".to_owned()),
        };
        for row in &mut rows {
            if !values.is_empty() {
                row.parameters["values"] = self.render(&values.clone().into(), row)?;
            }
            row.template.clone_from(&template);
        }
        let requirements = selector.requirements();
        if !requirements.is_empty()
            && rows.iter().any(|it| it.each.is_some() || it.parameters["server"] == CLUSTER)
        {
            return Err(
                "its `selector` chooses among clusters or folders that are not known here".into()
            );
        }
        rows.retain(|row| {
            requirements.iter().all(|it| it.holds(&template::flatten(&row.parameters)))
        });
        Ok(rows)
    }

    pub fn render(&self, template: &Value, row: &Row) -> Result<Value, String> {
        template::render(template, &row.parameters, self.dialect)
            .map_err(|expression| format!("`{{{{{expression}}}}}` cannot be worked out here"))
    }

    /// `clusters` is a choice of labels. Any other selector gets a label that stands for it.
    fn clusters(&mut self, selector: Selector) -> Vec<Row> {
        let of = |cluster: String, labels: Value| Row {
            cluster: Some(cluster).filter(|it| !it.is_empty()),
            ..row(
                json!({"name": CLUSTER, "nameNormalized": CLUSTER, "server": CLUSTER, "metadata": {"labels": labels}}),
            )
        };
        match &selector.requirements()[..] {
            [] => vec![of(String::new(), json!({}))],
            [Requirement { key, operator: Operator::In, values }] => {
                if key == "argocd.argoproj.io/secret-type" {
                    self.cluster_hints.insert(
                        format!("{key}=cluster"),
                        "all but the one that Argo CD ran in".into(),
                    );
                }
                values
                    .iter()
                    .map(|value| of(format!("{key}={value}"), json!({key: value})))
                    .collect()
            }
            all => {
                let hint = format!("those with {}", crate::text::some_of(all, usize::MAX));
                let is_taken = |it: &str| {
                    self.cluster_hints.get(&format!("{it}=true")).is_some_and(|it| *it != hint)
                };
                let label = unused(&slug(self.set_name), is_taken) + "=true";
                self.cluster_hints.insert(label.clone(), hint);
                let known =
                    all.iter().filter(|it| it.operator == Operator::In && it.values.len() == 1);
                vec![of(label, known.map(|it| (it.key.clone(), it.values.concat())).collect())]
            }
        }
    }

    fn git(&mut self, git: &Git) -> Rows {
        if !self.own.is(&git.url, git.revision.as_deref()) {
            return Err("it lists another repository or branch than the stack's".to_owned());
        }
        let with_path = |mut parameters: Value, folder: &str, file: Option<&str>| {
            let name = split(folder).1;
            let segments = Vec::from_iter(folder.split('/'));
            let mut path = json!({"path": folder, "basename": name, "basenameNormalized": normalize(name), "segments": segments});
            if let Some(file) = file {
                merge_values(
                    &mut path,
                    json!({"filename": file, "filenameNormalized": normalize(file)}),
                );
            }
            let (path, prefix) = (json!({"path": path}), &git.path_param_prefix);
            merge_values(
                &mut parameters,
                if prefix.is_empty() { path } else { json!({prefix: path}) },
            );
            row(parameters)
        };
        if self.folds {
            let parent = match &git.directories[..] {
                [GitPath { path, exclude: false }] => path.strip_suffix('*'),
                _ => None,
            };
            let parent = parent.filter(|it| it.ends_with('/') && !it.contains(['*', '?', '[']));
            let parent = parent
                .ok_or("it lists more than the folders in one folder, which takes a checkout")?;
            let each = Some(format!("{parent}*"));
            return Ok(vec![Row {
                each,
                ..with_path(json!({}), &format!("{parent}{NAME}"), None)
            }]);
        }
        let checkout = self.own.checkout.ok_or("it lists files, which takes a checkout")?;
        self.has_listed = true;
        let files = checkout.paths.iter().map(String::as_str);
        let folders = files.clone().flat_map(|it| it.match_indices('/').map(|(end, _)| &it[..end]));
        let folders = folders.filter(|it| !it.split('/').any(|name| name.starts_with('.')));
        let folders = chosen(&git.directories, BTreeSet::from_iter(folders), true)?;
        let mut rows = Vec::from_iter(folders.into_iter().map(|it| with_path(json!({}), it, None)));
        // Argo CD hands these patterns to Git, whose `*` also takes slashes.
        for file in chosen(&git.files, files.collect(), false)? {
            let items = match checkout.value(file).ok_or(format!("{file} cannot be read"))? {
                Value::Array(items) => items,
                one => vec![one],
            };
            let (folder, name) = split(file);
            rows.extend(items.into_iter().map(|item| with_path(item, folder, Some(name))));
        }
        Ok(rows)
    }

    /// The second generator may use the first one's parameters.
    fn matrix(&mut self, (first, second): &(Value, Value)) -> Rows {
        let mut nested = [first, second].into_iter().flat_map(|it| it.items("matrix.generators"));
        if nested.any(|it| it.has("matrix")) {
            return Err("its matrices nest deeper than Argo CD allows".to_owned());
        }
        let mut rows = Vec::new();
        for outer in self.rows(first)? {
            // What the first cannot fill in may be the second's own.
            let second = self.render(second, &outer).unwrap_or_else(|_| second.clone());
            for mut inner in self.rows(&second)? {
                if inner.each.is_some() && outer.each.is_some() || rows.len() > MOST_OBJECTS {
                    return Err("it gives too many Applications".to_owned());
                }
                merge_values(&mut inner.parameters, outer.parameters.clone());
                let (cluster, each) = (outer.cluster.clone(), outer.each.clone());
                rows.push(Row {
                    cluster: cluster.or(inner.cluster),
                    each: each.or(inner.each),
                    ..inner
                });
            }
        }
        Ok(rows)
    }
}

fn row(parameters: Value) -> Row {
    Row { parameters, ..Row::default() }
}

fn chosen<'p>(
    rules: &[GitPath],
    paths: BTreeSet<&'p str>,
    stops_at_slash: bool,
) -> Result<Vec<&'p str>, String> {
    let compile = |rule: &GitPath| match Pattern::new(&rule.path) {
        Ok(pattern) if !rule.path.contains("{{") && !rule.path.contains(CLUSTER) => {
            Ok((pattern, rule.exclude))
        }
        _ => Err(format!("the pattern {} cannot be worked out here", rule.path)),
    };
    let rules = rules.iter().map(compile).collect::<Result<Vec<_>, _>>()?;
    let options = MatchOptions { require_literal_separator: stops_at_slash, ..MatchOptions::new() };
    let fits = |path: &str, exclude| {
        rules.iter().any(|it| it.1 == exclude && it.0.matches_with(path, options))
    };
    Ok(paths.into_iter().filter(|path| fits(path, false) && !fits(path, true)).collect())
}
