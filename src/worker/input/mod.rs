//! Completes a job's input from a source, a push or an earlier job. That is done once, and stored.

mod current;
mod earlier_job;
mod reuse;

use landfall_core::job::{ErrorCode, Origin};
use landfall_core::manifest::{Checkout, Input, Part};
use landfall_core::run::Error;
use landfall_engine::source::Fetch;
use landfall_engine::{Control, Fetcher, fetch_remote_bases};

use super::Result;
use super::context::Context;

pub(super) struct InputResolver<'a> {
    context: &'a Context<'a>,
    fetcher: Fetcher<'a>,
}

impl<'a> InputResolver<'a> {
    pub fn new(context: &'a Context<'a>, fetch: &'a Fetch<'a>, control: &'a Control) -> Self {
        Self { context, fetcher: Fetcher { fetch, control, report: &context.report } }
    }

    pub async fn complete(&self) -> Result<Input> {
        let job = &self.context.job;
        let missing =
            || Error::new(ErrorCode::Internal, "the stored input is missing; submit the job again");
        let own = self.context.stored_input(&job.id).await?;
        let is_stored = own.is_some();
        let stored = match job.parent() {
            Some(parent) if !is_stored => self.context.stored_input(parent).await?,
            _ => own,
        };
        let mut input = Input { clusters: job.clusters(), ..stored.ok_or_else(missing)? };
        let reuse = job.options.from.as_deref().and_then(|from| from.parse().ok());
        match (input.is_complete(), &job.options.source, reuse) {
            (true, ..) if is_stored => return Ok(input),
            (true, ..) => {}
            (false, Some(source), _) => {
                self.fetcher.fetch(source, job.options.reference.as_deref(), &mut input).await?;
            }
            (false, None, Some(reuse)) => {
                input = reuse::on_top_of_earlier(self.context, &self.fetcher, input, reuse).await?;
            }
            (false, None, None) => return Err(missing()),
        }
        self.save(&mut input).await?;
        Ok(input)
    }

    pub async fn save(&self, input: &mut Input) -> Result<()> {
        input.sources.extend(self.fetcher.fetch.used.lock().iter().cloned());
        Ok(self.context.store.bundles().replace_input(&self.context.job.id, input).await?)
    }

    pub async fn fetch_remote_bases(&self, input: &mut Input) -> Result<()> {
        let Context { worker, memory, .. } = self.context;
        let known = input.dependencies.len();
        fetch_remote_bases(&self.fetcher, &worker.tools, memory, input).await?;
        if input.dependencies.len() > known {
            self.save(input).await?;
        }
        Ok(())
    }

    pub async fn of_push(&self, checkout: &Checkout) -> Result<Input> {
        let Context { worker, store, job, .. } = self.context;
        // A push that was stored in format 1 has none.
        let stored = store.bundles().input(&job.id).await?;
        let mut input =
            stored.unwrap_or_else(|| Input::take_from(&mut job.options.clone(), job.clusters()));
        input.is_strict = true;
        let target = checkout.target.as_ref().unwrap_or(&checkout.repository);
        // The queue orders a webhook's jobs, but not those that supersede, so another may get in between.
        let (archive, commit) = loop {
            let last = store.webhooks().head(target).await?;
            let repository = worker.sources.followed_by(&checkout.repository);
            let (archive, commit) =
                self.fetcher.fetch_push(repository, checkout, last.as_ref(), &input).await?;
            if store.webhooks().move_head(target, last.as_ref(), &commit).await? {
                break (archive, commit);
            }
        };
        input.parts = vec![Part { name: checkout.repository.clone(), bytes: archive }];
        input.origin =
            Some(Origin { commit: Some(commit.id), ..job.origin.clone().unwrap_or_default() });
        self.save(&mut input).await?;
        Ok(input)
    }
}
