//! The fetch and render phases: from a commit, a chart or a kustomization to plain objects.

mod chart;
mod listener;
mod view;

use super::{Client, Error, Past, Resolver, Result};
use crate::job::{ErrorCode, Failure, Job, Preparation, Transition};
use crate::manifest::{Bundle, Checkout, Commit, Objects, Template, Tool};
use crate::source::{self, Fetched, Sources};

pub struct Renderer<'a> {
    pub client: &'a Client,
    pub resolver: &'a Resolver<'a>,
    pub sources: &'a Sources,
    pub job: &'a Job,
}

impl Renderer<'_> {
    /// `last` is the newest commit that the webhook has taken up. An older one cancels the job.
    pub async fn fetch(
        &self,
        checkout: &Checkout,
        last: Option<&Commit>,
    ) -> Result<(Bundle, Commit)> {
        self.client.report.enter(
            Transition::Prepare(Preparation::Fetch),
            &format!("fetching commit {}", checkout.commit),
        )?;
        let fetch = self.sources.fetch_push(
            checkout,
            last,
            self.job.options.path.as_deref(),
            &self.job.namespace,
        );
        match self.client.control.guard(fetch).await? {
            Ok(Fetched::Bundle(bundle, commit)) => Ok((*bundle, commit)),
            Ok(Fetched::Outdated(why)) => Err(Error::Cancelled(Box::new(Failure::new(
                ErrorCode::Superseded,
                format!("cancelled: {why}"),
            )))),
            Err(error @ source::Error::Rejected(_)) => {
                Err(Error::new(ErrorCode::InvalidManifest, error.to_string()))
            }
            Err(error) => Err(Error::new(ErrorCode::FetchFailed, error.to_string())),
        }
    }

    /// `past` matters only to a chart.
    pub async fn render(&self, template: &Template, past: &Past) -> Result<Objects> {
        let enter =
            |message| self.client.report.enter(Transition::Prepare(Preparation::Render), message);
        let objects = match template.tool {
            Tool::Helm => {
                enter("rendering the chart")?;
                chart::render(self, template, past).await?
            }
            Tool::Kustomize => {
                enter("rendering the kustomization")?;
                let rendered = self.sources.kustomize(template, &self.job.namespace);
                self.client.for_reads().control.guard(rendered).await?.map_err(render_failed)?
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
