//! One container of a pod, with its spec and its status side by side.

use std::fmt;

use serde_json::Value;

use crate::object::Object;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    /// An init container that runs for as long as its pod does.
    Sidecar,
    Main,
}

#[derive(Clone, Copy)]
pub(super) struct Container<'a> {
    pub pod: &'a Value,
    pub spec: &'a Value,
    pub status: &'a Value,
    pub role: Role,
}

/// The specs of a pod's containers, in the order in which they start.
pub(super) fn specs(pod_spec: &Value) -> impl Iterator<Item = (&Value, Role)> {
    let init = pod_spec.items("initContainers").iter().map(|spec| {
        (spec, if spec.text("restartPolicy") == "Always" { Role::Sidecar } else { Role::Init })
    });
    init.chain(pod_spec.items("containers").iter().map(|spec| (spec, Role::Main)))
}

impl<'a> Container<'a> {
    /// The containers that the kubelet has reported on.
    pub fn all(pod: &'a Value) -> impl Iterator<Item = Self> {
        specs(pod.at("spec")).filter_map(move |(spec, role)| {
            let statuses = pod.items(match role {
                Role::Main => "status.containerStatuses",
                Role::Init | Role::Sidecar => "status.initContainerStatuses",
            });
            let status = statuses.iter().find(|status| status["name"] == spec["name"])?;
            Some(Self { pod, spec, status, role })
        })
    }

    pub fn name(self) -> &'a str {
        self.spec.text("name")
    }

    pub fn is_running(self) -> bool {
        self.status.has("state.running")
    }

    /// Whether the kubelet starts it again even after an exit with code 0.
    pub fn must_keep_running(self) -> bool {
        match self.role {
            Role::Init => false,
            Role::Sidecar => true,
            Role::Main => matches!(self.pod.text("spec.restartPolicy"), "" | "Always"),
        }
    }

    /// Whether it has done its work, and is not meant to run again.
    pub fn has_completed(self) -> bool {
        !self.must_keep_running() && self.status.at("state.terminated.exitCode") == 0
    }

    /// How its last run ended.
    pub fn last_exit(self) -> Option<&'a Value> {
        let exits = ["state.terminated", "lastState.terminated"].map(|path| self.status.at(path));
        exits.into_iter().find(|exit| !exit.is_null())
    }

    pub fn restarts(self) -> i64 {
        self.status.int("restartCount")
    }

    pub fn runs_ended(self) -> i64 {
        let is_down = self.last_exit().is_some() || self.waiting_reason() == "CrashLoopBackOff";
        self.restarts().saturating_add((is_down && !self.is_running()).into())
    }

    pub fn runs_started(self) -> i64 {
        self.runs_ended().saturating_add(self.is_running().into())
    }

    /// Empty unless it is waiting.
    pub fn waiting_reason(self) -> &'a str {
        self.status.text("state.waiting.reason")
    }

    pub fn waiting_message(self) -> &'a str {
        self.status.text("state.waiting.message")
    }
}

impl fmt::Display for Container<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Init => "init container",
            Role::Sidecar => "sidecar container",
            Role::Main => "container",
        };
        write!(f, "{role} {}", self.name())
    }
}
