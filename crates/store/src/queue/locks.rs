//! A job's locks on its release and its objects, and its waits for other jobs.

use std::sync::Arc;

use landfall_core::job::JobId;
use landfall_core::object::{Collection, Key};

use super::admission;
use super::rule::Admission;
use crate::backend::sql::sql;
use crate::commit::{QueueState, TxMode};
use crate::db::Db;
use crate::error::Result;

/// Admits jobs. A job that is not admitted is woken once the job in its way has moved on.
#[derive(Clone, Copy)]
pub struct Locks<'a> {
    pub(crate) db: &'a Db,
}

impl Locks<'_> {
    /// Checks that no other job of the release is in the way. Before rendering, nothing more can be
    /// checked.
    pub async fn check_release_is_free(self, job: &JobId) -> Result<Admission> {
        let job = job.clone();
        let ask = self.db.write(TxMode::OrderedLeased, |tx| {
            Box::pin(async move { admission::check_release(tx, &job).await })
        });
        ask.await
    }

    /// Lists the job's objects, and locks them all at once if the job is admitted.
    pub async fn try_lock_objects(self, job: &JobId, keys: Arc<Vec<Key>>) -> Result<Admission> {
        let job = job.clone();
        let ask = self.db.write_in_steps(
            TxMode::OrderedLeased,
            |tx| Box::pin(async move { Ok((admission::list(tx, &job, &keys).await?, job)) }),
            |tx, (state, job)| {
                Box::pin(async move {
                    match state {
                        QueueState::Locked => Ok(Admission::Admitted),
                        _ => admission::try_lock(tx, &job).await,
                    }
                })
            },
        );
        ask.await
    }

    /// Lists the objects of a job that cannot ask to be admitted yet, so that later jobs need not
    /// wait to learn whether it is in their way.
    pub async fn list_objects(self, job: &JobId, keys: Arc<Vec<Key>>) -> Result<()> {
        let job = job.clone();
        let list = self.db.write_own_rows(TxMode::OrderedLeased, |tx| {
            Box::pin(async move {
                match admission::list(tx, &job, &keys).await? {
                    QueueState::Locked => Ok(()),
                    _ => admission::block_only_later_jobs(tx, &job).await,
                }
            })
        });
        list.await
    }

    /// Keeps new writers out of a Namespace or a CRD, for the last check before `job` deletes it.
    /// Returns whether another job is already writing into it.
    pub async fn fence(self, job: &JobId, contents: &Collection) -> Result<bool> {
        let (job, contents) = (job.clone(), contents.clone());
        let fence = self.db.write(TxMode::ExclusiveLeased, |tx| {
            Box::pin(async move { admission::fence(tx, &job, &contents).await })
        });
        fence.await
    }

    /// Admits `job` if `other` has finished, and otherwise puts it behind `other`.
    pub async fn check_has_finished(self, job: &JobId, other: &JobId) -> Result<Admission> {
        let job = job.clone();
        let other = other.clone();
        let ask = self.db.write(TxMode::ExclusiveLeased, |tx| {
            Box::pin(async move {
                let is_unfinished = sql("SELECT 1 FROM queue WHERE job = $1")
                    .bind(&other)
                    .gives_a_row(&mut *tx)
                    .await?;
                admission::set_blocked_by(
                    tx,
                    &job,
                    if is_unfinished { Admission::Behind(other) } else { Admission::Admitted },
                )
                .await
            })
        });
        ask.await
    }

    /// Call this before a parent reads its children, so that it misses no later change.
    pub async fn listen_to_children(self, parent: &JobId) -> Result<()> {
        let parent = parent.clone();
        let listen = self.db.write(TxMode::ExclusiveLeased, |tx| {
            Box::pin(async move {
                admission::set_blocked_by(tx, &parent, Admission::Behind(parent.clone()))
                    .await
                    .map(drop)
            })
        });
        listen.await
    }
}
