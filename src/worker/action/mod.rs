//! Runs a job for one cluster: it gets its objects and locks them, plans, passes the gate, and writes.

mod admission;
mod digests;
mod gate;
mod inventory;
mod objects;
mod past;
mod restore;
mod revision;
mod steps;

use std::ops::ControlFlow;
use std::sync::Arc;

use landfall_core::job::{ErrorCode, Job};
use landfall_core::manifest::Objects;
use landfall_core::options::ActionSpec;
use landfall_core::redact;
use landfall_core::rights::Grant;
use landfall_core::run::Error;
use landfall_engine::cluster::Cluster;
use landfall_engine::{Client, Resolver};

use super::Result;
use super::context::{Context, lost};
use super::end::End;
use admission::Admitted;
use inventory::QueueFence;
use steps::Steps;

pub(super) async fn run(context: &Context<'_>) -> Result<End> {
    let Context { report, .. } = context;
    let (spec, grant) = (context.spec()?, context.grant()?);
    let parent = read_parent(context).await?;
    let control = context.control(&spec);
    let client = Client::new(cluster(context, &grant)?, control.clone(), report.clone());
    let resolver = Resolver { client, job: &context.job, grant: &grant };
    let admission = admission::admit(context, &spec.action, &resolver, &control);
    let Admitted { objects, keys, has_older_jobs } = match Box::pin(admission).await? {
        ControlFlow::Continue(admitted) => admitted,
        ControlFlow::Break(end) => return Ok(end),
    };
    let Objects { manifests, warnings, notes, .. } = objects;
    warnings.iter().for_each(|warning| report.warn(None, warning));
    let deploys_manifests = matches!(spec.action, ActionSpec::Diff(_) | ActionSpec::Rollout(_));
    if deploys_manifests {
        let runs_tests = context.job.options.test == Some(true);
        let applied = manifests.iter().filter(|manifest| manifest.is_deployed(runs_tests));
        report.update_job(|job| job.images = redact::images_of(applied));
    }

    // A rollback knows by now which revision it restores.
    let job = &report.job();
    let resolver = &Resolver { job, ..resolver };
    let facts =
        Box::pin(gate::early_facts(context, &grant, &manifests, parent, has_older_jobs)).await?;
    let steps = Steps {
        context,
        resolver,
        past: past::if_needed(context, &spec.action, &manifests, resolver).await?,
        fence: QueueFence { context, keys: &keys },
        keys: &keys,
    };
    let end = match &spec.action {
        ActionSpec::Diff(spec) => Box::pin(steps.diff(spec, manifests, facts)).await,
        ActionSpec::Rollout(spec) => Box::pin(steps.roll_out(spec, manifests, facts)).await,
        ActionSpec::Restart(spec) => Box::pin(steps.restart(spec, facts)).await,
        ActionSpec::Wait(spec) => steps.wait(spec, manifests).await,
        ActionSpec::Delete(spec) => Box::pin(steps.delete(spec, manifests, facts)).await,
    }?;
    if let (End::Succeeded, Some(notes), true) = (&end, &notes, deploys_manifests) {
        report.set_notes(notes);
    }
    Ok(end)
}

/// A child runs twice: once for its plan, and once its parent has started it, to plan again and write.
/// The second time it has its parent's approval, which holds it to the plan that was approved.
async fn read_parent(Context { store, job, report, .. }: &Context<'_>) -> Result<Option<Job>> {
    let Some(id) = job.parent() else { return Ok(None) };
    let parent = store.jobs().unscoped(id).await?.ok_or_else(|| lost("parent", id))?;
    if parent.has_started_child(&job.id) {
        report.update_job(|own| own.approval.clone_from(&parent.approval));
    }
    Ok(Some(parent))
}

fn cluster(Context { worker, job, server, .. }: &Context, grant: &Grant) -> Result<Arc<Cluster>> {
    let name = &job.cluster;
    let now = match worker.clusters.get(name, grant.impersonate.as_ref()) {
        Some(cluster) if cluster.destination.server == *server => return Ok(cluster),
        Some(cluster) => cluster.destination.server.clone(),
        None => "not configured".to_owned(),
    };
    let why =
        format!("the cluster {name} was {server} when the job was submitted, and is now {now}");
    Err(Error::new(ErrorCode::ClusterChanged, why))
}
