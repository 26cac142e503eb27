//! The render phase: from encrypted files, a chart or a kustomization to plain objects.

mod chart;
mod decryption;
mod input;
mod listener;
mod view;

use landfall_core::job::{ErrorCode, Job, Preparation, Transition};
use landfall_core::manifest::{ImageOverrides, Objects, Template, Tool};
use landfall_core::memory::JobMemory;

use crate::past::Past;
use crate::resolver::Resolver;
use crate::source::Fetch;
use crate::tools::{self, Tools, kustomize};
use crate::{Error, Result};

pub use input::Opened;

pub struct Renderer<'a> {
    pub resolver: &'a Resolver<'a>,
    pub fetch: &'a Fetch<'a>,
    pub tools: &'a Tools,
    pub memory: &'a JobMemory,
    pub job: &'a Job,
}

impl Renderer<'_> {
    /// For unpacking and decrypting, which fail for a fault of the input.
    async fn guard<T>(&self, work: impl Future<Output = Result<T, tools::Error>>) -> Result<T> {
        self.resolver.client.control.guard(Box::pin(work)).await?.map_err(|error| match error {
            tools::Error::NoRoom(no_room) => no_room.into(),
            tools::Error::Rejected(_) => invalid(error),
            _ => render_failed(error),
        })
    }

    /// `past` matters only to a chart.
    pub async fn render(
        &self,
        template: &Template,
        past: &Past,
        images: &mut ImageOverrides,
    ) -> Result<Objects> {
        let enter = |message| {
            self.resolver.client.report.enter(Transition::Prepare(Preparation::Render), message)
        };
        let objects = match template.tool {
            Tool::Helm => {
                enter("rendering the chart")?;
                chart::render(self, template, past, images).await?
            }
            Tool::Kustomize => {
                enter("rendering the kustomization")?;
                let rendered = kustomize::build(self.tools, template, &self.job.namespace);
                let mut objects = self
                    .resolver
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
