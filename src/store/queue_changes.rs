//! What a group's first steps leave to be done to the queue, for all of them at once.

use super::queue_rule::QueueState::Waiting;
use super::signals::Notifications;
use super::sql::{DbConnection, sql};
use crate::job::JobId;

#[derive(Default)]
pub(super) struct QueueChanges {
    /// Those that have just listed their objects.
    pub listed: Vec<JobId>,
    pub finished: Vec<JobId>,
}

impl QueueChanges {
    pub async fn apply(
        self,
        db: &mut DbConnection,
        notifications: &mut Notifications,
    ) -> sqlx::Result<()> {
        for (statement, jobs) in [
            (format!("UPDATE queue SET standing = {Waiting} WHERE job IN "), &self.listed),
            ("DELETE FROM queue WHERE job IN ".to_owned(), &self.finished),
        ] {
            if !jobs.is_empty() {
                let mut statement = sql(statement);
                statement.push_padded_list(jobs);
                statement.run(&mut *db).await?;
            }
        }
        let moved = [self.listed, self.finished].concat();
        if moved.is_empty() { Ok(()) } else { wake_followers(db, notifications, &moved).await }
    }
}

/// Lets the jobs that are behind any of these ask for their turn again.
pub(super) async fn wake_followers(
    db: &mut DbConnection,
    notifications: &mut Notifications,
    jobs: &[JobId],
) -> sqlx::Result<()> {
    let mut wake = sql("UPDATE queue SET behind = NULL, due_at = 0 WHERE behind IN ");
    wake.push_padded_list(jobs).push(" RETURNING 1");
    notifications.work |= wake.gives_a_row(db).await?;
    Ok(())
}
