//! What callers do to jobs: submit, approve and cancel.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::journal::{self, EventRow, JobRow};
use super::sql::{self, sql};
use super::writer::{Lane, Tx};
use super::{Result, SealedBundle, Store};
use crate::job::{Action, Event, EventKind, Failure, Job, JobId, State};
use crate::object::json;

#[derive(Clone)]
pub struct NewJob {
    pub job: Job,
    pub server: String,
    pub bundle: Option<SealedBundle>,
    /// Whether the bundle has yet to be rendered.
    pub is_template: bool,
    pub idempotency: Option<Idempotency>,
    /// The namespaces that it is already known to touch; the empty name is the cluster scope.
    pub namespaces: BTreeSet<String>,
}

impl NewJob {
    pub fn new(job: Job, server: String) -> Self {
        Self {
            job,
            server,
            bundle: None,
            is_template: false,
            idempotency: None,
            namespaces: BTreeSet::new(),
        }
    }
}

#[derive(Clone)]
pub struct Idempotency {
    pub key: String,
    /// [`Store::request_digest`].
    pub digest: String,
}

pub enum Submitted {
    Created,
    /// The same request has made this job before.
    Repeated(JobId),
    KeyReused,
    QueueFull,
}

pub enum Approved {
    Now(Box<Job>),
    /// The job does not await approval, or has expired or been cancelled.
    TooLate,
}

impl Store {
    /// `most` unfinished jobs may exist in all, and `most_of_one` of any one caller.
    pub async fn submit(&self, new: NewJob, most: u32, most_of_one: u32) -> Result<Submitted> {
        let submit = self.writer.write(Lane::Anyone, move |tx| {
            Box::pin(async move {
                let caller = &new.job.created_by;
                if let Some(Idempotency { key, digest }) = &new.idempotency {
                    let query = sql("SELECT id, request_digest FROM jobs WHERE caller = $1 AND idempotency_key = $2");
                    let earlier: Option<(String, String)> = query.bind(caller).bind(key).optional(&mut *tx).await?;
                    if let Some((id, earlier_digest)) = earlier {
                        let is_same = earlier_digest == *digest;
                        return Ok(if is_same { Submitted::Repeated(id.into()) } else { Submitted::KeyReused });
                    }
                }
                if is_full(tx, caller, most, most_of_one).await? {
                    return Ok(Submitted::QueueFull);
                }
                insert(tx, &new).await.map(|()| Submitted::Created)
            })
        });
        submit.await
    }

    /// Sends a job that awaits approval to the back of the line.
    pub async fn approve(&self, id: &JobId, approver: &str) -> Result<Approved> {
        let (id, approver) = (id.clone(), approver.to_owned());
        self.writer.write(Lane::Anyone, |tx| Box::pin(approve(tx, id, approver))).await
    }

    /// Asks for a job to be cancelled, which its worker does. False if it has finished.
    pub async fn cancel(&self, id: &JobId, why: &Failure) -> Result<bool> {
        let cancel = sql(
            "UPDATE queue SET cancellation = coalesce(cancellation, $2), due_at = 0 WHERE job = $1 RETURNING job",
        );
        let cancel = cancel.bind(id).bind(&json::text(why));
        let write = self.writer.write(Lane::Anyone, |tx| {
            tx.news.work = true;
            Box::pin(cancel.run(tx))
        });
        write.await
    }
}

async fn is_full(tx: &mut Tx, caller: &str, most: u32, most_of_one: u32) -> sqlx::Result<bool> {
    let (unfinished,): (i64,) = sql("SELECT count(*) FROM queue").one(&mut *tx).await?;
    if unfinished >= most.into() || unfinished < most_of_one.into() {
        return Ok(unfinished >= most.into());
    }
    let query =
        sql("SELECT count(*) FROM queue q CROSS JOIN jobs j WHERE j.id = q.job AND caller = $1");
    let (own,): (i64,) = query.bind(caller).one(tx).await?;
    Ok(own >= most_of_one.into())
}

async fn approve(tx: &mut Tx, id: JobId, approver: String) -> sqlx::Result<Approved> {
    let query = sql(
        "SELECT document, last_event FROM jobs j JOIN queue q ON q.job = j.id WHERE id = $1 \
         AND state = 'awaiting_approval' AND holder IS NULL AND cancellation IS NULL AND due_at > now_ms()",
    );
    let found: Option<(String, i64)> = query.bind(&id).optional(&mut *tx).await?;
    let Some((document, last_event)) = found else { return Ok(Approved::TooLate) };
    let mut job: Job =
        serde_json::from_str(&document).map_err(|error| sqlx::Error::Decode(error.into()))?;
    let (message, now) = (format!("approved by {approver}"), Timestamp::now());
    job.state = State::Queued;
    if let Some(approval) = &mut job.approval {
        (approval.approved_by, approval.approved_at) = (Some(approver), Some(now));
    }
    let event =
        EventRow::new(Event::about_job(EventKind::State, &job, message, now), last_event + 1);
    journal::save(tx, &JobRow::new(&job, last_event + 1), &[event]).await?;
    let requeue = "UPDATE queue SET standing = 'unlisted', due_at = 0, ticket = (SELECT max(ticket) + 1 FROM queue) WHERE job = $1";
    sql(requeue).bind(&id).run(&mut *tx).await?;
    tx.news.work = true;
    Ok(Approved::Now(Box::new(job)))
}

pub(super) async fn insert(tx: &mut Tx, new: &NewJob) -> sqlx::Result<()> {
    let NewJob { job, idempotency, .. } = new;
    let (number,): (i64,) = sql(
        "INSERT INTO jobs (number, id, state, action, cluster, server, namespace, release_name, caller, idempotency_key, \
         request_digest, created_at, last_event, document) VALUES ((SELECT coalesce(max(number), 0) + 1 FROM jobs), \
         $1, 'queued', $2, $3, $4, $5, $6, $7, $8, $9, now_ms(), 1, $10) RETURNING number",
    )
    .bind(&job.id)
    .bind(<&str>::from(job.action))
    .bind(&job.cluster)
    .bind(&new.server)
    .bind(&job.namespace)
    .bind(job.release.as_deref())
    .bind(&job.created_by)
    .bind(idempotency.as_ref().map(|idempotency| idempotency.key.as_str()))
    .bind(idempotency.as_ref().map(|idempotency| idempotency.digest.as_str()))
    .bind(&json::text(job))
    .one(&mut *tx)
    .await?;
    let labels: Vec<String> =
        job.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let row = |label: &String| [label.into(), number.into()];
    sql::insert(&mut tx.db, "job_labels", &labels, row, "ON CONFLICT DO NOTHING").await?;
    super::queue::add_namespaces(tx, &job.id, &new.namespaces).await?;
    if let Some(bundle) = &new.bundle {
        journal::put_bundle(&job.id, bundle).run(&mut *tx).await?;
    }
    let unrendered = new.is_template || job.action == Action::Rollback;
    sql(
        "INSERT INTO queue (job, ticket, seniority, cluster, namespace, release_name, writes, standing, due_at) \
         VALUES ($1, (SELECT coalesce(max(ticket), 0) + 1 FROM queue), $2, $3, $4, $5, $6, $7, 0)",
    )
    .bind(&job.id)
    .bind(number)
    .bind(&job.cluster)
    .bind(&job.namespace)
    .bind(job.release.as_deref())
    .bind(job.action.writes())
    .bind(if unrendered { "unrendered" } else { "unlisted" })
    .run(&mut *tx)
    .await?;
    tx.news.work = true;
    let queued = Event::about_job(
        EventKind::State,
        job,
        format!("queued as job {}", job.id),
        job.created_at,
    );
    journal::append(tx, &job.id, &[EventRow::new(queued, 1)]).await
}
