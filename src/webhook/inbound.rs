//! Deliveries from GitHub, GitLab and Gitea.

use std::borrow::Cow;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use http::HeaderMap;
use jiff::Timestamp;
use landfall_core::matching::{glob_matches, is_commit};
use landfall_core::object::{Object, size};
use landfall_core::text::{one_line, shorten};
use serde::Deserialize;
use serde_json::Value;

use super::SigningKey;

const MOST_PARSED_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Github,
    Gitlab,
    Gitea,
}

/// Which deliveries start a job.
pub struct Trigger {
    pub provider: Provider,
    pub secret: String,
    /// A pattern such as `refs/tags/v*`.
    pub refs: String,
    /// If set, that workflow's success starts the job, and a push does not.
    pub workflow: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Push {
    pub reference: String,
    pub commit: String,
    /// Who has pushed.
    pub actor: Option<String>,
    /// Of the person who has asked for a sync, as in a job.
    pub subject: Option<String>,
}

/// Why an authentic delivery deploys nothing. The sender gets this text in the response.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum IgnoreReason {
    #[error("the payload is not JSON")]
    NotJson,
    #[error("the payload takes over 128 MiB once it is parsed")]
    TooLarge,
    #[error("the payload names no valid commit and ref")]
    InvalidCommitOrRef,
    #[error("this is a ping; the hook is set up right")]
    Ping,
    #[error("this hook acts on pushes, not on {event:?}")]
    NotPush { event: String },
    #[error("this hook acts on workflow_run of {workflow:?}, not on {event:?}")]
    NotWorkflowRun { workflow: String, event: String },
    #[error("this hook acts on {wanted}, not on {found}")]
    OtherRef { wanted: String, found: String },
    #[error("{0} was deleted, and a deletion deploys nothing")]
    RefDeleted(String),
    #[error("this hook acts on the workflow {wanted:?}, not on {found:?}")]
    OtherWorkflow { wanted: String, found: String },
    #[error("the workflow has not succeeded")]
    WorkflowNotSucceeded,
    #[error("the workflow ran for a pull request or a fork")]
    PullRequestOrFork,
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// The JSON of a body, which GitHub and Gitea can also send as a form.
fn payload(body: &[u8]) -> Cow<'_, [u8]> {
    let field =
        body.starts_with(b"payload=").then(|| form_urlencoded::parse(body).next()).flatten();
    field.map_or(Cow::Borrowed(body), |(_, json)| Cow::Owned(json.into_owned().into_bytes()))
}

impl Trigger {
    /// Every comparison takes constant time.
    pub fn is_authentic(&self, headers: &HeaderMap, body: &[u8], now: Timestamp) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes());
        let signs = |signature: &str, body: &[u8]| {
            hex::decode(signature).is_ok_and(|tag| hmac::verify(&key, body, &tag).is_ok())
        };
        match self.provider {
            Provider::Github => header(headers, "x-hub-signature-256")
                .strip_prefix("sha256=")
                .is_some_and(|signature| signs(signature, body)),
            // Gitea signs the JSON, even when it sends a form.
            Provider::Gitea => signs(header(headers, "x-gitea-signature"), &payload(body)),
            Provider::Gitlab => {
                // Compare HMACs of the two, so that timing does not reveal even the secret's
                // length.
                let tag = hmac::sign(&key, header(headers, "x-gitlab-token").as_bytes());
                hmac::verify(&key, self.secret.as_bytes(), tag.as_ref()).is_ok()
                    || self.has_standard_signature(headers, body, now)
            }
        }
    }

    fn has_standard_signature(&self, headers: &HeaderMap, body: &[u8], now: Timestamp) -> bool {
        let timestamp = header(headers, "webhook-timestamp");
        let is_recent =
            timestamp.parse().is_ok_and(|seconds: i64| seconds.abs_diff(now.as_second()) <= 300);
        let Ok(key) = SigningKey::parse(&self.secret) else { return false };
        let expected = key.sign(header(headers, "webhook-id"), timestamp, body);
        is_recent
            && header(headers, "webhook-signature")
                .split(' ')
                .any(|given| verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok())
    }

    /// What an authentic delivery asks to deploy, or why it asks for nothing.
    pub fn read(&self, headers: &HeaderMap, body: &[u8]) -> Result<Push, IgnoreReason> {
        let bytes = payload(body);
        let text = str::from_utf8(&bytes).map_err(|_| IgnoreReason::NotJson)?;
        if size::of_json(text) > MOST_PARSED_BYTES {
            return Err(IgnoreReason::TooLarge);
        }
        let payload: Value = serde_json::from_str(text).map_err(|_| IgnoreReason::NotJson)?;
        let event = match self.provider {
            Provider::Github => header(headers, "x-github-event"),
            Provider::Gitlab => header(headers, "x-gitlab-event"),
            Provider::Gitea => header(headers, "x-gitea-event"),
        };
        let push = match (event, &self.workflow) {
            ("ping", _) => return Err(IgnoreReason::Ping),
            ("push" | "Push Hook" | "Tag Push Hook", None) => pushed(&payload)?,
            ("workflow_run", Some(workflow)) => built(&payload, workflow)?,
            (_, None) => {
                return Err(IgnoreReason::NotPush { event: shorten(event, 40) });
            }
            (_, Some(workflow)) => {
                return Err(IgnoreReason::NotWorkflowRun {
                    workflow: workflow.clone(),
                    event: shorten(event, 40),
                });
            }
        };
        // Both go to git's command line.

        let is_ref = push.reference.len() <= 1024
            && !push.reference.contains(|c: char| c.is_control() || " :*?[\\^~".contains(c));
        if !is_commit(&push.commit) || !is_ref {
            Err(IgnoreReason::InvalidCommitOrRef)
        } else if glob_matches(&self.refs, &push.reference) {
            Ok(push)
        } else {
            Err(IgnoreReason::OtherRef { wanted: self.refs.clone(), found: push.reference })
        }
    }
}

fn actor(payload: &Value) -> Option<String> {
    let names = ["sender.login", "pusher.login", "pusher.name", "user_username"]
        .map(|path| payload.text(path));
    names.into_iter().find(|name| !name.is_empty()).map(|name| shorten(&one_line(name), 255))
}

fn pushed(payload: &Value) -> Result<Push, IgnoreReason> {
    let reference = payload.text("ref");
    let after = payload.text("after");
    if payload.flag("deleted") || !after.is_empty() && after.bytes().all(|digit| digit == b'0') {
        return Err(IgnoreReason::RefDeleted(shorten(reference, 200)));
    }
    // For an annotated tag, `after` is the tag object.
    let peeled = [payload.text("checkout_sha"), payload.text("head_commit.id")]
        .into_iter()
        .find(|commit| !commit.is_empty());
    let commit = if reference.starts_with("refs/tags/") { peeled.unwrap_or(after) } else { after };
    Ok(Push {
        reference: reference.to_owned(),
        commit: commit.to_owned(),
        actor: actor(payload),
        subject: None,
    })
}

fn built(payload: &Value, workflow: &str) -> Result<Push, IgnoreReason> {
    let run = payload.at("workflow_run");
    if run.text("name") != workflow && run.text("path").rsplit('/').next() != Some(workflow) {
        Err(IgnoreReason::OtherWorkflow {
            wanted: workflow.to_owned(),
            found: shorten(run.text("name"), 80),
        })
    } else if payload.text("action") != "completed" || run.text("conclusion") != "success" {
        Err(IgnoreReason::WorkflowNotSucceeded)
    } else if run.text("event").starts_with("pull_request")
        || run.at("head_repository.id") != payload.at("repository.id")
    {
        // A fork can name its own branch `main`.
        Err(IgnoreReason::PullRequestOrFork)
    } else {
        Ok(Push {
            subject: None,
            reference: format!("refs/heads/{}", run.text("head_branch")),
            commit: run.text("head_sha").to_owned(),
            actor: actor(payload),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn trigger(provider: Provider, secret: &str, refs: &str, workflow: Option<&str>) -> Trigger {
        Trigger {
            provider,
            secret: secret.into(),
            refs: refs.into(),
            workflow: workflow.map(Into::into),
        }
    }

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs
            .iter()
            .map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap()))
            .collect()
    }

    #[test]
    fn each_providers_signature_is_verified() {
        // GitHub's published test vector.
        let (secret, digest) = (
            "It's a Secret to Everybody",
            "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        );
        let (hub, body, now) =
            (format!("sha256={digest}"), "Hello, World!", Timestamp::from_second(1000).unwrap());
        let standard = format!("whsec_{}", "A".repeat(32));
        let signed = format!(
            "v1,other {}",
            SigningKey::parse(&standard).unwrap().sign("id", "1000", body.as_bytes())
        );
        let signed =
            [("webhook-id", "id"), ("webhook-timestamp", "1000"), ("webhook-signature", &*signed)];
        for (provider, secret, pairs, body, authentic) in [
            (Provider::Github, secret, &[("x-hub-signature-256", &*hub)][..], body, true),
            (Provider::Github, secret, &[("x-hub-signature-256", &hub)], "Hello, World?", false),
            (Provider::Github, secret, &[("x-hub-signature-256", "sha256=")], body, false),
            (Provider::Github, secret, &[("x-gitlab-token", secret)], body, false),
            (Provider::Gitea, secret, &[("x-gitea-signature", digest)], body, true),
            (
                Provider::Gitea,
                secret,
                &[("x-gitea-signature", digest)],
                "payload=Hello%2C+World%21",
                true,
            ),
            (Provider::Gitlab, secret, &[("x-gitlab-token", secret)], body, true),
            (Provider::Gitlab, secret, &[], body, false),
            (Provider::Gitlab, &standard, &signed, body, true),
            (Provider::Gitlab, &standard, &signed, "other", false),
        ] {
            assert_eq!(
                trigger(provider, secret, "", None).is_authentic(
                    &headers(pairs),
                    body.as_bytes(),
                    now
                ),
                authentic,
                "{pairs:?} {body}"
            );
        }
        let later = Timestamp::from_second(1301).unwrap();
        assert!(!trigger(Provider::Gitlab, &standard, "", None).is_authentic(
            &headers(&signed),
            body.as_bytes(),
            later
        ));
    }

    #[test]
    fn a_delivery_names_its_commit_or_says_why_not() {
        use IgnoreReason as Why;

        let (commit, tag) = ("c".repeat(40), "d".repeat(40));
        let run = |field: &str, value: Value| {
            let mut run = json!({"name": "CI", "conclusion": "success", "event": "push", "head_branch": "main", "head_sha": commit, "head_repository": {"id": 1}});
            run[field] = value;
            json!({"action": "completed", "repository": {"id": 1}, "workflow_run": run})
        };
        let (pushes, builds) = (
            trigger(Provider::Github, "", "refs/heads/main", None),
            trigger(Provider::Github, "", "refs/heads/main", Some("CI")),
        );
        let tags = trigger(Provider::Gitlab, "", "refs/tags/v*", None);
        for (trigger, event, payload, outcome) in [
            (
                &pushes,
                "push",
                json!({"ref": "refs/heads/main", "after": commit}),
                Ok(commit.clone()),
            ),
            (
                &pushes,
                "push",
                json!({"ref": "refs/heads/main-2", "after": commit}),
                Err(Why::OtherRef {
                    wanted: "refs/heads/main".into(),
                    found: "refs/heads/main-2".into(),
                }),
            ),
            (
                &pushes,
                "push",
                json!({"ref": "refs/heads/main", "after": "0".repeat(40)}),
                Err(Why::RefDeleted("refs/heads/main".into())),
            ),
            (
                &pushes,
                "push",
                json!({"ref": "refs/heads/main", "after": "--upload-pack=x"}),
                Err(Why::InvalidCommitOrRef),
            ),
            (&pushes, "ping", json!({}), Err(Why::Ping)),
            (
                &tags,
                "Tag Push Hook",
                json!({"ref": "refs/tags/v1", "after": tag, "checkout_sha": commit}),
                Ok(commit.clone()),
            ),
            (
                &tags,
                "Tag Push Hook",
                json!({"ref": "refs/tags/v1:refs/x", "after": commit}),
                Err(Why::InvalidCommitOrRef),
            ),
            (&builds, "workflow_run", run("id", json!(1)), Ok(commit.clone())),
            (
                &builds,
                "workflow_run",
                run("conclusion", json!("failure")),
                Err(Why::WorkflowNotSucceeded),
            ),
            (
                &builds,
                "workflow_run",
                run("name", json!("Lint")),
                Err(Why::OtherWorkflow { wanted: "CI".into(), found: "Lint".into() }),
            ),
            (
                &builds,
                "workflow_run",
                run("head_repository", json!({"id": 2})),
                Err(Why::PullRequestOrFork),
            ),
            (
                &builds,
                "push",
                json!({"ref": "refs/heads/main", "after": commit}),
                Err(Why::NotWorkflowRun { workflow: "CI".into(), event: "push".into() }),
            ),
        ] {
            let read = trigger.read(
                &headers(&[("x-github-event", event), ("x-gitlab-event", event)]),
                payload.to_string().as_bytes(),
            );
            assert_eq!(read.map(|push| push.commit), outcome, "{payload}");
        }
    }
}
