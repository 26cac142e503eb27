//! What a caller can ask of a job, and the defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantNames;
use utoipa::{IntoParams, ToSchema};

use super::Action;
use crate::duration::GoDuration;
use crate::object::{Object, ObjectRef};

/// What may be deleted and created again on an immutable change. `jobs` covers Jobs and Pods.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Replace {
    Never,
    #[default]
    Jobs,
    Any,
}

/// Which workloads get new pods though their templates do not change.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Restart {
    #[default]
    Never,
    Changed,
    All,
}

/// How long a container must have run without a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settle {
    /// By the job, for every container.
    Explicit(Duration),
    /// By the server, for those with no readiness probe.
    Default(Duration),
}

impl Settle {
    pub fn of(self, container: &Value) -> Duration {
        match self {
            Self::Default(_) if container.has("readinessProbe") => Duration::ZERO,
            Self::Explicit(time) | Self::Default(time) => time,
        }
    }

    pub fn is_off(self) -> bool {
        matches!(self, Self::Explicit(Duration::ZERO) | Self::Default(Duration::ZERO))
    }
}

/// A job's options. Durations are Go style (`90s`, `1m30s`) or bare seconds.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// `deploy` (the default) is diff, apply and wait; `apply` leaves out the final wait.
    pub action: Option<Action>,
    /// A configured cluster; `default` by default.
    pub cluster: Option<String>,
    /// For objects that name none; the context's by default.
    #[param(example = "shop")]
    pub namespace: Option<String>,
    /// Create `namespace` if it is absent. It is never changed.
    pub create_namespace: Option<bool>,
    /// Groups deploys, for the queue, revisions, prune and rollback.
    #[param(example = "shop")]
    pub release: Option<String>,
    /// Running time. By default `5m`, or `30s` for `wait`, plus `settle` if that is given. For
    /// `wait`, `0` checks once and a negative value is a week.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>, example = "10m")]
    pub timeout: Option<GoDuration>,
    /// How long a definite fault must last before it fails the job (`20s` by default), or `off`.
    pub fail_fast: Option<String>,
    /// How long every container must have run without a restart; `0` turns that off. By default
    /// `10s`, and only for containers with no readiness probe.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>, example = "1m")]
    pub settle: Option<GoDuration>,
    /// `Kind` or `Kind/name` to leave out of the wait.
    pub no_wait: Option<Vec<String>>,
    /// Take fields from other managers (the default). `false` fails with `conflict`.
    pub force_conflicts: Option<bool>,
    /// What may be deleted and created again on an immutable change; `jobs` by default.
    pub replace: Option<Replace>,
    /// Create Jobs and Pods again even when they are unchanged.
    pub rerun: Option<bool>,
    /// `changed` rolls the workloads whose ConfigMap or Secret the job changes, and `all` rolls
    /// every one; `never` by default.
    pub restart: Option<Restart>,
    /// Delete what the release has dropped.
    pub prune: Option<bool>,
    /// Delete a whole release, or select every object of a kind.
    pub all: Option<bool>,
    /// Take objects from another release, or move a release to its cluster's new address.
    pub adopt: Option<bool>,
    /// Let prune, replace and delete remove Namespaces, CRDs, claims and volumes.
    pub allow_data_loss: Option<bool>,
    /// Stop after the diff until approved.
    pub approval: Option<bool>,
    /// Restore the last verified revision if the deploy fails.
    pub rollback_on_failure: Option<bool>,
    /// Cancel the release's older unfinished jobs, and do not queue behind them.
    pub supersede: Option<bool>,
    /// For `rollback`; by default the last verified revision before the current one.
    pub revision: Option<u32>,
    /// For `wait` and `delete` without a bundle: `deploy/web`, or `pods` with `selector` or `all`.
    pub resource: Option<Vec<String>>,
    /// A label selector for `resource`.
    pub selector: Option<String>,
    /// For `wait`; all must hold: `ready` (the default), `create`, `delete`, `condition=T[=v]`,
    /// `jsonpath=EXPR[=v]`.
    #[serde(rename = "for")]
    pub conditions: Option<Vec<String>>,
    /// A folder inside the archive.
    pub path: Option<String>,
    /// `key=value`, such as the commit or the pipeline's URL.
    pub label: Option<Vec<String>>,
    /// A configured receiver to tell when the job awaits approval, and when it ends.
    pub callback: Option<Vec<String>>,
}

/// Whether `Kind` or `Kind/name` names this object.
pub fn names(entry: &str, object: &ObjectRef) -> bool {
    let (kind, name) = entry.split_once('/').unwrap_or((entry, &object.name));
    kind.eq_ignore_ascii_case(&object.kind) && name == object.name
}

impl Options {
    pub fn action(&self) -> Action {
        self.action.unwrap_or_default()
    }

    pub fn timeout(&self) -> Duration {
        let settle = self.settle.map(GoDuration::duration).unwrap_or_default();
        match (self.action(), self.timeout) {
            (Action::Wait, None) => Duration::from_secs(30) + settle,
            (Action::Wait, Some(span)) if span.is_negative() => Duration::from_hours(24 * 7),
            (Action::Wait, Some(span)) => span.duration(),
            (_, Some(span)) if !span.duration().is_zero() => span.duration(),
            _ => Duration::from_mins(5) + settle,
        }
    }

    /// `None` if it is off.
    pub fn fail_fast(&self) -> Option<Duration> {
        match &self.fail_fast {
            Some(text) => text.parse().ok().map(GoDuration::duration),
            None => Some(Duration::from_secs(20)),
        }
    }

    /// The `no_wait` entry that leaves this object out, if any.
    pub fn no_wait_for(&self, object: &ObjectRef) -> Option<&str> {
        self.no_wait.iter().flatten().map(String::as_str).find(|entry| names(entry, object))
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let pairs = self.label.iter().flatten().filter_map(|label| label.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn resources(&self) -> &[String] {
        self.resource.as_deref().unwrap_or_default()
    }

    pub fn callbacks(&self) -> &[String] {
        self.callback.as_deref().unwrap_or_default()
    }

    pub fn replace(&self) -> Replace {
        self.replace.unwrap_or_default()
    }

    pub fn restart(&self) -> Restart {
        self.restart.unwrap_or_default()
    }

    /// The first [`super::VERSION`] that knows all of these.
    pub fn min_version(&self) -> u32 {
        if self.settle.is_some() || self.restart() != Restart::Never { 2 } else { 1 }
    }

    pub fn forces_conflicts(&self) -> bool {
        self.force_conflicts != Some(false)
    }

    pub fn creates_namespace(&self) -> bool {
        self.create_namespace == Some(true)
    }

    pub fn reruns(&self) -> bool {
        self.rerun == Some(true)
    }

    pub fn prunes(&self) -> bool {
        self.prune == Some(true)
    }

    pub fn selects_all(&self) -> bool {
        self.all == Some(true)
    }

    pub fn adopts(&self) -> bool {
        self.adopt == Some(true)
    }

    pub fn allows_data_loss(&self) -> bool {
        self.allow_data_loss == Some(true)
    }

    pub fn needs_approval(&self) -> bool {
        self.approval == Some(true)
    }

    pub fn rolls_back_on_failure(&self) -> bool {
        self.rollback_on_failure == Some(true)
    }

    pub fn supersedes(&self) -> bool {
        self.supersede == Some(true)
    }
}
