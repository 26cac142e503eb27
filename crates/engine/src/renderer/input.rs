//! From a job's input to a template and plain objects: decrypted, with its values and dependencies.

use std::collections::{BTreeSet, HashSet};

use landfall_core::manifest::kustomization::Kustomization;
use landfall_core::manifest::tree::{inside, join};
use landfall_core::manifest::{
    Contents, HelmChart, InflatedChart, Input, Objects, Part, Rejection, Selection, Template, Tool,
    ValuesMerge, gather,
};
use landfall_core::memory::JobMemory;
use landfall_core::object::json;
use serde_json::Value;
use tokio::task::block_in_place;

use super::decryption::Plaintext;
use super::overrides::Overrides;
use super::{Renderer, invalid};
use crate::Result;
use crate::fetcher::{Fetcher, guard_fetch};
use crate::source::{self, Dependencies, add_remote_bases};
use crate::tools::{self, Tools};

/// What `set` and `set_string` may make in all, counting each item of a list.
const MOST_ASSIGNED_VALUES: usize = 100_000;
const MOST_INFLATED_CHARTS: usize = 100;

pub struct Opened {
    pub template: Option<Template>,
    pub beside: Objects,
    pub overrides: Overrides,
    pub plaintext: Plaintext,
}

impl Renderer<'_> {
    /// The dependencies that have to be fetched are added to `input`.
    pub async fn open(&self, input: &mut Input) -> Result<Opened> {
        let mut plaintext = Plaintext::default();
        let namespace = &self.job.namespace;
        let Contents { objects: mut beside, mut template, encrypted, mut patches, .. } =
            if input.parts.is_empty() {
                stored_objects(input)?
            } else {
                let contents =
                    self.read(contents(self.tools, input, &input.selection(), namespace)).await?;
                self.memory.claim(contents.size())?;
                contents
            };
        patches.extend(Part::read_patches(&input.patches, self.tools.limits).map_err(invalid)?);
        match &mut template {
            Some(chart) if chart.tool == Tool::Helm => {
                self.open_chart(chart, input, &mut plaintext).await?
            }
            _ if input.has_values() => {
                return Err(invalid(
                    "`set`, `set_string`, `values_file` and values are for a Helm chart, and this is none",
                ));
            }
            Some(overlay) => {
                self.fetching(add_remote_bases(overlay, &mut self.dependencies(input))).await?;
                self.take_out_charts(overlay, input, &mut plaintext).await?;
                self.decrypt_kustomization(overlay, input, &mut plaintext).await?;
            }
            None => {}
        }
        if !encrypted.is_empty() {
            beside.append(self.decrypt_manifests(&encrypted, &mut plaintext).await?);
            block_in_place(|| beside.check_no_duplicates(namespace)).map_err(invalid)?;
        }
        // A patch can test a value, and copy it to where it is not masked.
        if !patches.is_empty()
            && !plaintext.is_empty()
            && (!input.patches.is_empty() || !input.is_from_source())
        {
            self.resolver.grant.check_patch_decrypted(self.job.action)?;
        }
        Ok(Opened {
            template,
            beside,
            overrides: Overrides::new(patches, &input.images),
            plaintext,
        })
    }

    async fn open_chart(
        &self,
        chart: &mut Template,
        input: &mut Input,
        plaintext: &mut Plaintext,
    ) -> Result<()> {
        if input.assignments.iter().map(|it| it.items()).sum::<usize>() > MOST_ASSIGNED_VALUES {
            return Err(invalid(format!(
                "`set` and `set_string` make over {MOST_ASSIGNED_VALUES} values; send a values file"
            )));
        }
        let mut files = input.values_files_in(chart).map_err(invalid)?;
        files.extend(input.values.iter().cloned());
        self.set_values(chart, files, input, plaintext).await?;
        self.fetching(self.dependencies(input).add_to(chart)).await
    }

    /// Moves the `helmCharts` of an overlay and its bases to [`Template::charts`]. Each kustomization
    /// names a file in their place.
    async fn take_out_charts(
        &self,
        overlay: &mut Template,
        input: &mut Input,
        plaintext: &mut Plaintext,
    ) -> Result<()> {
        let mut all = Kustomization::all(overlay, self.tools.limits).map_err(invalid)?;
        all.retain(Kustomization::has_helm_charts);
        if all.is_empty() {
            return Ok(());
        }
        let mut seen = HashSet::new();
        for mut kustomization in all {
            let entries = kustomization.helm_charts().map_err(invalid)?;
            if !seen.insert(kustomization.file.clone()) {
                if entries.iter().all(|entry| entry.namespace.is_some()) {
                    continue;
                }
                let why = "it is a base under several namespaces; give each of its `helmCharts` a `namespace`";
                return Err(invalid(Rejection::of_file(&kustomization.file, why)));
            }
            let mut outputs = Vec::new();
            for mut entry in entries {
                if overlay.charts.len() == MOST_INFLATED_CHARTS {
                    return Err(invalid(format!(
                        "an overlay may have {MOST_INFLATED_CHARTS} `helmCharts`"
                    )));
                }
                entry.namespace = entry.namespace.or(kustomization.namespace().map(str::to_owned));
                let mut dependencies = self.dependencies(input);
                let mut template = self
                    .fetching(dependencies.helm_chart(&entry, &kustomization.file, &overlay.files))
                    .await?;
                let [first, additional] =
                    values_of(&entry, &kustomization, overlay, &template).map_err(invalid)?;
                self.set_values(&mut template, first, input, plaintext).await?;
                if entry.merges_inline_values() {
                    template.values.iter_mut().for_each(remove_nulls);
                }
                self.set_values(&mut template, additional, input, plaintext).await?;
                let name = format!("helm-chart-{}.yaml", overlay.charts.len());
                overlay.charts.push(InflatedChart {
                    entry,
                    template,
                    output: inside(kustomization.folder(), &name),
                });
                outputs.push(name);
                self.tools.limits.check_unpacked(overlay.size()).map_err(invalid)?;
            }
            kustomization.replace_helm_charts(outputs);
            kustomization.write(&mut overlay.files);
        }
        // What only the charts need is not for kustomize.
        let selection = Selection { path: Some(overlay.folder.clone()), ..Selection::default() };
        overlay.files = gather("the overlay", &overlay.files, &selection, self.tools.limits)
            .map_err(invalid)?
            .files;
        Ok(())
    }

    fn dependencies<'a>(&'a self, input: &'a mut Input) -> Dependencies<'a> {
        Dependencies { fetch: self.fetch, fetched: &mut input.dependencies }
    }

    async fn fetching<T>(
        &self,
        fetch: impl Future<Output = Result<T, source::Error>>,
    ) -> Result<T> {
        guard_fetch(&self.resolver.client.control, "its dependencies", fetch).await
    }
}

/// For a job with children, which must all get the same commit of a remote base. Mistakes in the files
/// are left for each child to report.
pub async fn fetch_remote_bases(
    Fetcher { fetch, control, .. }: &Fetcher<'_>,
    tools: &Tools,
    memory: &JobMemory,
    input: &mut Input,
) -> Result<()> {
    let of_path =
        |it: Selection| Selection { values_files: Vec::new(), patch_files: Vec::new(), ..it };
    let mut claimed = 0;
    for selection in BTreeSet::from_iter(input.selections().into_iter().map(of_path)) {
        let contents = control.guard(Box::pin(contents(tools, input, &selection, ""))).await?;
        let template = contents.ok().and_then(|contents| contents.template);
        let Some(mut overlay) = template.filter(|it| it.tool == Tool::Kustomize) else { continue };
        // It holds one at a time.
        memory.claim(overlay.size().saturating_sub(claimed))?;
        claimed = claimed.max(overlay.size());
        let mut dependencies = Dependencies { fetch, fetched: &mut input.dependencies };
        guard_fetch(control, "its remote bases", add_remote_bases(&mut overlay, &mut dependencies))
            .await?;
    }
    Ok(())
}

/// Unpacks and parses the files of an input.
async fn contents(
    Tools { memory, limits, .. }: &Tools,
    input: &Input,
    selection: &Selection,
    namespace: &str,
) -> Result<Contents, tools::Error> {
    let read = |limits| async move {
        Ok(block_in_place(|| Contents::of(&input.parts, selection, namespace, limits))?)
    };
    memory.unpack(*limits, tools::Error::is_too_large, read).await
}

/// For an input of which only the objects are stored.
fn stored_objects(input: &Input) -> Result<Contents> {
    if input.has_values() || input.path.is_some() || !input.patch_files.is_empty() {
        return Err(invalid(
            "only the objects of that job or revision are stored, and no chart or folders, so `set`, `set_string`, `values_file`, values, `path` and a `patch` among its files cannot be used; send the chart once, or change an image with `image`",
        ));
    }
    let objects = Objects { manifests: input.manifests.clone(), ..Objects::default() };
    Ok(Contents { objects, ..Contents::default() })
}

/// The values files of an entry of `helmCharts`. Later ones win. kustomize merges the first
/// ones itself, and leaves the additional ones to Helm.
fn values_of(
    entry: &HelmChart,
    kustomization: &Kustomization,
    overlay: &Template,
    chart: &Template,
) -> Result<[Vec<Part>; 2], Rejection> {
    let file = |name: &String| {
        let bytes = join(kustomization.folder(), name).and_then(|path| overlay.files.get(&path));
        let why =
            || format!("the values file {name} is not among the files that were sent or fetched");
        let bytes = bytes.ok_or_else(|| Rejection::of_file(&kustomization.file, why()))?;
        Ok::<_, Rejection>(Part { name: name.clone(), bytes: bytes.clone().into() })
    };
    let own = entry.values_file.as_ref().map(file).transpose()?;
    let inline =
        entry.values_inline.clone().filter(|values| !values.is_empty()).map(|values| Part {
            name: format!("{}: valuesInline", kustomization.file),
            bytes: json::yaml_safe(&values.into()).into(),
        });
    let defaults = || {
        let name = inside(&chart.folder, "values.yaml");
        Some(Part { bytes: chart.files.get(&name)?.clone().into(), name })
    };
    let first = match entry.values_merge {
        ValuesMerge::Replace if inline.is_some() => [inline, None],
        ValuesMerge::Merge if inline.is_some() => [inline, own.or_else(defaults)],
        _ => [own, inline],
    };
    let additional = entry.additional_values_files.iter().map(file).collect::<Result<_, _>>()?;
    Ok([first.into_iter().flatten().collect(), additional])
}

/// kustomize's merge drops a null. So it does not take away a default of the chart, as it would for Helm.
fn remove_nulls(values: &mut Value) {
    if let Value::Object(map) = values {
        map.retain(|_, value| !value.is_null());
        map.values_mut().for_each(remove_nulls);
    }
}
