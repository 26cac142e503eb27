//! Stores a revision that another tool has deployed, as a release's first.

use landfall_core::job::{Event, Job};

use super::journal::{self, JobRow};
use super::log::EventRow;
use super::sql::sql;
use super::writer::TxMode;
use super::{NewJob, Result, Store};

#[derive(Clone)]
pub struct ImportedRevision {
    /// A job that stands for the other tool's deploy, with its bundle.
    pub new: NewJob,
    /// The same job at its end, with its revision.
    pub finished: Job,
    pub done: Event,
    /// [`super::Snapshot::content`].
    pub content: String,
}

impl Store {
    /// It does nothing if the release has a revision already.
    pub async fn import_revision(&self, imported: ImportedRevision) -> Result<()> {
        let ImportedRevision { new, finished: job, done, content } = imported;
        let import = self.writer.write(TxMode::ExclusiveLeased, move |tx| {
            Box::pin(async move {
                let release =
                    sql("INSERT INTO releases (cluster, namespace, name, server, revision) \
                    VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING revision");
                let release =
                    release.bind(&job.cluster).bind(&job.namespace).bind(job.release.as_deref());
                if !release.bind(&new.server).bind(job.revision).gives_a_row(&mut *tx).await? {
                    return Ok(());
                }
                tx.pending_inserts.jobs.push(new);
                tx.insert_new_jobs().await?;
                sql("DELETE FROM queue WHERE job = $1").bind(&job.id).run(&mut *tx).await?;
                let number = sql("UPDATE jobs SET revision = $2, content = $3 WHERE id = $1");
                number.bind(&job.id).bind(job.revision).bind(&content).run(&mut *tx).await?;
                journal::save(tx, &JobRow::new(&job, 2), &[EventRow::new(done, 2)]).await
            })
        });
        import.await
    }
}
