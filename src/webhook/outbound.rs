//! What a callback's receiver is sent.

use landfall_core::effect::Effect;
use landfall_core::job::{EventBody, Job, ReleaseHealth, ReleaseStatus, State};
use landfall_core::text::{count, some_of};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::{Forge, Request, SigningKey, Unsent};

const EFFECTS_IN_CHAT: usize = 10;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Slack,
    Github,
    Gitlab,
    Gitea,
}

/// A URL is never logged or shown: Slack's is a secret.
pub enum Receiver {
    Json { url: Url, key: SigningKey },
    Slack { url: Url, key: Option<SigningKey> },
    Status(Forge),
}

impl Receiver {
    /// `id` is the same for every attempt. `kind` is the event's type, such as `job.failed`.
    pub async fn request(
        &self,
        id: &str,
        kind: &str,
        event: &EventBody,
        public_url: Option<&str>,
    ) -> Result<Request, Unsent> {
        let job =
            event.job.as_deref().ok_or_else(|| Unsent::Never("the event is of no job".into()))?;
        let link = public_url.map(|base| format!("{base}{}", job.links.page));
        let (url, key, body) = match self {
            Self::Status(forge) => return forge.request(job, &event.message, link).await,
            Self::Json { url, key } => {
                (url, Some(key), json!({"type": kind, "timestamp": event.time, "data": job}))
            }
            Self::Slack { url, key } => (
                url,
                key.as_ref(),
                json!({"text": chat_message(job, &event.message, link), "mrkdwn": false}),
            ),
        };
        Ok(Request::signed(id, url, key, &body))
    }

    /// Like [`Self::request`], for a change in a release's status.
    pub fn status_request(
        &self,
        id: &str,
        kind: &str,
        status: &ReleaseStatus,
        public_url: Option<&str>,
    ) -> Result<Request, Unsent> {
        Ok(match self {
            Self::Status(_) => {
                return Err(Unsent::Never("a commit status is only for a job".into()));
            }
            Self::Json { url, key } => {
                let body =
                    json!({"type": kind, "timestamp": status.summary.checked_at, "data": status});
                Request::signed(id, url, Some(key), &body)
            }
            Self::Slack { url, key } => {
                let body = json!({"text": status_message(status, public_url), "mrkdwn": false});
                Request::signed(id, url, key.as_ref(), &body)
            }
        })
    }
}

fn status_message(status: &ReleaseStatus, public_url: Option<&str>) -> String {
    let ReleaseStatus { release, summary, .. } = status;
    let mark = match summary.health {
        ReleaseHealth::Degraded => ":x:",
        ReleaseHealth::Healthy if !summary.drifted => ":white_check_mark:",
        _ => ":warning:",
    };
    let mut text = format!(
        "{mark} {} in {}/{} is {}",
        release.name, release.cluster, release.namespace, summary.health
    );
    text.extend(summary.message.iter().map(|why| format!(" ({why})")));
    if summary.drifted {
        let drift = status.drift().map(|(object, drift)| format!("{object} {drift}"));
        text += &format!(", and has drifted: {}", some_of(drift, 3));
    }
    text.extend(public_url.map(|base| format!(" {base}/#/releases/{}/{release}", release.cluster)));
    escaped(&text)
}

fn chat_message(job: &Job, message: &str, link: Option<String>) -> String {
    let mark = match job.state() {
        State::Succeeded => ":white_check_mark:",
        State::AwaitingApproval => ":hourglass:",
        _ => ":x:",
    };
    let what = job.release.as_deref().unwrap_or("a bundle");
    let commit = job.commit().map(|commit| format!(", commit {commit}")).unwrap_or_default();
    let actor = job.actor.as_ref().map(|actor| format!(", by {actor}")).unwrap_or_default();
    let link = link.map(|link| format!(" {link}")).unwrap_or_default();
    let mut text = format!(
        "{mark} {} of {what} in {}/{}: {message} (job {}{commit}{actor}){link}",
        job.action, job.cluster, job.namespace, job.id
    );
    // A job that has failed may not have got as far as its effects.
    if matches!(job.state(), State::Succeeded | State::AwaitingApproval) {
        let (shown, rest) = job.effects().split_at(job.effects().len().min(EFFECTS_IN_CHAT));
        text.extend(shown.iter().map(|effect| format!("\n• {effect}")));
        let more: usize = rest.iter().map(Effect::count).sum();
        text.extend((more > 0).then(|| format!("\n• and {}", count(more, "more effect"))));
    }
    escaped(&text)
}

/// So that a message from a cluster cannot mention a channel or make a link.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
