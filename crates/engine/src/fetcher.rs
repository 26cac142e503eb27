//! The fetch phase: gets a job's files from a source. It asks nothing of a cluster.

use bytes::Bytes;
use landfall_core::job::{ErrorCode, Failure, Preparation, Transition};
use landfall_core::manifest::{Checkout, Commit, Input};
use landfall_core::rights::Grant;

use crate::control::Control;
use crate::report::Report;
use crate::source::{self, Fetched, Sources};
use crate::{Error, Result};

pub struct Fetcher<'a> {
    pub sources: &'a Sources,
    pub grant: &'a Grant,
    pub control: &'a Control,
    pub report: &'a Report,
}

impl Fetcher<'_> {
    /// `last` is the newest commit that the webhook's target has fetched. An older one cancels the job.
    pub async fn fetch_push(
        &self,
        checkout: &Checkout,
        last: Option<&Commit>,
        input: &Input,
    ) -> Result<(Bytes, Commit)> {
        self.announce(&format!("commit {}", checkout.commit))?;
        match guard_source(self.control, self.sources.fetch_push(checkout, last, input)).await? {
            Fetched::Archive(archive, commit) => Ok((archive, commit)),
            Fetched::Outdated(why) => Err(Error::cancelled(Failure::new(
                ErrorCode::Superseded,
                format!("cancelled: {why}"),
            ))),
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
            .find(source, self.grant)
            .map_err(|why| Error::new(ErrorCode::FetchFailed, why.to_string()))?;
        named.check_use(self.grant, reference)?;
        self.announce(format!("{source} {}", reference.unwrap_or_default()).trim_end())?;
        let fetch = async {
            let fetched = self.sources.fetch(&named, reference, input).await;
            fetched.map_err(|error| error.about(&format!("the source {source}")))
        };
        guard_source(self.control, fetch).await
    }

    fn announce(&self, what: &str) -> Result<()> {
        Ok(self
            .report
            .enter(Transition::Prepare(Preparation::Fetch), &format!("fetching {what}"))?)
    }
}

/// Ends `work` when the job is stopped, and gives its error a code.
pub(crate) fn guard_source<T>(
    control: &Control,
    work: impl Future<Output = Result<T, source::Error>>,
) -> impl Future<Output = Result<T>> {
    // Boxed at once, since a fetch is large and its callers' futures would each hold a copy.
    let work = Box::pin(work);
    async move { control.guard(work).await?.map_err(with_code) }
}

fn with_code(error: source::Error) -> Error {
    let code = match error {
        source::Error::Rejected(_) => ErrorCode::InvalidManifest,
        source::Error::Forbidden(_) => ErrorCode::Forbidden,
        source::Error::Missing(_) => ErrorCode::RenderFailed,
        _ => ErrorCode::FetchFailed,
    };
    Error::new(code, error.to_string())
}
