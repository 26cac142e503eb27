//! Stores new jobs. Those of a whole group of writes go in together, as if they had come last.

use super::log::EventRow;
use super::sql::{Value, insert, sql, values};
use super::writer::Tx;
use super::{Idempotency, NewJob};
use crate::job::{Event, EventKind, JobId};
use crate::object::json;
use crate::options::Action;

/// The jobs that a transaction has accepted, and has yet to insert.
#[derive(Default)]
pub(super) struct PendingInserts {
    pub jobs: Vec<NewJob>,
    /// At least the number of rows in the queue, once they have been counted.
    queued: Option<i64>,
}

/// The job that a caller has made with this key, and the digest of that request.
pub(super) async fn made_with(
    tx: &mut Tx,
    caller: &str,
    key: &str,
) -> sqlx::Result<Option<(JobId, String)>> {
    for NewJob { job, idempotency, .. } in &tx.pending_inserts.jobs {
        if let Some(earlier) =
            idempotency.as_ref().filter(|earlier| earlier.key == key && job.created_by == caller)
        {
            return Ok(Some((job.id.clone(), earlier.digest.clone())));
        }
    }
    let query =
        sql("SELECT id, request_digest FROM jobs WHERE caller = $1 AND idempotency_key = $2");
    let found: Option<(String, String)> = query.bind(caller).bind(key).optional(tx).await?;
    Ok(found.map(|(id, digest)| (id.into(), digest)))
}

pub(super) async fn is_full(
    tx: &mut Tx,
    caller: &str,
    most: u32,
    most_of_one: u32,
) -> sqlx::Result<bool> {
    let (queued,) = match tx.pending_inserts.queued {
        Some(queued) => (queued,),
        None => sql("SELECT count(*) FROM queue").one(&mut *tx).await?,
    };
    tx.pending_inserts.queued = Some(queued);
    let unfinished = queued + tx.pending_inserts.jobs.len() as i64;
    if unfinished >= most.into() || unfinished < most_of_one.into() {
        return Ok(unfinished >= most.into());
    }
    let query =
        sql("SELECT count(*) FROM queue q CROSS JOIN jobs j WHERE j.id = q.job AND caller = $1");
    let (own,): (i64,) = query.bind(caller).one(&mut *tx).await?;
    let accepted =
        tx.pending_inserts.jobs.iter().filter(|new| new.job.created_by == caller).count();
    Ok(own + accepted as i64 >= most_of_one.into())
}

pub(super) async fn flush(tx: &mut Tx) -> sqlx::Result<()> {
    const JOBS: &str = "jobs (number, id, state, action, cluster, server, namespace, release_name, caller, \
        idempotency_key, request_digest, created_at, last_event, document, min_version, bundle_size)";
    const QUEUE: &str = "queue (job, ticket, seniority, cluster, namespace, release_name, writes, standing, due_at, min_version)";
    let PendingInserts { jobs, .. } = std::mem::take(&mut tx.pending_inserts);
    if jobs.is_empty() {
        return Ok(());
    }
    let last = sql(
        "SELECT coalesce(max(number), 0), (SELECT coalesce(max(ticket), 0) FROM queue), now_ms() FROM jobs",
    );
    let (last_number, last_position, now): (i64, i64, i64) = last.one(&mut *tx).await?;

    let mut tables: [(&str, Vec<Vec<Value>>); 5] =
        [JOBS, QUEUE, "job_labels", "job_namespaces", "bundles"].map(|table| (table, Vec::new()));
    let [(_, job_rows), (_, queue), (_, labels), (_, namespaces), (_, bundles)] = &mut tables;
    for (new, place) in jobs.into_iter().zip(1..) {
        let (job, number) = (&new.job, last_number + place);
        job_rows.push(job_row(&new, number, now));
        queue.push(queue_row(&new, last_position + place, number));
        labels.extend(
            job.labels.iter().map(|(key, value)| values![&format!("{key}={value}"), number]),
        );
        namespaces.extend(new.namespaces.iter().map(|name| values![&job.id, name]));
        bundles.extend(new.bundle.map(|bundle| values![&job.id, Value::Bytes(bundle.0)]));
        let queued = Event::about_job(
            EventKind::State,
            job,
            format!("queued as job {}", job.id),
            job.created_at,
        );
        tx.log.append(&job.id, &[EventRow::new(queued, 1)]);
        tx.notifications.jobs.push(job.id.clone());
    }
    for (table, rows) in tables {
        insert(&mut tx.db, table, rows, "").await?;
    }
    tx.notifications.work = true;
    Ok(())
}

fn job_row(
    NewJob { job, server, idempotency, bundle_size, .. }: &NewJob,
    number: i64,
    now: i64,
) -> Vec<Value> {
    let (key, digest) = idempotency
        .as_ref()
        .map(|Idempotency { key, digest }| (key.as_str(), digest.as_str()))
        .unzip();
    values![
        number,
        &job.id,
        <&str>::from(job.state()),
        <&str>::from(job.action),
        &job.cluster,
        server,
        &job.namespace,
        job.release.as_deref(),
        &job.created_by,
        key,
        digest,
        now,
        1_i64,
        &json::text(job),
        job.min_version,
        *bundle_size,
    ]
}

fn queue_row(
    NewJob { job, is_template, .. }: &NewJob,
    position: i64,
    submit_order: i64,
) -> Vec<Value> {
    let queue_state =
        if *is_template || job.action == Action::Rollback { "unrendered" } else { "unlisted" };
    let release = job.release.as_deref();
    values![
        &job.id,
        position,
        submit_order,
        &job.cluster,
        &job.namespace,
        release,
        job.action.writes(),
        queue_state,
        0_i64,
        job.min_version,
    ]
}
