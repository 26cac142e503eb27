//! What a caller may do, and where.

use serde::{Deserialize, Serialize};

use super::{Action, Job, Replace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Right {
    Read,
    Diff,
    Deploy,
    Delete,
    Approve,
    Logs,
}

/// The Kubernetes user as whom a caller's requests are made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub user: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

/// `None` is everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub clusters: Option<Vec<String>>,
    /// Names in which `*` stands for any text. Any list at all excludes cluster-scoped objects.
    pub namespaces: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub caller: String,
    pub rights: Vec<Right>,
    pub scope: Scope,
    pub impersonate: Option<Identity>,
    pub require_approval: bool,
}

impl Scope {
    pub fn has_cluster(&self, cluster: &str) -> bool {
        self.clusters
            .as_ref()
            .is_none_or(|clusters| clusters.iter().any(|allowed| allowed == cluster))
    }

    /// `None` stands for the cluster scope.
    pub fn check_namespace(&self, namespace: Option<&str>) -> Result<(), String> {
        let Some(patterns) = &self.namespaces else { return Ok(()) };
        let what = match namespace {
            Some(namespace)
                if patterns
                    .iter()
                    .any(|pattern| crate::matching::glob_matches(pattern, namespace)) =>
            {
                return Ok(());
            }
            Some(namespace) => format!("the namespace {namespace}"),
            None => "cluster-scoped objects".to_owned(),
        };
        Err(format!("the caller may not use {what}; its namespaces are [{}]", patterns.join(", ")))
    }
}

impl Grant {
    /// The grant of whoever reaches a server that has no callers.
    pub fn local() -> Self {
        use Right::{Approve, Delete, Deploy, Diff, Logs, Read};
        let rights = vec![Read, Diff, Deploy, Delete, Approve, Logs];
        Self {
            caller: "local".to_owned(),
            rights,
            scope: Scope::default(),
            impersonate: None,
            require_approval: false,
        }
    }

    pub fn has(&self, right: Right) -> bool {
        self.rights.contains(&right)
    }

    pub fn require(&self, right: Right, purpose: &str) -> Result<(), String> {
        if self.has(right) {
            Ok(())
        } else {
            Err(format!(
                "{purpose} takes the right `{right}`, which the caller {} has not",
                self.caller
            ))
        }
    }

    /// Checks all that can be known of a job without its objects.
    pub fn check(&self, job: &Job) -> Result<(), String> {
        let options = &job.options;
        let right = match job.action {
            Action::Wait if self.has(Right::Deploy) => Right::Deploy,
            Action::Diff | Action::Wait => Right::Diff,
            Action::Deploy | Action::Apply | Action::Rollback => Right::Deploy,
            Action::Delete => Right::Delete,
        };
        self.require(right, &format!("action={}", job.action))?;
        let further = [
            (options.prunes(), Right::Delete, "prune"),
            (options.replace() == Replace::Any, Right::Delete, "replace=any"),
            (options.allows_data_loss(), Right::Delete, "allow_data_loss"),
            (options.adopts(), Right::Deploy, "adopt"),
            (options.supersedes(), Right::Deploy, "supersede"),
        ];
        let mut needed = further.into_iter().filter(|(used, ..)| *used && job.action.writes());
        needed.try_for_each(|(_, right, purpose)| self.require(right, purpose))?;
        if !self.scope.has_cluster(&job.cluster) {
            return Err(format!(
                "the caller {} may not use the cluster {}",
                self.caller, job.cluster
            ));
        }
        self.scope.check_namespace(Some(&job.namespace))
    }
}
