//! What becomes of a job that an error has stopped.

use landfall_core::job::{ErrorCode, Failure, Stopped};
use landfall_core::run::Error;
use landfall_engine as engine;

use super::automatic_rollback;
use super::context::Context;
use super::end::End;

pub(super) async fn end_after(context: &Context<'_>, error: Error) -> End {
    let Context { job, report, .. } = context;
    let written = || report.rows(engine::written);
    let error = match error {
        Error::Shutdown => return End::Interrupted,
        Error::Cancelled(why) => {
            return End::Stopped(match why.code {
                // Its caller has lost the right to run it.
                ErrorCode::Forbidden => Stopped::Failed(why.and(written())),
                _ if job.action.writes() => Stopped::Cancelled(why.and(written())),
                _ => Stopped::Cancelled(*why),
            });
        }
        timeout if timeout.is(ErrorCode::Timeout) => blame_cluster_if_down(context, timeout).await,
        other => other,
    };
    let failure =
        error.failure().unwrap_or_else(|| Failure::new(ErrorCode::Internal, error.to_string()));
    let mut failure = report.clean(&failure);
    let is_of_rollout = matches!(
        failure.code,
        ErrorCode::RolloutFailed
            | ErrorCode::TestFailed
            | ErrorCode::Timeout
            | ErrorCode::Superseded
    );
    if report.lifecycle().has_started_writing() && !is_of_rollout {
        failure = failure.and(written());
    }
    match automatic_rollback::after(context, &failure).await {
        Ok(Some(end)) => end,
        Err(Error::Shutdown) => End::Interrupted,
        Ok(None) | Err(_) => End::Stopped(Stopped::Failed(failure)),
    }
}

/// A request or a watch that is never answered brings no error, so the cluster is asked once more.
async fn blame_cluster_if_down(Context { worker, job, .. }: &Context<'_>, timeout: Error) -> Error {
    let Some(cluster) = worker.clusters.get(&job.cluster, None) else { return timeout };
    match worker.shutdown.run_until_cancelled(cluster.outage()).await.flatten() {
        Some(outage) => outage.and(timeout.to_string()).into(),
        None => timeout,
    }
}
