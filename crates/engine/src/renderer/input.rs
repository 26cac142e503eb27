//! From a job's input to a template and plain objects: decrypted, with its values and dependencies.

use landfall_core::manifest::{Contents, Input, Objects, Template, Tool};
use tokio::task::block_in_place;

use super::decryption::Plaintext;
use super::{Renderer, invalid};
use crate::Result;
use crate::fetcher::guard_fetch;
use crate::source::{self, Dependencies, add_remote_bases};
use crate::tools::{self, Tools};

/// What `set` and `set_string` may make in all, counting each item of a list.
const MOST_ASSIGNED_VALUES: usize = 100_000;

pub struct Opened {
    pub template: Option<Template>,
    pub beside: Objects,
    pub plaintext: Plaintext,
}

impl Renderer<'_> {
    /// The dependencies that have to be fetched are added to `input`.
    pub async fn open(&self, input: &mut Input) -> Result<Opened> {
        let mut plaintext = Plaintext::default();
        if input.parts.is_empty() {
            if input.has_values() || input.path.is_some() || !input.patch_files.is_empty() {
                return Err(invalid(
                    "only the objects of that job or revision are stored, and no chart or folders, so `set`, `set_string`, `values_file`, values and `path` cannot be used; send the chart once, or change an image with `image`",
                ));
            }
            return Ok(Opened {
                template: None,
                beside: Objects { manifests: input.manifests.clone(), ..Objects::default() },
                plaintext,
            });
        }

        let Contents { objects: mut beside, mut template, encrypted, .. } =
            self.contents(input).await?;
        match &mut template {
            Some(chart) if chart.tool == Tool::Helm => {
                if input.assignments.iter().map(|assignment| assignment.items()).sum::<usize>()
                    > MOST_ASSIGNED_VALUES
                {
                    return Err(invalid(format!(
                        "`set` and `set_string` make over {MOST_ASSIGNED_VALUES} values; send a values file"
                    )));
                }
                let mut files = input.values_files_in(chart).map_err(invalid)?;
                files.extend(input.values.iter().cloned());
                self.set_values(chart, files, input, &mut plaintext).await?;
                let mut dependencies = self.dependencies(input);
                self.fetching(dependencies.add_to(chart)).await?;
            }
            _ if input.has_values() => {
                return Err(invalid(
                    "`set`, `set_string`, `values_file` and values are for a Helm chart, and this is none",
                ));
            }
            Some(kustomization) => {
                let mut dependencies = self.dependencies(input);
                self.fetching(add_remote_bases(kustomization, &mut dependencies)).await?;
                self.decrypt_kustomization(kustomization, input, &mut plaintext).await?
            }
            None => {}
        }
        if !encrypted.is_empty() {
            beside.append(self.decrypt_manifests(&encrypted, &mut plaintext).await?);
            block_in_place(|| beside.check_no_duplicates(&self.job.namespace)).map_err(invalid)?;
        }
        Ok(Opened { template, beside, plaintext })
    }

    /// Unpacks and parses the files of an input.
    async fn contents(&self, input: &Input) -> Result<Contents> {
        let Tools { memory, limits, .. } = self.tools;
        let read = |limits| async move {
            let read =
                || Contents::of(&input.parts, &input.selection(), &self.job.namespace, limits);
            let contents = block_in_place(read)?;
            self.memory.claim(contents.size())?;
            Ok(contents)
        };
        let read = memory.small_or_large(*limits, tools::Error::is_too_large, read);
        self.guard(memory.briefly(read)).await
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
