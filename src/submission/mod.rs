//! Makes jobs, whoever asks: a request, a Git webhook, or another job. It knows nothing of HTTP.

mod child;
mod push;
mod retry;
mod upload;

use std::sync::Arc;

use jiff::Timestamp;

use crate::audit;
use crate::auth::Callers;
use crate::cluster::Clusters;
use crate::config::Webhooks;
use crate::job::{Destination, Job, JobId};
use crate::keyring::Keyring;
use crate::manifest::{Bundle, Rejection};
use crate::memory::Memory;
use crate::options::{Action, BadOption, Options, unknown_choice};
use crate::rights::{Forbidden, Grant};
use crate::store::{self, NewJob, Store, Submitted};

pub use child::{automatic_rollback, imported_revision};

/// Why no job was made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    BadOption(#[from] BadOption),
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("only a finished job can be retried")]
    Unfinished(Box<Job>),
    #[error("the job's bundle is not stored any more; post the manifests again")]
    BundleGone,
    #[error(
        "this Idempotency-Key was used for a request with another body or other options; use a new key"
    )]
    KeyReused,
    #[error(
        "an older replica of landfall is still running, and would ignore this job's {0}; send it again once the upgrade is over, or leave that out"
    )]
    OlderReplica(String),
    #[error("the server or this caller has as many unfinished jobs as it may")]
    QueueFull,
}

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Submitter {
    pub store: Store,
    pub keyring: Keyring,
    pub clusters: Arc<Clusters>,
    pub callers: Arc<Callers>,
    pub webhooks: Arc<Webhooks>,
    pub memory: Memory,
    pub most_unfinished_jobs: u32,
}

impl Submitter {
    /// A job with no bundle yet, if the caller may run it.
    fn new_job(&self, grant: &Grant, mut options: Options) -> Result<NewJob> {
        let destination = self.destination(grant, options.cluster.as_deref())?;
        self.check_callbacks(&options)?;
        if grant.must_await_approval(options.action()) {
            options.approval = Some(true);
        }
        let job = Job::new(options, destination, &grant.caller, Timestamp::now());
        grant.check_job(&job.options, &job.cluster, &job.namespace)?;
        Ok(NewJob::new(job, destination.server.clone()))
    }

    fn destination(&self, grant: &Grant, asked: Option<&str>) -> Result<&Destination> {
        let name = asked.unwrap_or("default");
        let found = self.clusters.destinations().find(|destination| destination.cluster == name);
        let configured =
            self.clusters.destinations().map(|destination| destination.cluster.as_str());
        let usable: Vec<&str> = configured.filter(|name| grant.scope.has_cluster(name)).collect();
        if asked.is_none() && found.is_none() {
            let names = usable.join(", ");
            return Err(BadOption(format!(
                "no cluster is called `default`, so name one with `cluster`: {names}"
            ))
            .into());
        }
        grant.check_cluster(name, &usable)?;
        Ok(found.ok_or_else(|| unknown_choice("cluster", name, &usable))?)
    }

    fn check_callbacks(&self, options: &Options) -> Result<()> {
        let receivers = &self.webhooks.receivers;
        let Some(unknown) = options.callbacks().iter().find(|name| !receivers.contains_key(*name))
        else {
            return Ok(());
        };
        let names: Vec<&str> = receivers.keys().map(String::as_str).collect();
        let why = unknown_choice("callback", unknown, &names);
        Err(BadOption(format!(
            "{why}. A callback is the name of a configured receiver, never a URL"
        ))
        .into())
    }

    fn attach(&self, new: &mut NewJob, bundle: &Bundle) {
        describe(new, bundle);
        if new.is_unrendered || !bundle.known_manifests().is_empty() {
            new.bundle = Some(self.keyring.seal_bundle(bundle));
        }
    }

    /// Stores a job, and returns its id or that of the job which the same request made before.
    pub async fn enqueue(&self, grant: &Grant, mut new: NewJob) -> Result<JobId> {
        let job = new.job.clone();
        // Callers who may not see the whole release must not see the job while it is queued. Its own
        // caller must, to read why it fails.
        if job.action != Action::Wait
            && let Some(release) = job.release_id()
        {
            let mut namespaces = self.store.namespaces_of(&release).await?;
            namespaces.retain(|name| grant.scope.has_namespace((!name.is_empty()).then_some(name)));
            new.namespaces.extend(namespaces);
        }
        new.namespaces.remove(&job.namespace);

        let most = self.most_unfinished_jobs;
        match self.store.submit(new, most, self.callers.share_of(most)).await? {
            Submitted::Created => {
                audit::record("submit", &job.created_by, &job);
                Ok(job.id)
            }
            Submitted::Repeated(id) => Ok(id),
            Submitted::KeyReused => Err(Error::KeyReused),
            Submitted::QueueFull => Err(Error::QueueFull),
            Submitted::OlderReplica => {
                let newer = job.options.in_use().filter(|option| option.since > 1);
                let names: Vec<String> = newer.map(|option| format!("`{}`", option.name)).collect();
                Err(Error::OlderReplica(names.join(" and ")))
            }
        }
    }
}

/// Notes what the queue must know of a bundle without opening it.
fn describe(new: &mut NewJob, bundle: &Bundle) {
    new.is_unrendered = !matches!(bundle, Bundle::Objects(_));
    new.bundle_size = bundle.size();
}
