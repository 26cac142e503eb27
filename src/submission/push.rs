//! A job that deploys a commit which a Git host has told of.

use super::{Result, Submitter};
use crate::config::GitWebhook;
use crate::job::JobId;
use crate::manifest::{Bundle, Checkout};
use crate::rights::Forbidden;
use crate::store::Idempotency;
use crate::webhook::Push;

impl Submitter {
    /// The same `delivery` again gives the same job.
    pub async fn submit_push(
        &self,
        name: &str,
        webhook: &GitWebhook,
        Push { reference, commit }: Push,
        delivery: &[u8],
    ) -> Result<JobId> {
        let grant = self
            .callers
            .grant(&webhook.caller)
            .ok_or_else(|| Forbidden::caller_is_gone(&webhook.caller))?;
        let mut options = webhook.options.clone();
        options.label.get_or_insert_default().extend([
            format!("commit={commit}"),
            format!("ref={reference}"),
            format!("hook={name}"),
        ]);
        let mut new = self.new_job(&grant, options)?;

        // By the body, since no host signs its delivery id: a replay under a new id is the same delivery.
        let digest = self.keyring.digest([name.as_bytes(), delivery]);
        new.idempotency = Some(Idempotency { key: format!("hook:{digest}"), digest });
        self.attach(
            &mut new,
            &Bundle::Checkout(Checkout { repository: name.to_owned(), reference, commit }),
        );
        self.enqueue(&grant, new).await
    }

    /// A webhook is set up long before its first push, so the operator is told at the start.
    pub fn warn_of_webhooks_that_cannot_run(&self) {
        for (name, webhook) in &self.webhooks.git {
            let Some(grant) = self.callers.grant(&webhook.caller) else { continue };
            if let Err(error) = self.new_job(&grant, webhook.options.clone()) {
                tracing::warn!(webhook = name, "this hook will refuse every delivery: {error}");
            }
        }
    }
}
