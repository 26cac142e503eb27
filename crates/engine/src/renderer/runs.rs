//! One run from files to objects: Helm for each chart, kustomize if they are an overlay's, and the
//! job's patches. So whatever compares two runs sees the objects as they will be deployed.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use landfall_core::chart::{Dice, Mode, Render, Words, mask_differences};
use landfall_core::job::ErrorCode;
use landfall_core::manifest::patch_file::Patch;
use landfall_core::manifest::{InflatedChart, Objects, Template, Tool, texts_at};
use landfall_core::object::{Object, ObjectRef, json};
use landfall_core::redact::{StandIns, masked_data, without_quoted_pieces};
use landfall_core::text::some_of;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::listener::{Handler, Listener};
use super::render_failed;
use super::view::View;
use crate::tools::helm::{self, Chart, ReleaseInfo};
use crate::tools::{self, Tools, kustomize, patches, scrub_for_helm};
use crate::{Error, Result, program};

/// kustomize marks what it has inflated with this, and later versions leave those objects' namespaces alone.
const INFLATED: &str = "internal.config.kubernetes.io/helm-generated";
/// What `helm template` calls a release, and so kustomize.
const UNNAMED_RELEASE: &str = "release-name";

pub(super) struct Runner<'a> {
    pub tools: &'a Tools,
    pub template: &'a Template,
    /// The template itself, or else those of its [`Template::charts`], each with its `crds/`.
    pub charts: &'a [(Chart<'a>, Objects)],
    pub patches: &'a [Patch],
    pub words: &'a Words,
    pub view: &'a View<'a>,
    pub cluster: &'a str,
}

pub(super) struct Run {
    pub outcome: Result<Rendered, tools::Error>,
    /// The Secrets as Helm got them.
    pub secrets: Vec<Value>,
}

pub(super) struct Rendered {
    pub render: Render,
    pub matched_patches: BTreeSet<usize>,
}

impl Runner<'_> {
    /// It fails itself only if the job is stopped, or the cluster does not answer.
    pub async fn run(
        &self,
        release: ReleaseInfo<'_>,
        mode: Mode<'_>,
        stand_ins: Option<StandIns>,
    ) -> Result<Run> {
        let values =
            Vec::from_iter(self.charts.iter().map(|(Chart { template, .. }, _)| match stand_ins {
                Some(stand_ins) => {
                    template.with_decrypted_values(|value| stand_ins.of_value(value))
                }
                None => template.values.clone(),
            }));
        let objects = Box::pin(self.objects(release, &values, mode, stand_ins));
        let outcome = self.view.client.control.guard(objects).await;
        let answers = self.view.answers.lock();
        answers.check_complete()?;
        let has_timed_out = match &outcome {
            Ok(outcome) => {
                matches!(outcome, Err(tools::Error::Program(program::Error::TooSlow { .. })))
            }
            Err(stop) => stop.is(ErrorCode::Timeout),
        };
        if let Some(path) = answers.pending().filter(|_| has_timed_out) {
            let why = format!(
                "the cluster {} has not answered the chart's lookup of {path} in time",
                self.cluster
            );
            return Err(Error::new(ErrorCode::Timeout, why));
        }
        let mut secrets = answers.secrets(stand_ins);
        secrets.extend(self.decrypted_as_secret(&values));
        Ok(Run { outcome: outcome?, secrets })
    }

    async fn objects(
        &self,
        release: ReleaseInfo<'_>,
        values: &[Vec<Value>],
        mode: Mode<'_>,
        stand_ins: Option<StandIns>,
    ) -> Result<Rendered, tools::Error> {
        let mut dice = Dice::new(mode);
        let mut outputs = Vec::new();
        for (index, ((chart, _), values)) in self.charts.iter().zip(values).enumerate() {
            let release =
                self.template.charts.get(index).map_or(release, |it| release_of(it, release));
            let rendered = self.helm(chart, release, values, &mut dice, stand_ins).await;
            outputs.push(rendered.map_err(|error| scrub_for_helm(error, self.words))?);
        }
        let mut objects = match self.template.tool {
            Tool::Helm => outputs.pop().unwrap_or_default(),
            Tool::Kustomize => self.overlay(outputs, release.namespace).await?,
        };
        let patched =
            patches::apply(self.tools, self.patches, &mut objects, release.namespace).await;
        let matched_patches = patched.map_err(|error| scrub_for_helm(error, self.words))?;
        Ok(Rendered { render: Render { objects, draws: dice.into_draws() }, matched_patches })
    }

    /// If Helm cannot wait for a lookup, it is stopped, and started again once the answer is there.
    async fn helm(
        &self,
        chart: &Chart<'_>,
        release: ReleaseInfo<'_>,
        values: &[Value],
        dice: &mut Dice<'_>,
        stand_ins: Option<StandIns>,
    ) -> Result<Objects, tools::Error> {
        loop {
            let (slot, before) = (&self.tools.slot().await, &*dice);
            let attempt = self.tools.bounded(slot, |limits| async move {
                let (listener, dice) = (Listener::bind().await?, Mutex::new(before.clone()));
                let Listener { port, prefix, .. } = &listener;
                let run =
                    helm::Run { release, values, port: *port, prefix, repeats: before.repeats() };
                let question = Mutex::default();
                let handler = Handler { view: self.view, stand_ins, dice: &dice, slot, question };
                let objects = tokio::select! {
                    objects = chart.render(&run, limits) => objects?,
                    path = listener.serve(&handler) => return Ok(Err(path)),
                };
                Ok(Ok((objects, dice.into_inner())))
            });
            match Box::pin(attempt).await? {
                Ok((objects, after)) => {
                    *dice = after;
                    return Ok(objects);
                }
                Err(path) => {
                    slot.leave();
                    self.view.prepare(&path).await;
                }
            }
        }
    }

    async fn overlay(
        &self,
        outputs: Vec<Objects>,
        namespace: &str,
    ) -> Result<Objects, tools::Error> {
        let Template { files, folder, charts: inflated, .. } = self.template;
        let mut overlay = Template::new(Tool::Kustomize, files.clone(), folder.clone());
        let mut warnings = Vec::new();
        for ((InflatedChart { entry, output, .. }, (_, crds)), objects) in
            inflated.iter().zip(self.charts).zip(outputs)
        {
            let is_wanted = |object: &Value| match object.annotation("helm.sh/hook") {
                Some(hook) => !(entry.skip_hooks || entry.skip_tests && hook.contains("test")),
                None => true,
            };
            let all = crds.manifests.iter().cloned().chain(objects.manifests).map(|it| it.object);
            let documents = all.filter(is_wanted).map(|mut object| {
                kustomize::add_annotation(&mut object, INFLATED, "true");
                format!("---\n{}\n", json::yaml_safe(&object))
            });
            overlay.files.insert(output.clone(), String::from_iter(documents).into());
            warnings.extend(objects.warnings);
        }
        let built = kustomize::build(self.tools, &overlay, namespace).await;
        let mut objects = built.map_err(|error| scrub_for_helm(error, self.words))?;
        for manifest in &mut objects.manifests {
            kustomize::remove_annotations(&mut manifest.object, |key| key == INFLATED);
        }
        objects.warnings.extend(warnings);
        Ok(objects)
    }

    /// Wraps decrypted values in a nameless Secret, so that they are hidden like those of a Secret that
    /// the chart has looked up.
    fn decrypted_as_secret(&self, values: &[Vec<Value>]) -> Option<Value> {
        let texts = self.charts.iter().zip(values).flat_map(|((chart, _), values)| {
            values.iter().flat_map(|values| texts_at(values, &chart.template.decrypted))
        });
        let data: serde_json::Map<String, Value> = texts
            .enumerate()
            .map(|(index, text)| (index.to_string(), STANDARD.encode(text).into()))
            .collect();
        (!data.is_empty())
            .then(|| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": data}))
    }
}

fn release_of<'a>(
    InflatedChart { entry, .. }: &'a InflatedChart,
    own: ReleaseInfo<'a>,
) -> ReleaseInfo<'a> {
    ReleaseInfo {
        name: Some(entry.release_name.as_deref().unwrap_or(UNNAMED_RELEASE)),
        namespace: entry.namespace.as_deref().unwrap_or(own.namespace),
        ..own
    }
}

impl Run {
    /// Helm's error without what it quotes of the Secrets. `blind` is a run with stand-ins for those.
    pub fn explain(
        &self,
        words: &Words,
        blind: Option<&Run>,
        has_stand_ins: bool,
    ) -> Option<Error> {
        let mut message = self.scrubbed_error(words)?;
        if let Some(other) = blind.and_then(|blind| blind.scrubbed_error(words)) {
            message = mask_differences(&message, &other);
        }
        if has_stand_ins && !self.secrets.is_empty() {
            let name = |secret: &Value| match secret.name() {
                "" => "its SOPS files".to_owned(),
                _ => ObjectRef::of(secret).to_string(),
            };
            let names = some_of(self.secrets.iter().map(name), 3);
            message += &format!(
                "; the chart got stand-ins for the values of {names}, since only a job with the right `deploy` gets the real ones"
            );
        }
        Some(render_failed(message))
    }

    fn scrubbed_error(&self, words: &Words) -> Option<String> {
        let (text, values) =
            (self.outcome.as_ref().err()?.to_string(), words.values_of(&self.secrets));
        Some(without_quoted_pieces(&values.scrub(&text), &masked_data(&self.secrets, &values)))
    }
}
