//! What a callback's receiver is sent.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::SigningKey;
use crate::job::{EventBody, State};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Slack,
}

pub struct Receiver {
    /// Never logged or shown: Slack's is a secret.
    pub url: reqwest::Url,
    pub key: Option<SigningKey>,
    pub format: Format,
}

impl Receiver {
    pub fn body(&self, kind: &str, event: &EventBody) -> String {
        match (self.format, &event.job) {
            (Format::Slack, Some(job)) => {
                let mark = match job.state() {
                    State::Succeeded => ":white_check_mark:",
                    State::AwaitingApproval => ":hourglass:",
                    _ => ":x:",
                };
                let what = job.release.as_deref().unwrap_or("a bundle");
                let text = format!("{mark} {} of {what} in {}/{}: {} (job {})", job.action, job.cluster, job.namespace, event.message, job.id);
                // Escaped, so that a message from a cluster cannot mention a channel or make a link.
                json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false})
            }
            _ => json!({"type": kind, "timestamp": event.time, "data": event.job}),
        }
        .to_string()
    }

    /// The Standard Webhooks headers. `id` is the same for every attempt.
    pub fn headers(&self, id: &str, body: &str, now: Timestamp) -> Vec<(&'static str, String)> {
        let timestamp = now.as_second().to_string();
        let signature = self
            .key
            .as_ref()
            .map(|key| ("webhook-signature", key.sign(id, &timestamp, body.as_bytes())));
        [("webhook-id", id.to_owned()), ("webhook-timestamp", timestamp)]
            .into_iter()
            .chain(signature)
            .collect()
    }
}
