//! Makes jobs, whoever asks: a request, a Git webhook, or another job. It knows nothing of HTTP.

mod after_freeze;
mod catch_up;
mod child;
mod expiry;
mod push;
mod retry;
mod rings;
mod undo;
mod upload;

use std::sync::Arc;

use jiff::Timestamp;
use landfall_core::job::{Child, Destination, Job, JobId};
use landfall_core::keyring::Keyring;
use landfall_core::manifest::{Bundle, Input, Rejection};
use landfall_core::memory::Memory;
use landfall_core::options::{Action, BadOption, Options, unknown_choice};
use landfall_core::rights::{Forbidden, Grant};
use landfall_engine::cluster::Clusters;
use landfall_engine::source::{self, Sources};
use landfall_store::{self as store, NewJob, Store, Submitted};
use tokio::sync::{Mutex, watch};

use crate::audit;
use crate::auth::Callers;
use crate::config::Webhooks;
use crate::webhook::Receiver;

pub use catch_up::CatchUp;
pub use child::{automatic_rollback, imported_revision};
pub use undo::Undo;
pub use upload::Request;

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
    #[error("it has been verified in all its clusters, so a retry has nothing to do")]
    NothingToRetry(Box<Job>),
    #[error("job {0} may still write, so it cannot be undone yet; cancel it or await its end")]
    StillWriting(JobId),
    #[error("its parent {} never started it; retry that job, so that the order of the rings holds", .1)]
    NeverStarted(Box<Job>, JobId),
    #[error("`job` names no job that the caller can see")]
    NoSuchJob,
    #[error("the job's bundle is not stored any more; post the manifests again")]
    BundleGone,
    #[error(
        "this Idempotency-Key was used for a request with another body or other options; use a new key"
    )]
    KeyReused,
    #[error("the server or this caller has as many unfinished jobs as it may")]
    QueueFull,
    #[error("cannot read the hook's repository: {0}")]
    Source(#[from] source::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// The job that a request has led to.
pub enum Enqueued {
    New(Box<Job>),
    /// The same request has made it before.
    Earlier(JobId),
}

impl Enqueued {
    pub fn id(&self) -> &JobId {
        match self {
            Self::New(job) => &job.id,
            Self::Earlier(id) => id,
        }
    }
}

#[derive(Clone)]
pub struct Submitter {
    pub store: Store,
    pub keyring: Keyring,
    pub clusters: Arc<Clusters>,
    pub callers: Arc<Callers>,
    pub webhooks: watch::Receiver<Arc<Webhooks>>,
    pub sources: Sources,
    /// Held while a commit becomes jobs, so that a webhook and a poll do not both make them.
    pub taking_commits: Arc<Mutex<()>>,
    pub memory: Memory,
    pub most_unfinished_jobs: u32,
}

impl Submitter {
    /// As they are configured now.
    pub fn webhooks(&self) -> Arc<Webhooks> {
        Arc::clone(&self.webhooks.borrow())
    }

    /// Makes the jobs that are due without a request. It never returns.
    pub async fn run_timers(&self) {
        tokio::join!(self.follow_branches(), self.follow_freezes(), self.expire_releases());
    }

    /// A job with no bundle yet, if the caller may run it.
    fn new_job(&self, grant: &Grant, options: Options) -> Result<NewJob> {
        let children = self.children_for(grant, options.rings())?;
        self.new_job_with(children, grant, options)
    }

    fn new_job_with(
        &self,
        children: Vec<Child>,
        grant: &Grant,
        mut options: Options,
    ) -> Result<NewJob> {
        let destination = &if children.is_empty() {
            self.destination(grant, options.cluster.as_deref())?.clone()
        } else {
            self.destination_of_parent(grant, &children, &options)?
        };
        let webhooks = self.webhooks();
        check_callbacks(&options, &webhooks)?;
        if grant.must_await_approval(options.action()) {
            options.approval = Some(true);
        }
        let mut job = Job::new(options, destination, &grant.caller, Timestamp::now());
        job.children = children;
        job.actor.clone_from(&grant.actor);
        job.pipeline.clone_from(&grant.pipeline);
        let is_status =
            |name: &&String| matches!(webhooks.receivers.get(*name), Some(Receiver::Status(_)));
        job.status_callbacks = job.options.callbacks().iter().filter(is_status).cloned().collect();
        job.check_is_allowed(grant)?;
        if let Some(source) = &job.options.source {
            self.sources
                .catalog()
                .find(source, grant)?
                .check_use(grant, job.options.reference.as_deref())?;
        }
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

    fn attach(&self, new: &mut NewJob, bundle: &Bundle) {
        describe(new, bundle);
        if new.is_unrendered || !bundle.known_manifests().is_empty() {
            new.bundle = Some(self.keyring.seal_bundle(bundle));
        }
    }

    fn attach_input(&self, new: &mut NewJob, input: &Input) {
        new.bundle_size = new.bundle_size.max(input.size());
        new.input = Some(self.keyring.seal_bundle(input));
    }

    /// Callers who may not see the whole release must not see the job while it is queued. Its own
    /// caller must, to read why it fails.
    async fn add_namespaces_of_release(
        &self,
        grant: &Grant,
        NewJob { job, namespaces, .. }: &mut NewJob,
    ) -> Result<()> {
        if job.action != Action::Wait
            && let Some(release) = job.release_id()
        {
            let all = self.store.inventories().namespaces(&release).await?.into_iter();
            namespaces.extend(
                all.filter(|name| grant.scope.has_namespace((!name.is_empty()).then_some(name))),
            );
        }
        namespaces.remove(&job.namespace);
        Ok(())
    }

    /// Stores a job, unless the same request has made one before.
    pub async fn enqueue(&self, grant: &Grant, mut new: NewJob) -> Result<Enqueued> {
        let _permit = new.large_work.take();
        if new.job.options.override_freeze.is_some() {
            let in_force = self.store.freezes().in_force().await?.into_iter();
            let visible = in_force.filter_map(|freeze| freeze.seen_from(&grant.scope));
            new.job.overridden_freezes = visible.map(|freeze| freeze.id).collect();
        }
        let job = new.job.clone();
        for child in &job.children {
            let mut child = self.child_job(grant, &new, child)?;
            self.add_namespaces_of_release(grant, &mut child).await?;
            new.namespaces.extend(child.namespaces.iter().cloned());
            new.children.push(child);
        }
        if let Some(earlier) = job.retry_of.as_ref().filter(|_| job.is_parent()) {
            self.continue_children(earlier, &mut new.children).await?;
        }
        self.add_namespaces_of_release(grant, &mut new).await?;

        let most = self.most_unfinished_jobs;
        match self.store.queue().submit(new, most, self.callers.share_of(most)).await? {
            Submitted::Created => {
                audit::record("submit", grant, &job);
                Ok(Enqueued::New(Box::new(job)))
            }
            Submitted::Repeated(id) => Ok(Enqueued::Earlier(id)),
            Submitted::KeyReused => Err(Error::KeyReused),
            Submitted::QueueFull => Err(Error::QueueFull),
        }
    }
}

fn take_input(job: &mut Job) -> Input {
    let clusters = job.clusters();
    Input::take_from(&mut job.options, clusters)
}

/// Notes what the queue must know of a bundle without opening it.
fn describe(new: &mut NewJob, bundle: &Bundle) {
    new.is_unrendered = !matches!(bundle, Bundle::Objects(_));
    new.bundle_size = bundle.size();
}

fn check_callbacks(options: &Options, webhooks: &Webhooks) -> Result<()> {
    let receivers = &webhooks.receivers;
    let Some(unknown) = options.callbacks().iter().find(|name| !receivers.contains_key(*name))
    else {
        return Ok(());
    };
    let names: Vec<&str> = receivers.keys().map(String::as_str).collect();
    let why = unknown_choice("callback", unknown, &names);
    Err(BadOption(format!("{why}. A callback is the name of a configured receiver, never a URL"))
        .into())
}
