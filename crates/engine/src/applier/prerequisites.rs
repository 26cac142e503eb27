//! Waits for the objects that a batch depends on, and warns if that holds up a hook which the
//! rollout may need.
//!
//! Unless it is told to wait, Helm runs a post-install hook as soon as the workloads exist. So some
//! charts have workloads that become ready only once that hook has run.

use std::time::Duration;

use landfall_core::job::{ErrorCode, HookPhase, Status};
use landfall_core::object::ObjectRef;
use landfall_core::options::Action;
use landfall_core::plan::order::Batch;
use landfall_core::text::some_of;

use crate::planner::{Plan, Step};
use crate::{Client, Error};

/// When to warn of a waiting hook, unless a third of the job's timeout is shorter. Most rollouts
/// are over by then.
const LONG_WAIT: Duration = Duration::from_mins(1);

fn is_late_helm_hook(step: &Step) -> bool {
    let is_helm = step.annotations.hook.as_ref().is_some_and(|hook| hook.serial);
    is_helm && step.hook_phase == HookPhase::After && step.runs_once() && step.skip.is_none()
}

fn advice(hook: &ObjectRef, awaited: &ObjectRef) -> String {
    format!(
        "the hook {hook} runs only once {awaited} is ready; if that needs the hook first, pass no_wait={}/{}",
        awaited.kind, awaited.name
    )
}

pub(super) async fn await_all(client: &Client, plan: &Plan, batch: &Batch) {
    let report = &client.report;
    let steps = &plan.steps;
    let unready = || {
        let workloads = batch.awaits.iter().filter(|&&index| !steps[index].is_hook());
        let unready = report.rows(|rows| {
            Vec::from_iter(workloads.filter(|&&index| !rows[index].resource.status.is_final()))
        });
        Vec::from_iter(unready.into_iter().map(|&index| steps[index].path.reference()))
    };
    let hook = first_waiting_hook(client, plan).filter(|_| batch.hook_phase == HookPhase::After);
    let tell = async {
        if let Some(hook) = hook {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !unready().is_empty() {
                report.status(
                    hook,
                    Status::Pending,
                    &format!("this hook waits for {}", some_of(unready(), 3)),
                );
            }
            tokio::time::sleep(LONG_WAIT.min(client.control.timeout() / 3)).await;
            if let Some(awaited) = unready().first() {
                report.warn(None, &advice(&steps[hook].path.reference(), awaited));
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = report.until_final(&batch.awaits) => {}
        never = tell => never,
    }
}

fn first_waiting_hook(client: &Client, plan: &Plan) -> Option<usize> {
    let late = plan.batches.iter().filter(|batch| batch.hook_phase == HookPhase::After);
    let mut members = late.flat_map(|batch| batch.members.iter().copied());
    members.find(|&index| {
        is_late_helm_hook(&plan.steps[index]) && client.report.checkpoint(index).applied.is_none()
    })
}

/// A failure, with what can be done if a hook is to blame.
pub(super) fn with_hook_advice(
    client: &Client,
    plan: &Plan,
    action: Action,
    error: Error,
) -> Error {
    let Some(failure) = error.failure() else { return error };
    if action == Action::Delete {
        return failure.and("hooks=false deletes without running hooks").into();
    }
    let is_workload = |object: &ObjectRef| {
        plan.steps.iter().any(|step| !step.is_hook() && step.path.reference() == *object)
    };
    match (first_waiting_hook(client, plan), failure.code, &failure.resource) {
        (Some(hook), ErrorCode::RolloutFailed | ErrorCode::Timeout, Some(object))
            if is_workload(object) =>
        {
            let advice = advice(&plan.steps[hook].path.reference(), object);
            failure.and(advice).into()
        }
        _ => error,
    }
}
