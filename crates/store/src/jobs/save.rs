//! Stores a job's document and its new events.

use landfall_core::job::Job;
use landfall_core::object::json;

use crate::backend::sql::sql;
use crate::commit::{EventRow, Tx};

pub(crate) struct JobRow {
    pub job: Job,
    document: String,
    pub last_event: i64,
}

impl JobRow {
    pub fn new(job: &Job, last_event: i64) -> Self {
        Self { job: job.clone(), document: json::text(job), last_event }
    }
}

pub(crate) async fn save_job(tx: &mut Tx, row: &JobRow, events: &[EventRow]) -> sqlx::Result<()> {
    let job = &row.job;
    let now = tx.db.now_ms();
    let update = sql(format!(
        "UPDATE jobs SET state = $2, verified = $3, finished_at = CASE WHEN $4 THEN {now} END, \
         last_event = $5, document = $6 WHERE id = $1"
    ));
    update
        .bind(&job.id)
        .bind(<&str>::from(job.state()))
        .bind(job.verified)
        .bind(job.state().is_finished())
        .bind(row.last_event)
        .bind(&row.document)
        .run(&mut *tx)
        .await?;
    tx.log.append(&job.id, events);
    tx.notifications.jobs.push(job.id.clone());
    Ok(())
}
