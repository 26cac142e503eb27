//! Reads the facts for [`gate::decide`], and acts on its decision.

use landfall_core::gate::{self, Facts, Proof, Requirement, Verdict, Wait};
use landfall_core::job::{ErrorCode, Failure, Job, Role, Stopped};
use landfall_core::manifest::Manifest;
use landfall_core::rights::Grant;
use landfall_core::run::Error;
use landfall_store::Store;

use crate::audit;
use crate::worker::Result;
use crate::worker::context::Context;
use crate::worker::end::End;

/// The facts that are known before the plan is made. It fails if they already rule the job out.
pub(super) async fn early_facts(
    context: &Context<'_>,
    grant: &Grant,
    manifests: &[Manifest],
    parent: Option<Job>,
    has_older_jobs: bool,
) -> Result<Facts> {
    let Context { worker, store, report, .. } = context;
    let job = report.job();
    let caller_needs_approval = grant.must_await_approval(job.action);
    let mut facts = Facts { caller_needs_approval, parent, has_older_jobs, ..Facts::default() };
    if job.has_started_writing() || !job.action.takes_new_manifests() {
        return Ok(facts);
    }

    let required = worker.clusters.settings(&job.cluster).and_then(|it| it.require_from.clone());
    if let Some(cluster) = required.filter(|_| job.action.writes()) {
        let earlier = match job.origin.as_ref().and_then(|origin| origin.from.as_ref()) {
            Some(id) => store.jobs().unscoped(id).await?,
            None => None,
        };
        let mut proofs = Vec::new();
        for candidate in earlier.into_iter().chain(facts.parent.clone()) {
            proofs.extend(proof_in(store, &cluster, &job, candidate).await?);
        }
        facts.requirement =
            Some(Requirement { cluster, images: gate::images_of(manifests), proofs });
    }
    gate::missing_proof(&job, &facts).map_or(Ok(facts), |failure| Err(failure.into()))
}

/// A parent stands for its child in `cluster`. A retried parent skips the clusters that are
/// verified, so then the child is looked for in the job that it retries.
async fn proof_in(
    store: &Store,
    cluster: &str,
    job: &Job,
    mut candidate: Job,
) -> Result<Option<Proof>> {
    while candidate.is_parent() {
        let child = candidate.children.iter().find(|child| child.cluster == cluster);
        let Some(next) = child.map(|child| &child.id).or(candidate.retry_of.as_ref()) else {
            return Ok(None);
        };
        let Some(next) = store.jobs().unscoped(next).await? else { return Ok(None) };
        candidate = next;
    }
    if !gate::is_proof(job, &candidate, cluster) {
        return Ok(None);
    }
    let images = gate::images_of(&store.bundles().readable_manifests(&candidate.id).await?);
    Ok(Some(Proof { job: candidate, images }))
}

/// The last thing before a job's first write. `None` if it may go on.
pub(super) async fn pass(context: &Context<'_>, early: Facts) -> Result<Option<End>> {
    let Context { worker, store, report, .. } = context;
    let job = report.job();
    if job.has_started_writing() {
        return Ok(None);
    }
    let facts = with_late_facts(store, &job, early).await?;
    let decision = report.rows(|plan| gate::decide(&job, plan, &facts));

    decision.warnings.iter().for_each(|warning| report.warn(None, warning));
    if let Some(cluster) = decision.verified_in {
        report.update_job(|job| job.verified_in = Some(cluster.to_owned()));
    }
    decision.overridden.iter().for_each(|freeze| audit::record_override(&job, freeze));
    Ok(Some(match decision.verdict {
        Verdict::Write => return Ok(None),
        Verdict::Refuse(Stopped::Failed(failure)) => return Err(failure.into()),
        Verdict::Refuse(Stopped::Cancelled(why)) => return Err(Error::cancelled(why)),
        Verdict::Frozen(freeze, failure) => {
            report.update_job(|job| job.frozen_by = Some(freeze));
            return Err(failure.into());
        }
        Verdict::Wait(Wait::ForApproval) => {
            End::AwaitsApproval(worker.settings.approval_expiry.duration())
        }
        Verdict::Wait(Wait::ForParent) => End::AwaitsParent,
        Verdict::Wait(Wait::ForOlderJobs) => {
            let why = format!("cancelled: superseded by job {}", job.id);
            store
                .queue()
                .cancel_older_jobs(&job.id, &Failure::new(ErrorCode::Superseded, why))
                .await?;
            // They may write once more as they stop, so the plan is made again after them.
            End::Requeued("superseding the release's older jobs")
        }
    }))
}

/// These are read as late as can be, so that a freeze made during the plan still holds.
async fn with_late_facts(store: &Store, job: &Job, mut facts: Facts) -> Result<Facts> {
    if let Some(release) = &job.release_id() {
        let history = store.history(release);
        if let Some(compared) = gate::compared_with_history(job, facts.parent.as_ref()) {
            facts.newer_revision = history.overtaking(compared).await?;
        }
        match job.role() {
            Role::Child(_) if job.options.reuses_current() => {
                facts.current = history.current().await?.map(|revision| revision.job);
            }
            Role::Expiry(_) => facts.is_expired = store.expiries().has_expired(release).await?,
            Role::Single | Role::Parent | Role::Child(_) | Role::AutomaticRollback(_) => {}
        }
    }
    facts.freezes = store.freezes().in_force().await?;
    Ok(facts)
}
