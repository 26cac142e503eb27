//! Sends the callbacks in the outbox. Each receiver has its own loop, so one that is down delays no other.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use jiff::Timestamp;
use landfall_core::job::{Delivery, DeliveryAttempt, DeliveryState};
use landfall_core::metrics::{self, CallbackOutcome};
use landfall_core::text::with_causes;
use landfall_engine::http_client;
use landfall_store::{News, PendingDelivery};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::webhook::{Receiver, Request, Unsent};
use crate::worker::{Result, Worker};

const AT_ONCE: u32 = 8;
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

/// Built on first use, since loading the system's certificates would slow every start.
type Client = OnceCell<reqwest::Client>;

pub(super) async fn deliver(worker: &Worker) {
    let client = Client::new();
    let mut reloads = worker.webhooks.clone();
    let mut names = HashSet::new();
    let mut loops = FuturesUnordered::new();
    loop {
        let configured = Vec::from_iter(reloads.borrow_and_update().receivers.keys().cloned());
        let added = configured.into_iter().filter(|name| names.insert(name.clone()));
        loops.extend(added.map(|name| deliver_to(worker, name, &client)));
        tokio::select! {
            Ok(()) = reloads.changed() => {}
            Some(()) = loops.next() => {}
            else => return,
        }
    }
}

/// If the receiver leaves the configuration, its callbacks wait for it to come back.
async fn deliver_to(worker: &Worker, name: String, client: &Client) {
    let mut changes = worker.store.changes_of_any_job();
    loop {
        let webhooks = worker.webhooks.borrow().clone();
        let mut attempts = Vec::new();
        if let Some(receiver) = webhooks.receivers.get(&name) {
            let due = worker.store.outbox().lease_due(&name, AT_ONCE).await.unwrap_or_default();
            attempts.extend(due.into_iter().map(|pending| {
                deliver_one(worker, receiver, webhooks.public_url.as_deref(), pending, client)
            }));
        }
        if join_all(attempts).await.is_empty() {
            // The pause bounds how often a busy server looks.
            _ = tokio::join!(
                timeout(Duration::from_secs(1), changes.changed()),
                sleep(Duration::from_millis(50))
            );
        }
    }
}

/// A crash between the request and its record sends it again, under the same id.
async fn deliver_one(
    worker: &Worker,
    receiver: &Receiver,
    public_url: Option<&str>,
    mut pending: PendingDelivery,
    client: &Client,
) {
    let PendingDelivery { id, delivery, news } = &mut pending;
    let request = match news {
        News::OfJob(_, event) => receiver.request(id, &delivery.event, event, public_url).await,
        News::OfRelease(status) => receiver.status_request(id, &delivery.event, status, public_url),
    };
    attempt(receiver, request, delivery, client).await;
    if delivery.state != DeliveryState::Delivered {
        let status = delivery.attempts.last().and_then(|attempt| attempt.status);
        let (job_id, release) = match news {
            News::OfJob(job, _) => (Some(job.as_str()), None),
            News::OfRelease(status) => (None, Some(status.release.to_string())),
        };
        let callback = &delivery.name;
        tracing::warn!(job_id, release, callback, status, "a callback was not delivered");
    }
    _ = worker.retrying_store().outbox().note_attempt(pending).await;
}

/// Sends the request, if there is one, and notes in `delivery` what has come of it.
async fn attempt(
    receiver: &Receiver,
    request: Result<Request, Unsent>,
    delivery: &mut Delivery,
    client: &Client,
) {
    let mut attempt = DeliveryAttempt { time: Timestamp::now(), status: None, error: None };
    match request {
        Err(Unsent::NotYet(why)) => {
            delivery.note(DeliveryAttempt { error: Some(why), ..attempt }, None, fastrand::f64());
        }
        Err(Unsent::Never(why)) => {
            delivery.end(DeliveryAttempt { error: Some(why), ..attempt }, DeliveryState::Failed)
        }
        Ok(request) => match send(request, client).await {
            Err(error) => {
                attempt.error = Some(with_causes(&error.without_url()));
                delivery.note(attempt, None, fastrand::f64());
            }
            Ok(mut response) => {
                let status = response.status().as_u16();
                attempt.status = Some(status);
                attempt.error = response
                    .status()
                    .is_redirection()
                    .then(|| "a redirect is not followed".to_owned());
                let asked = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                if let Receiver::Status(forge) = receiver
                    && forge.has_it_already(
                        status,
                        &response.chunk().await.ok().flatten().unwrap_or_default(),
                    )
                {
                    delivery.end(attempt, DeliveryState::Delivered);
                } else {
                    delivery.note(attempt, asked.map(Duration::from_secs), fastrand::f64());
                }
            }
        },
    }
    metrics::count_callback(
        &delivery.name,
        if delivery.state == DeliveryState::Delivered {
            CallbackOutcome::Delivered
        } else {
            CallbackOutcome::Failed
        },
    );
}

async fn send(
    Request { url, headers, body }: Request,
    client: &Client,
) -> reqwest::Result<reqwest::Response> {
    let build = || async { http_client().timeout(TIME_TO_ANSWER).build() };
    let request =
        client.get_or_try_init(build).await?.post(url).header(CONTENT_TYPE, "application/json");
    headers
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value))
        .body(body)
        .send()
        .await
}
