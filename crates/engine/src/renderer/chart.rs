//! Renders a chart as often as [`landfall_core::chart`] needs, and reads the live objects for it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use landfall_core::chart::{
    Context, LiveObjects, Lookups, Rendering, SecretAccess, mask_differences, with_known_words_only,
};
use landfall_core::job::ErrorCode;
use landfall_core::manifest::{ImageOverrides, Objects, Template};
use landfall_core::object::{Object, ObjectRef};
use landfall_core::options::{Action, Restart};
use landfall_core::redact::{StandIns, masked_data, without_quoted_pieces};
use landfall_core::text::some_of;
use serde_json::Value;
use tokio::task::block_in_place;

use super::listener::Listener;
use super::view::View;
use super::{Renderer, render_failed};
use crate::tools::helm::{Chart, ReleaseInfo, Variant};
use crate::tools::{self, Tools};
use crate::{Error, Past, Resolver, Result};

/// One chart, and the cluster as it sees it.
struct Renders<'a> {
    resolver: &'a Resolver<'a>,
    tools: &'a Tools,
    template: &'a Template,
    chart: &'a Chart<'a>,
    view: Arc<View>,
    access: SecretAccess,
}

/// One run of Helm, and the Secrets as it got them.
struct Run {
    outcome: Result<Objects, tools::Error>,
    secrets: Vec<Value>,
}

pub(super) async fn render(
    renderer: &Renderer<'_>,
    template: &Template,
    past: &Past,
    images: &mut ImageOverrides,
) -> Result<Objects> {
    let job = renderer.job;
    let resolver = &renderer.resolver.for_reads();
    let chart = &Chart::open(renderer.tools, template).map_err(render_failed)?;
    let mut release = ReleaseInfo {
        name: job.release.as_deref(),
        namespace: &job.namespace,
        revision: past.last_revision.saturating_add(1),
        is_upgrade: past.has_served,
    };
    let mut view = View::open(resolver).await?;
    let crds = chart.crds(&release, view.kube_version());
    let mut objects = resolver.client.control.guard(crds).await?.map_err(render_failed)?;
    view.add_kinds_of(&objects.manifests);

    let access = if resolver.grant.may_look_up_secrets(job.action) {
        SecretAccess::Values
    } else {
        SecretAccess::StandIns
    };
    let renders =
        Renders { resolver, tools: renderer.tools, template, chart, view: Arc::new(view), access };
    let (mut first, mut second, mut lookups) = renders.all(&release).await?;
    // With no successful revision, only the live objects can tell an upgrade from an install.
    if !release.is_upgrade && past.is_installed(resolver, &first.manifests).await? {
        release.is_upgrade = true;
        (first, second, lookups) = renders.all(&release).await?;
    }
    // Images are overridden before anything is compared, since a new image is a reason to roll
    // pods.
    let blind = lookups.from_stand_ins.as_mut().map(|(objects, _)| objects);
    [&mut first, &mut second].into_iter().chain(blind).for_each(|objects| images.apply(objects));

    let context = Context {
        namespace: &job.namespace,
        previous: &past.manifests,
        is_first: past.manifests.is_empty() || past.is_imported(),
        has_release: job.release.is_some(),
        words: &chart.words,
        access,
        restarts_all: job.options.restart == Some(Restart::All),
    };
    let rendering = block_in_place(|| Rendering::new(first, &second, &lookups, context));
    let live = match job.action {
        Action::Wait | Action::Delete => LiveObjects::new(),
        _ => read_live(resolver, &rendering).await?,
    };
    objects.append(block_in_place(|| rendering.finish(&live, resolver.client.cluster.now())));
    Ok(objects)
}

impl Renders<'_> {
    /// Renders the chart as written and as a [`Variant::Probe`], and also returns what it has
    /// looked up.
    async fn all(&self, release: &ReleaseInfo<'_>) -> Result<(Objects, Objects, Lookups)> {
        let stand_ins = || (self.access == SecretAccess::StandIns).then(StandIns::random);
        let (first, second) = tokio::try_join!(
            self.run(release, Variant::AsWritten, stand_ins()),
            self.run(release, Variant::Probe, stand_ins())
        )?;
        let mut blind = None;
        if self.access == SecretAccess::Values && !first.secrets.is_empty() {
            blind = Some(self.run(release, Variant::AsWritten, Some(StandIns::random())).await?);
        }
        let objects =
            first.outcome.map_err(|error| self.explain(error, &first.secrets, blind.as_ref()))?;
        let probed =
            second.outcome.map_err(|error| self.explain(error, &second.secrets, blind.as_ref()))?;
        let from_stand_ins = blind.map(|run| match run.outcome {
            Ok(other) => (other, run.secrets),
            // The chart parses or checks what it looks up.
            Err(_) => {
                let texts = self.chart.texts();
                let known = texts
                    .iter()
                    .map(String::as_str)
                    .chain(release.name)
                    .chain([release.namespace, "Helm"]);
                (block_in_place(|| with_known_words_only(&objects, known)), Vec::new())
            }
        });
        Ok((
            objects,
            probed,
            Lookups {
                secrets: first.secrets,
                settings: self.view.settings_found(),
                from_stand_ins,
            },
        ))
    }

    async fn run(
        &self,
        release: &ReleaseInfo<'_>,
        variant: Variant,
        stand_ins: Option<StandIns>,
    ) -> Result<Run> {
        let listener = Listener::bind(Arc::clone(&self.view), stand_ins)
            .await
            .map_err(|error| render_failed(format!("cannot listen on loopback: {error}")))?;
        let made_up =
            stand_ins.filter(|_| !self.template.decrypted.is_empty()).map(|stand_ins| Template {
                values: self.template.with_decrypted_values(|value| stand_ins.of_value(value)),
                ..self.template.clone()
            });
        let reopened = made_up
            .as_ref()
            .map(|template| Chart::open(self.tools, template))
            .transpose()
            .map_err(render_failed)?;
        let render =
            reopened.as_ref().unwrap_or(self.chart).render(release, variant, &listener.address);
        let outcome = self.resolver.client.control.guard(render).await?;
        drop(listener);
        let mut secrets = self.view.secrets_found(stand_ins)?;
        secrets.extend(decrypted_as_secret(made_up.as_ref().unwrap_or(self.template)));
        Ok(Run { outcome, secrets })
    }

    /// Helm's error without what it quotes of `secrets`. `blind` is a run with stand-ins for those.
    fn explain(&self, error: tools::Error, secrets: &[Value], blind: Option<&Run>) -> Error {
        let scrub = |text: &str, secrets: &[Value]| {
            let values = self.chart.words.values_of(secrets);
            without_quoted_pieces(&values.scrub(text), &masked_data(secrets, &values))
        };
        let mut message = scrub(&error.to_string(), secrets);
        if let Some(Run { outcome: Err(other), secrets }) = blind {
            message = mask_differences(&message, &scrub(&other.to_string(), secrets));
        }
        if self.access == SecretAccess::StandIns && !secrets.is_empty() {
            let names = some_of(
                secrets.iter().map(|secret| {
                    if secret.name().is_empty() {
                        "its SOPS files".to_owned()
                    } else {
                        ObjectRef::of(secret).to_string()
                    }
                }),
                3,
            );
            message += &format!(
                "; the chart got stand-ins for the values of {names}, since only a job with the right `deploy` gets the real ones"
            );
        }
        render_failed(message)
    }
}

/// Wraps decrypted values in a nameless Secret, so that they are hidden like those of a Secret that
/// the chart has looked up.
fn decrypted_as_secret(template: &Template) -> Option<Value> {
    let texts = template.decrypted_texts().into_iter().enumerate();
    let data: serde_json::Map<String, Value> =
        texts.map(|(index, text)| (index.to_string(), STANDARD.encode(text).into())).collect();
    (!data.is_empty()).then(
        || serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": data}),
    )
}

async fn read_live(resolver: &Resolver<'_>, rendering: &Rendering<'_>) -> Result<LiveObjects> {
    let mappings = resolver.resolve(rendering.manifests()).await?;
    let mut needed = Vec::from_iter(rendering.needs());
    needed.retain(|&position| {
        mappings[position].unknown.is_none() && !mappings[position].path.name.is_empty()
    });
    let outcomes = resolver
        .client
        .for_each(needed.clone(), |position| resolver.client.get(&mappings[position].path))
        .await;
    let mut live = LiveObjects::new();
    for (position, outcome) in needed.into_iter().zip(outcomes) {
        match outcome {
            Ok(found) => live.extend(
                found.filter(|object| !object.is_terminating()).map(|object| (position, object)),
            ),
            // The kind may be one that the chart has yet to define.
            Err(error) if error.is(ErrorCode::NotFound) => {}
            // Going on could overwrite a password that could not be read.
            Err(error) => return Err(error.about(&mappings[position].path.reference())),
        }
    }
    Ok(live)
}
