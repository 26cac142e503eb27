//! Makes jobs, whoever asks: a request, a Git webhook, or another job. It knows nothing of HTTP.

mod attachments;
mod child;
mod destinations;
mod error;
mod expiry;
pub mod hooks;
mod retry;
mod undo;
mod upload;

use std::sync::Arc;

use jiff::Timestamp;
use landfall_core::job::{Child, Job, JobId};
use landfall_core::keyring::Keyring;
use landfall_core::memory::Memory;
use landfall_core::options::{Action, BadOption, Options, unknown_choice};
use landfall_core::rights::Grant;
use landfall_engine::cluster::Clusters;
use landfall_engine::source::Sources;
use landfall_store::{NewJob, Store, Submitted};
use tokio::sync::{Mutex, watch};

use crate::audit;
use crate::auth::Callers;
use crate::config::Webhooks;
use crate::webhook::Receiver;
use error::Result;

pub use child::{automatic_rollback, imported_revision};
pub use error::Error;
pub use retry::retry_of;
pub use undo::job_that_undoes;
pub use upload::{Request, read_request};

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

    /// A job with no bundle yet, if the caller may run it.
    fn new_job(&self, grant: &Grant, options: Options) -> Result<NewJob> {
        let children = destinations::children_for(&self.clusters, grant, options.rings())?;
        self.new_job_with(children, grant, options)
    }

    fn new_job_with(
        &self,
        children: Vec<Child>,
        grant: &Grant,
        mut options: Options,
    ) -> Result<NewJob> {
        let destination = &if children.is_empty() {
            destinations::destination(&self.clusters, grant, options.cluster.as_deref())?.clone()
        } else {
            destinations::destination_of_parent(&self.clusters, grant, &children, &options)?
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
            let mut child =
                destinations::child_job(&self.clusters, &self.keyring, grant, &new, child)?;
            self.add_namespaces_of_release(grant, &mut child).await?;
            new.namespaces.extend(child.namespaces.iter().cloned());
            new.children.push(child);
        }
        if let Some(earlier) = job.retry_of.as_ref().filter(|_| job.is_parent()) {
            retry::continue_children(&self.store, earlier, &mut new.children).await?;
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

/// Makes the jobs that are due without a request. It never returns.
pub async fn run_timers(submitter: &Submitter) {
    tokio::join!(
        hooks::follow_branches(submitter),
        hooks::follow_freezes(submitter),
        expiry::expire_releases(submitter)
    );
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
