//! Gets a job its objects: from the store, its input, a renderer or a revision.

use landfall_core::job::ErrorCode;
use landfall_core::manifest::{Bundle, ImageOverrides, Input, Objects, Template, Tool};
use landfall_core::options::Action;
use landfall_engine::{Error, Opened, Past, Renderer, Resolver};
use tokio::task::block_in_place;

use super::Result;
use super::runner::JobRunner;

impl JobRunner<'_> {
    /// A missing bundle must not read as an empty one, from which a prune would delete everything.
    pub(super) async fn load_bundle(&self) -> Result<Bundle> {
        match self.worker.bundle_of(&self.job.id).await? {
            Some(bundle) => Ok(bundle),
            None if !self.job.needs_bundle() => Ok(Vec::new().into()),
            None => Err(Error::new(
                ErrorCode::Internal,
                "the stored bundle is missing; post the manifests again",
            )),
        }
    }

    pub(super) fn is_prepared(&self, bundle: &Bundle) -> bool {
        let is_unrestored = self.job.action == Action::Rollback
            && (bundle.known_manifests().is_empty() || self.job.restores_revision.is_none());
        matches!(bundle, Bundle::Objects(_)) && !is_unrestored
    }

    /// The result is stored, so that a restart, a retry or a rollback has the very same objects.
    /// `None` if the job must wait for the memory to plan with it.
    pub(super) async fn prepare(
        &self,
        mut bundle: Bundle,
        resolver: &Resolver<'_>,
    ) -> Result<Option<Bundle>> {
        let renderer = Renderer {
            client: &resolver.client,
            resolver,
            sources: &self.worker.sources,
            job: &self.job,
        };
        if self.job.action == Action::Rollback {
            bundle = self.bundle_to_restore(resolver).await?;
        }
        bundle = match bundle {
            Bundle::Objects(_) => bundle,
            Bundle::Template { template, mut beside } => {
                beside.append(
                    self.render(&template, &mut ImageOverrides::new(&[]), &renderer).await?,
                );
                Bundle::Objects(beside)
            }
            Bundle::Checkout(checkout) => Bundle::Objects(
                self.objects_of(self.input_of_push(&checkout, &renderer).await?, &renderer).await?,
            ),
            Bundle::Input => Bundle::Objects(
                self.objects_of(self.complete_input(&renderer).await?, &renderer).await?,
            ),
        };
        let sealed = self.worker.seal(&bundle);
        let size = block_in_place(|| bundle.size());
        let admitted = self.allowance.try_grow(size).then_some(bundle);
        self.worker
            .retry_store(|| self.worker.store.bundles().replace_bundle(&self.job, &sealed, size))
            .await?;
        Ok(admitted)
    }

    async fn objects_of(&self, mut input: Input, renderer: &Renderer<'_>) -> Result<Objects> {
        self.report.update_job(|job| job.origin.clone_from(&input.origin));
        let known_dependencies = input.dependencies.len();
        let Opened { template, beside: mut objects, plaintext } = renderer.open(&mut input).await?;
        if input.dependencies.len() > known_dependencies {
            self.store_input(&input).await?;
        }

        let mut images = ImageOverrides::new(&input.images);
        images.apply(&mut objects);
        if let Some(template) = template {
            let mut rendered = self
                .render(&template, &mut images, renderer)
                .await
                .map_err(|error| plaintext.scrub(error))?;
            if template.tool == Tool::Kustomize {
                plaintext.hide_in(&mut rendered);
            }
            objects.append(rendered);
        }
        let own_images = self.job.options.image.as_ref().map_or(0, Vec::len);
        images
            .check_matched(own_images)
            .map_err(|why| plaintext.scrub(Error::new(ErrorCode::InvalidManifest, why)))?;
        block_in_place(|| plaintext.confine(&mut objects, &self.job.namespace))?;
        // The stored objects and the stored origin must agree, wherever the server stops.
        self.report.stored().await;
        Ok(objects)
    }

    async fn render(
        &self,
        template: &Template,
        images: &mut ImageOverrides,
        renderer: &Renderer<'_>,
    ) -> Result<Objects> {
        let past = if template.tool == Tool::Helm {
            self.past(renderer.resolver).await?
        } else {
            Past::default()
        };
        renderer.render(template, &past, images).await
    }
}
