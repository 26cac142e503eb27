//! Changes to the queue that are collected from a group's writes, and then made for all of them at
//! once.

use landfall_core::job::JobId;

use super::queue_state::QueueState::{self, Locked, Waiting};
use crate::backend::signals::Notifications;
use crate::backend::sql::{DbConnection, sql};

#[derive(Default)]
pub(crate) struct QueueChanges {
    /// The jobs that have just listed their objects.
    pub listed: Vec<JobId>,
    pub finished: Vec<JobId>,
    /// Later admission checks in the same group still see these jobs as waiting. That changes no
    /// result, since a job is admitted only if no earlier job has listed any of its objects.
    pub admitted: Vec<JobId>,
}

impl QueueChanges {
    pub async fn apply_after_first_steps(
        &self,
        db: &mut DbConnection,
        notifications: &mut Notifications,
    ) -> sqlx::Result<()> {
        set_states(db, &self.listed, Waiting).await?;
        run_for(db, "DELETE FROM queue".to_owned(), &self.finished).await?;
        let moved = [&self.listed[..], &self.finished].concat();
        if moved.is_empty() { Ok(()) } else { wake_followers(db, notifications, &moved).await }
    }

    pub async fn apply_after_second_steps(&self, db: &mut DbConnection) -> sqlx::Result<()> {
        set_states(db, &self.admitted, Locked).await
    }
}

pub(crate) async fn set_states(
    db: &mut DbConnection,
    jobs: &[JobId],
    state: QueueState,
) -> sqlx::Result<()> {
    run_for(db, format!("UPDATE queue SET standing = {state}"), jobs).await
}

async fn run_for(db: &mut DbConnection, statement: String, jobs: &[JobId]) -> sqlx::Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let mut statement = sql(statement);
    statement.push(" WHERE job IN ").push_padded_list(jobs);
    statement.run(db).await
}

/// Makes the jobs that wait for any of `jobs` due, so that they ask to be admitted again.
pub(crate) async fn wake_followers(
    db: &mut DbConnection,
    notifications: &mut Notifications,
    jobs: &[JobId],
) -> sqlx::Result<()> {
    let mut wake = sql("UPDATE queue SET behind = NULL, due_at = 0 WHERE behind IN ");
    wake.push_padded_list(jobs).push(" RETURNING 1");
    notifications.work |= wake.gives_a_row(db).await?;
    Ok(())
}
