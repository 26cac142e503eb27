//! The render phase: from encrypted files, a chart or a kustomization to plain objects.

mod chart;
mod decryption;
mod discovery;
mod input;
mod listener;
mod overrides;
mod reuse;
mod runs;
mod view;

use landfall_core::job::{ErrorCode, Job, Preparation, Transition};
use landfall_core::manifest::{Objects, Template, Tool};
use landfall_core::memory::JobMemory;
use landfall_core::object::json;

use crate::past::Past;
use crate::resolver::Resolver;
use crate::source::Fetch;
use crate::tools::{self, Tools, kustomize};
use crate::{Error, Result};

pub use input::{Opened, fetch_remote_bases};
pub use overrides::Overrides;

pub struct Renderer<'a> {
    pub resolver: &'a Resolver<'a>,
    pub fetch: &'a Fetch<'a>,
    pub tools: &'a Tools,
    pub memory: &'a JobMemory,
    pub job: &'a Job,
}

impl Renderer<'_> {
    /// `past` matters only to a chart.
    pub async fn render(
        &self,
        template: &Template,
        past: &Past,
        overrides: &mut Overrides,
    ) -> Result<Objects> {
        let message = match template.tool {
            Tool::Helm => "rendering the chart",
            Tool::Kustomize => "rendering the kustomization",
        };
        self.resolver.client.report.enter(Transition::Prepare(Preparation::Render), message)?;
        let objects = if template.runs_helm() {
            Box::pin(chart::render(self, template, past, overrides)).await?
        } else {
            let namespace = &self.job.namespace;
            let key = json::fingerprint(&(self.resolver.grant, template.digest(), namespace));
            let build = kustomize::build(self.tools, template, namespace);
            let mut objects = self.run(self.tools.renders.get_or_render(&key, build)).await?;
            self.apply(overrides, &mut objects).await?;
            objects
        };
        if objects.manifests.is_empty() {
            return Err(render_failed("it renders no objects"));
        }
        Ok(objects)
    }

    pub async fn apply(&self, overrides: &mut Overrides, objects: &mut Objects) -> Result<()> {
        self.run(overrides.apply(self.tools, objects, &self.job.namespace)).await
    }

    /// Ends `work` when the job is stopped.
    async fn run<T>(&self, work: impl Future<Output = Result<T, tools::Error>>) -> Result<T> {
        self.resolver.client.for_reads().control.guard(Box::pin(work)).await?.map_err(render_failed)
    }

    /// The same for unpacking and decrypting, which fail for a fault of the input.
    async fn read<T>(&self, work: impl Future<Output = Result<T, tools::Error>>) -> Result<T> {
        self.resolver.client.control.guard(Box::pin(work)).await?.map_err(|error| match error {
            tools::Error::Rejected(_) => invalid(error),
            _ => render_failed(error),
        })
    }
}

fn render_failed(cause: impl ToString) -> Error {
    Error::new(ErrorCode::RenderFailed, cause.to_string())
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorCode::InvalidManifest, cause.to_string())
}
