//! Delivers what the outbox owes. Each receiver has its own loop, so one that is down delays no other.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::Worker;
use crate::job::{DeliveryAttempt, DeliveryState};
use crate::product::USER_AGENT;
use crate::store::PendingDelivery;
use crate::text::with_causes;
use crate::webhook::Receiver;

const AT_ONCE: u32 = 8;
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

impl Worker {
    pub(super) async fn deliver_callbacks(&self) {
        // Built on first use, since loading the system's certificates would slow every start.
        let client = OnceCell::new();
        let loops: Vec<_> = self
            .webhooks
            .receivers
            .iter()
            .map(|(name, receiver)| self.deliver_to(name, receiver, &client))
            .collect();
        join_all(loops).await;
    }

    async fn deliver_to(
        &self,
        name: &str,
        receiver: &Receiver,
        client: &OnceCell<reqwest::Client>,
    ) {
        let mut changes = self.store.changes_of_any_job();
        loop {
            let pending = self.store.lease_due_deliveries(name, AT_ONCE).await.unwrap_or_default();
            if pending.is_empty() {
                // The pause bounds how often a busy server looks.
                _ = tokio::join!(
                    timeout(Duration::from_secs(1), changes.changed()),
                    sleep(Duration::from_millis(50))
                );
            }
            let attempts: Vec<_> = pending
                .into_iter()
                .map(|pending| self.attempt(receiver, pending, client))
                .collect();
            join_all(attempts).await;
        }
    }

    /// A crash between the request and its record sends it again, under the same id.
    async fn attempt(
        &self,
        receiver: &Receiver,
        mut pending: PendingDelivery,
        client: &OnceCell<reqwest::Client>,
    ) {
        let body = receiver.body(&pending.delivery.event, &pending.event);
        let time = Timestamp::now();
        let send = async {
            let build = || async {
                reqwest::Client::builder()
                    .user_agent(USER_AGENT)
                    .redirect(reqwest::redirect::Policy::none())
                    .timeout(TIME_TO_ANSWER)
                    .build()
            };
            let request = client
                .get_or_try_init(build)
                .await?
                .post(receiver.url.clone())
                .header(CONTENT_TYPE, "application/json");
            let headers = receiver.headers(&pending.id, &body, time).into_iter();
            headers
                .fold(request, |request, (name, value)| request.header(name, value))
                .body(body.clone())
                .send()
                .await
        };
        let (status, asked, error) = match send.await {
            Ok(response) => {
                let asked = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                let error = response
                    .status()
                    .is_redirection()
                    .then(|| "a redirect is not followed".to_owned());
                (Some(response.status().as_u16()), asked.map(Duration::from_secs), error)
            }
            Err(error) => (None, None, Some(with_causes(&error.without_url()))),
        };
        pending.delivery.note(DeliveryAttempt { time, status, error }, asked, fastrand::f64());
        if pending.delivery.state != DeliveryState::Delivered {
            tracing::warn!(job_id = %pending.job, callback = pending.delivery.name, status, "a callback was not delivered");
        }
        _ = self.retry_store(|| self.store.note_attempt(&pending)).await;
    }
}
