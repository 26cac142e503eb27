//! The fetch and render phases: from a commit, a chart or a kustomization to plain objects.

use std::collections::BTreeSet;

use super::client::{Effect, default_retry_for};
use super::{Client, Error, Resolver, Result};
use crate::job::{ErrorCode, Failure, Job, Preparation, Transition};
use crate::manifest::{Bundle, Checkout, Commit, Objects, Template, Tool};
use crate::source::{self, Fetched, Release, Sources};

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

    /// Adds what `template` renders to `bundle`.
    pub async fn render(&self, template: &Template, bundle: &mut Objects) -> Result<()> {
        let is_chart = template.tool == Tool::Helm;
        self.client.report.enter(
            Transition::Prepare(Preparation::Render),
            if is_chart { "rendering the chart" } else { "rendering the kustomization" },
        )?;
        let resolver = self.resolver.for_reads();
        let client = &resolver.client;
        let mut release = Release {
            name: self.job.release.clone(),
            namespace: self.job.namespace.clone(),
            ..Release::default()
        };
        if is_chart {
            release.kube_version = client
                .request(Effect::Reads, default_retry_for, || self.client.cluster.version())
                .await?;
            let discovery = client.fresh_discovery().await?;
            let names = discovery.apis().flat_map(|api| {
                [api.api_version.clone(), format!("{}/{}", api.api_version, api.kind)]
            });
            release.api_versions = names.collect::<BTreeSet<_>>().into_iter().collect();
        }
        let mut rendered = self.render_once(client, template, &release).await?;
        // Only the objects can tell an upgrade from an install, and a chart may ask which it is.
        if is_chart && resolver.is_upgrade(&rendered.manifests).await? {
            release.is_upgrade = true;
            rendered = self.render_once(client, template, &release).await?;
        }
        bundle.manifests.append(&mut rendered.manifests);
        bundle.warnings.append(&mut rendered.warnings);
        Ok(())
    }

    async fn render_once(
        &self,
        client: &Client,
        template: &Template,
        release: &Release,
    ) -> Result<Objects> {
        let rendered = client.control.guard(self.sources.render(template, release)).await?;
        rendered.map_err(|error| Error::new(ErrorCode::RenderFailed, error.to_string()))
    }
}
