//! Runs a Job or Pod exactly once, even when the answer to a request is lost or the server is killed.
//!
//! The intent to create the object is stored first. If the object is absent afterwards, it was
//! never created, unless it has a TTL and may have been cleaned up. So a Job with a TTL is created
//! suspended, and started only once the intent to start it is stored.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use landfall_core::job::{ErrorCode, Intent};
use landfall_core::object::{self, Object};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::pass::ApplyPass;
use crate::client::{Effect, timeout_cause};
use crate::cluster::{self, Cluster, ObjectPath, Reply, Subscription, WatchEvent, Write};
use crate::{Client, Error, Result};

/// How long the watch is given to show a Job that has come and gone.
const WATCH_LAG: Duration = Duration::from_secs(2);

/// A subscription whose watch is running, so that it misses nothing that follows.
pub(super) async fn watch_from_now(client: &Client, path: &ObjectPath) -> Result<Subscription> {
    let mut subscription = client.cluster.subscribe(path);
    let mut last_error = None;
    loop {
        match client
            .control
            .guard(subscription.next())
            .await
            .map_err(|stop| timeout_cause(stop, last_error.take()))?
        {
            WatchEvent::WatchError { error, fatal: true } => return Err(error.failure().into()),
            WatchEvent::WatchError { error, .. } => last_error = Some(error),
            WatchEvent::Recovered => last_error = None,
            _ => return Ok(subscription),
        }
    }
}

/// The answer to the write that starts an object, and the watch that was open for it.
type Started = (Result<Reply>, Option<Subscription>);

impl ApplyPass<'_> {
    pub(super) async fn create_once(
        &self,
        client: &Client,
        index: usize,
        path: &ObjectPath,
        write: Write,
        subscription: Option<Subscription>,
    ) -> Result<Started> {
        let step = &self.plan.steps[index];
        if !step.starts_suspended() {
            return self.start_once(client, index, path, write, None, subscription).await;
        }
        store_intent_to_create(client, index, IfAbsent::NeverRan).await?;
        let mut suspended = step.desired.clone();
        object::set(&mut suspended, "spec", "suspend", true);
        let send = || client.cluster.write(path, write, &suspended, &step.manager);
        let made = client
            .send_write(Effect::Writes, index, |api_error| self.retry_for(step, api_error), send)
            .await?
            .object;
        self.start_once(client, index, path, write, Some(made.uid()), subscription).await
    }

    /// Whether an earlier process made the Job, and was stopped before it had started it.
    pub(super) fn was_left_suspended(&self, index: usize) -> bool {
        let step = &self.plan.steps[index];
        self.client.report.checkpoint(index).intent == Some(Intent::Create)
            && step.decision.live.as_deref().is_some_and(|live| step.awaits_start(live))
    }

    /// Sends the write that makes the object run: it creates the object, or resumes the Job whose
    /// uid is `suspended`.
    pub(super) async fn start_once(
        &self,
        client: &Client,
        index: usize,
        path: &ObjectPath,
        write: Write,
        suspended: Option<&str>,
        subscription: Option<Subscription>,
    ) -> Result<Started> {
        let step = &self.plan.steps[index];
        let if_absent =
            if step.deletes_itself() { IfAbsent::MayHaveRun } else { IfAbsent::NeverRan };
        store_intent_to_create(client, index, if_absent).await?;
        let mut body = step.desired.clone();
        // With a uid, an apply cannot create.
        if let Some(uid) = suspended {
            object::set(&mut body, "metadata", "uid", uid);
        }
        let start = Start {
            cluster: &client.cluster,
            path,
            deletes_itself: step.deletes_itself(),
            resumes: suspended.is_some(),
            predecessor: self.predecessor(step).filter(|uid| Some(uid.as_str()) != suspended),
            subscription: Mutex::new(subscription),
            in_doubt: AtomicBool::new(false),
        };

        let send = || start.attempt(client.cluster.write(path, write, &body, &step.manager));
        let reply = client
            .send_write(
                Effect::WritesOnce,
                index,
                |api_error| self.retry_for(step, api_error),
                send,
            )
            .await?;
        let unknown = "it is gone, outcome unknown: the answer to starting it was lost, and it is not run twice";
        Ok((
            reply.ok_or_else(|| Error::new(ErrorCode::OutcomeUnknown, unknown)),
            start.subscription.into_inner(),
        ))
    }
}

/// What the next process may conclude if it does not find the object.
#[derive(PartialEq)]
enum IfAbsent {
    NeverRan,
    MayHaveRun,
}

async fn store_intent_to_create(client: &Client, index: usize, if_absent: IfAbsent) -> Result<()> {
    client.control.check()?;
    client.report.update_row(index, |row| {
        row.checkpoint.intent = Some(Intent::Create);
        row.checkpoint.is_repeatable = if_absent == IfAbsent::NeverRan;
    });
    client.report.stored().await;
    Ok(())
}

/// The attempts at starting one object.
struct Start<'a> {
    cluster: &'a Cluster,
    path: &'a ObjectPath,
    deletes_itself: bool,
    /// Whether it is there already, suspended.
    resumes: bool,
    /// The uid of the object that this one replaces, whose last events may still be on their way.
    predecessor: Option<String>,
    subscription: Mutex<Option<Subscription>>,
    /// Whether an attempt may have taken effect, though its answer was lost.
    in_doubt: AtomicBool,
}

impl Start<'_> {
    fn has_started(&self, object: &Value) -> bool {
        !(self.resumes && object.flag("spec.suspend"))
    }

    /// Sends `write`, unless an earlier attempt has taken effect. `None` if that cannot be known.
    async fn attempt(
        &self,
        write: impl Future<Output = Result<Reply, cluster::Error>>,
    ) -> Result<Option<Reply>, cluster::Error> {
        if self.in_doubt.load(Ordering::Relaxed) {
            let mut found = self.cluster.get(self.path).await?;
            if found.is_none() && self.deletes_itself {
                found = timeout(WATCH_LAG, self.event()).await.ok().flatten();
            }
            if found.as_ref().map_or(self.deletes_itself, |found| self.has_started(found)) {
                return Ok(found.map(|object| Reply { object, warnings: Vec::new() }));
            }
        }
        let outcome = write.await;
        self.in_doubt.fetch_or(
            outcome.as_ref().is_err_and(cluster::Error::may_have_applied),
            Ordering::Relaxed,
        );
        outcome.map(Some)
    }

    async fn event(&self) -> Option<Value> {
        let mut subscription = self.subscription.lock().await;
        loop {
            if let WatchEvent::Present(object) | WatchEvent::Deleted(object) =
                subscription.as_mut()?.next().await
                && Some(object.uid()) != self.predecessor.as_deref()
                && self.has_started(&object)
            {
                return Some(Value::clone(&object));
            }
        }
    }
}
