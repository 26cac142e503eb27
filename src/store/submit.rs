//! What callers do to jobs: submit, approve and cancel.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::journal::{self, EventRow, JobRow};
use super::writer::Tx;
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
        let submit = self.writer.write(move |tx| {
            Box::pin(async move {
                if let Some(Idempotency { key, digest }) = &new.idempotency {
                    let query = sqlx::query_as("SELECT id, request_digest FROM jobs WHERE caller = $1 AND idempotency_key = $2");
                    let earlier: Option<(String, String)> = query.bind(&new.job.created_by).bind(key).fetch_optional(&mut tx.db).await?;
                    if let Some((id, earlier_digest)) = earlier {
                        return Ok(if earlier_digest == *digest { Submitted::Repeated(id.into()) } else { Submitted::KeyReused });
                    }
                }
                let unfinished: i64 = sqlx::query_scalar("SELECT count(*) FROM queue").fetch_one(&mut tx.db).await?;
                let mut own = 0;
                if unfinished >= i64::from(most_of_one) {
                    let query = sqlx::query_scalar("SELECT count(*) FROM queue q CROSS JOIN jobs j WHERE j.id = q.job AND caller = $1");
                    own = query.bind(&new.job.created_by).fetch_one(&mut tx.db).await?;
                }
                if unfinished >= i64::from(most) || own >= most_of_one {
                    return Ok(Submitted::QueueFull);
                }
                insert(tx, &new).await.map(|()| Submitted::Created)
            })
        });
        submit.await
    }

    /// Sends a job that awaits approval to the back of the line.
    pub async fn approve(&self, id: &JobId, approver: &str) -> Result<Approved> {
        let (id, approver, now) = (id.clone(), approver.to_owned(), Timestamp::now());
        let approve = self.writer.write(move |tx| {
            Box::pin(async move {
                let query = sqlx::query_as(
                    "SELECT document, last_event FROM jobs j JOIN queue q ON q.job = j.id WHERE id = $1 \
                     AND state = 'awaiting_approval' AND leased_at IS NULL AND cancellation IS NULL AND due_at > $2",
                );
                let found: Option<(String, i64)> = query.bind(id.as_str()).bind(now.as_millisecond()).fetch_optional(&mut tx.db).await?;
                let Some((document, last_event)) = found else { return Ok(Approved::TooLate) };
                let mut job: Job = serde_json::from_str(&document).map_err(|error| sqlx::Error::Decode(error.into()))?;
                job.state = State::Queued;
                if let Some(approval) = &mut job.approval {
                    (approval.approved_by, approval.approved_at) = (Some(approver.clone()), Some(now));
                }
                let event = EventRow::new(Event::about_job(EventKind::State, &job, format!("approved by {approver}"), now), last_event + 1);
                journal::save(tx, &JobRow::new(&job, last_event + 1), &[event]).await?;
                let requeue = "UPDATE queue SET standing = 'unlisted', due_at = 0, ticket = (SELECT max(ticket) + 1 FROM queue) WHERE job = $1";
                sqlx::query(requeue).bind(id.as_str()).execute(&mut tx.db).await?;
                tx.work = true;
                Ok(Approved::Now(Box::new(job)))
            })
        });
        approve.await
    }

    /// Asks for a job to be cancelled, which its worker does. False if it has finished.
    pub async fn cancel(&self, id: &JobId, why: &Failure) -> Result<bool> {
        let (id, why) = (id.clone(), json::text(why));
        let cancel = self.writer.write(move |tx| {
            Box::pin(async move {
                tx.work = true;
                let query = sqlx::query("UPDATE queue SET cancellation = coalesce(cancellation, $2), due_at = 0 WHERE job = $1");
                Ok(query.bind(id.as_str()).bind(why).execute(&mut tx.db).await?.rows_affected() > 0)
            })
        });
        cancel.await
    }
}

pub(super) async fn insert(tx: &mut Tx, new: &NewJob) -> sqlx::Result<()> {
    let NewJob { job, idempotency, .. } = new;
    let number: i64 = sqlx::query_scalar(
        "INSERT INTO jobs (id, state, action, cluster, server, namespace, release_name, caller, idempotency_key, request_digest, created_at, last_event, document) \
         VALUES ($1, 'queued', $2, $3, $4, $5, $6, $7, $8, $9, $10, 1, $11) RETURNING number",
    )
    .bind(job.id.as_str())
    .bind(<&str>::from(job.action))
    .bind(&job.cluster)
    .bind(&new.server)
    .bind(&job.namespace)
    .bind(&job.release)
    .bind(&job.created_by)
    .bind(idempotency.as_ref().map(|idempotency| &idempotency.key))
    .bind(idempotency.as_ref().map(|idempotency| &idempotency.digest))
    .bind(job.created_at.as_millisecond())
    .bind(json::text(job))
    .fetch_one(&mut tx.db)
    .await?;
    for (key, value) in &job.labels {
        sqlx::query("INSERT INTO job_labels VALUES ($1, $2)")
            .bind(format!("{key}={value}"))
            .bind(number)
            .execute(&mut tx.db)
            .await?;
    }
    super::queue::add_namespaces(tx, &job.id, &new.namespaces).await?;
    if let Some(bundle) = &new.bundle {
        journal::put_bundle(tx, &job.id, bundle).await?;
    }
    let unrendered = new.is_template || job.action == Action::Rollback;
    sqlx::query(
        "INSERT INTO queue (job, ticket, seniority, cluster, namespace, release_name, writes, standing, due_at) \
         VALUES ($1, (SELECT coalesce(max(ticket), 0) + 1 FROM queue), $2, $3, $4, $5, $6, $7, 0)",
    )
    .bind(job.id.as_str())
    .bind(number)
    .bind(&job.cluster)
    .bind(&job.namespace)
    .bind(&job.release)
    .bind(job.action.writes())
    .bind(if unrendered { "unrendered" } else { "unlisted" })
    .execute(&mut tx.db)
    .await?;
    tx.work = true;
    let queued = Event::about_job(
        EventKind::State,
        job,
        format!("queued as job {}", job.id),
        job.created_at,
    );
    journal::append(tx, &job.id, &[EventRow::new(queued, 1)]).await
}
