//! The fetch and render phases: from a source, encrypted files, a chart or a kustomization to plain objects.

mod chart;
mod decryption;
mod input;
mod listener;
mod view;

use bytes::Bytes;
use landfall_core::job::{ErrorCode, Failure, Job, Preparation, Transition};
use landfall_core::manifest::{Checkout, Commit, ImageOverrides, Input, Objects, Template, Tool};

use super::{Client, Error, Past, Resolver, Result};
use crate::source::{self, Fetched, Sources};

pub use input::Opened;

pub struct Renderer<'a> {
    pub client: &'a Client,
    pub resolver: &'a Resolver<'a>,
    pub sources: &'a Sources,
    pub job: &'a Job,
}

impl Renderer<'_> {
    /// `last` is the newest commit that the webhook's target has taken up. An older one cancels the job.
    pub async fn fetch_push(
        &self,
        checkout: &Checkout,
        last: Option<&Commit>,
        input: &Input,
    ) -> Result<(Bytes, Commit)> {
        self.enter_fetch(&format!("commit {}", checkout.commit))?;
        match self.guard(self.sources.fetch_push(checkout, last, input)).await? {
            Fetched::Archive(archive, commit) => Ok((archive, commit)),
            Fetched::Outdated(why) => Err(Error::Cancelled(Box::new(Failure::new(
                ErrorCode::Superseded,
                format!("cancelled: {why}"),
            )))),
        }
    }

    /// Gives `input` the files and the origin of a source's ref.
    pub async fn fetch(
        &self,
        source: &str,
        reference: Option<&str>,
        input: &mut Input,
    ) -> Result<()> {
        let catalog = self.sources.catalog();
        let named = catalog
            .find(source, self.resolver.grant)
            .map_err(|why| Error::new(ErrorCode::FetchFailed, why.to_string()))?;
        named.check_use(self.resolver.grant, reference)?;
        self.enter_fetch(format!("{source} {}", reference.unwrap_or_default()).trim_end())?;
        self.guard(async {
            self.sources
                .fetch(&named, reference, input)
                .await
                .map_err(|error| error.about(&format!("the source {source}")))
        })
        .await
    }

    fn enter_fetch(&self, what: &str) -> Result<()> {
        Ok(self
            .client
            .report
            .enter(Transition::Prepare(Preparation::Fetch), &format!("fetching {what}"))?)
    }

    /// Ends `work` when the job is stopped.
    async fn guard<T>(
        &self,
        work: impl Future<Output = std::result::Result<T, source::Error>>,
    ) -> Result<T> {
        self.client.control.guard(Box::pin(work)).await?.map_err(|error| match error {
            source::Error::Rejected(rejection) => invalid(rejection),
            source::Error::Forbidden(forbidden) => forbidden.into(),
            source::Error::Missing(_) => render_failed(error),
            other => Error::new(ErrorCode::FetchFailed, other.to_string()),
        })
    }

    /// `past` matters only to a chart.
    pub async fn render(
        &self,
        template: &Template,
        past: &Past,
        images: &mut ImageOverrides,
    ) -> Result<Objects> {
        let enter =
            |message| self.client.report.enter(Transition::Prepare(Preparation::Render), message);
        let objects = match template.tool {
            Tool::Helm => {
                enter("rendering the chart")?;
                chart::render(self, template, past, images).await?
            }
            Tool::Kustomize => {
                enter("rendering the kustomization")?;
                let rendered = self.sources.kustomize(template, &self.job.namespace);
                let mut objects = self
                    .client
                    .for_reads()
                    .control
                    .guard(rendered)
                    .await?
                    .map_err(render_failed)?;
                images.apply(&mut objects);
                objects
            }
        };
        if objects.manifests.is_empty() {
            return Err(render_failed("it renders no objects"));
        }
        Ok(objects)
    }
}

fn render_failed(cause: impl ToString) -> Error {
    Error::new(ErrorCode::RenderFailed, cause.to_string())
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorCode::InvalidManifest, cause.to_string())
}
