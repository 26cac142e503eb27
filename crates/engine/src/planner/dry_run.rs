//! Sends dry runs, and tells a real refusal from one that only means the bundle has yet to create
//! something.

use landfall_core::api_error::ApiError;
use landfall_core::job::ErrorCode;
use landfall_core::plan::BundleDependencies;
use serde_json::Value;

use super::Step;
use super::early_dry_runs::EarlyDryRuns;
use crate::client::{Effect, default_retry_for};
use crate::cluster::{Reply, Write};
use crate::{Client, Error, Result};

/// What the server says that an apply would make of an object.
pub(super) enum DryRunResult {
    Accepted(Reply),
    /// The server cannot answer until the bundle has created the thing named here.
    Deferred(String),
    Immutable {
        fields: String,
        explanation: String,
    },
}

impl DryRunResult {
    /// What the bundle must make before the server can answer.
    pub fn missing(self) -> Option<String> {
        match self {
            Self::Deferred(missing) => Some(missing),
            Self::Accepted(_) | Self::Immutable { .. } => None,
        }
    }
}

pub(super) struct DryRunner<'a> {
    pub client: &'a Client,
    pub dependencies: &'a BundleDependencies,
    pub early: EarlyDryRuns,
}

impl DryRunner<'_> {
    pub async fn send(&self, step: &Step, write: Write, body: &Value) -> Result<DryRunResult> {
        let retry_for = |api_error: &ApiError| match self.missing_dependency(step, api_error) {
            Some(_) => None,
            None => default_retry_for(api_error),
        };
        let send = || self.client.cluster.dry_run(&step.path, write, body, &step.manager);
        self.result_of(step, self.client.request(Effect::Reads, retry_for, send).await)
    }

    fn missing_dependency(&self, step: &Step, api_error: &ApiError) -> Option<String> {
        self.dependencies.missing_dependency(&step.desired, &step.path.api, api_error)
    }

    /// The dry run of an apply to `live`, or of one that creates the object.
    pub async fn apply(
        &self,
        step: &Step,
        live: Option<&Value>,
        body: &Value,
    ) -> Result<DryRunResult> {
        match self.early.take(step, live, body) {
            Some(answer) => self.result_of(step, answer),
            None => self.send(step, Write::Apply { force: true }, body).await,
        }
    }

    fn result_of(&self, step: &Step, answer: Result<Reply>) -> Result<DryRunResult> {
        match answer {
            Ok(reply) => {
                for warning in &reply.warnings {
                    self.client.report.warn(Some(&step.path.reference()), warning);
                }
                Ok(DryRunResult::Accepted(reply))
            }
            Err(Error::Api(api_error)) => self
                .missing_dependency(step, &api_error)
                .map(DryRunResult::Deferred)
                .ok_or(Error::Api(api_error)),
            Err(other) => Err(other),
        }
    }

    /// What the server would make of a new object, or what must exist before it can say.
    pub async fn check_creation(&self, step: &Step) -> Result<DryRunResult> {
        let api = &step.path.api;
        match self.apply(step, None, &step.desired).await {
            Err(Error::Api(api_error))
                if api_error.message.starts_with("namespaces \"") && api_error.is_not_found() =>
            {
                let hint = "add the Namespace to the bundle, or pass create_namespace=true";
                Err(Error::new(ErrorCode::NotFound, format!("{}; {hint}", api_error.explain())))
            }
            // The cached discovery may list a kind that has since gone, or whose server is down.
            Err(error) if error.is(ErrorCode::NotFound) => {
                let discovery = self.client.fresh_discovery().await?;
                Err(discovery.exact(&api.api_version, &api.kind).map_or_else(
                    || discovery.explain_missing(&api.api_version, &api.kind).into(),
                    |_| error,
                ))
            }
            outcome => outcome,
        }
    }

    /// Checks that the object could be created once `live` is gone. If the server cannot say yet,
    /// returns what the bundle must create first.
    pub async fn check_recreation(
        &self,
        step: &Step,
        desired: &Value,
        live: &Value,
    ) -> Result<Option<String>> {
        match self.send(step, Write::Create, desired).await {
            Err(Error::Api(api_error)) if api_error.is_only_clash_with(live) => Ok(None),
            answer => Ok(answer?.missing()),
        }
    }
}
