//! One container of a pod, with its spec and its status side by side.

use std::fmt;

use serde_json::Value;

use super::view::{ContainerStatus, PodStatus, Terminated};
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
    pub status: ContainerStatus<'a>,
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
        let pod_status = PodStatus::of(pod);
        specs(pod.at("spec")).filter_map(move |(spec, role)| {
            let statuses = match role {
                Role::Main => &pod_status.container_statuses,
                Role::Init | Role::Sidecar => &pod_status.init_container_statuses,
            };
            let status = *statuses.iter().find(|status| status.name == spec.text("name"))?;
            Some(Self { pod, spec, status, role })
        })
    }

    pub fn name(self) -> &'a str {
        self.spec.text("name")
    }

    pub fn is_running(self) -> bool {
        self.status.state.running.is_some()
    }

    pub fn is_terminated(self) -> bool {
        self.status.state.terminated.is_some()
    }

    /// Whether an exit with code 0 is a fault: the kubelet starts it again, or its pod is meant to
    /// stay ready.
    pub fn must_keep_running(self) -> bool {
        match self.role {
            Role::Init => false,
            Role::Sidecar => true,
            Role::Main => !self.is_in_pod_that_ends() || self.restarts_after(0),
        }
    }

    pub fn is_in_pod_that_ends(self) -> bool {
        !matches!(self.pod.text("spec.restartPolicy"), "" | "Always")
    }

    /// Its own `restartPolicyRules` come first, then its own `restartPolicy`, then its pod's. Every
    /// action of a rule restarts it.
    fn restarts_after(self, exit_code: i64) -> bool {
        let fits = |rule: &Value| {
            let is_listed = rule.items("exitCodes.values").iter().any(|code| *code == exit_code);
            rule.text("exitCodes.operator") == if is_listed { "In" } else { "NotIn" }
        };
        let own_policy = self.spec.at("restartPolicy").as_str();
        self.spec.items("restartPolicyRules").iter().any(fits)
            || match own_policy.unwrap_or_else(|| self.pod.text("spec.restartPolicy")) {
                "Never" => false,
                "OnFailure" => exit_code != 0,
                _ => true,
            }
    }

    /// Whether it has exited, and its own `restartPolicy` keeps the kubelet from starting it again.
    pub fn has_exited_for_good(self) -> bool {
        let exit = self.status.state.terminated;
        let exit = exit.filter(|exit| exit.reason != Some("RestartingAllContainers"));
        self.spec.has("restartPolicy")
            && exit.and_then(|exit| exit.exit_code).is_some_and(|code| !self.restarts_after(code))
    }

    /// Whether the container has exited with code 0, and is not meant to restart.
    pub fn has_completed(self) -> bool {
        let exit = self.status.state.terminated;
        !self.must_keep_running() && exit.is_some_and(|exit| exit.exit_code == Some(0))
    }

    /// How its last run ended.
    pub fn last_exit(self) -> Option<Terminated<'a>> {
        self.status.state.terminated.or(self.status.last_state.terminated)
    }

    pub fn restarts(self) -> i64 {
        self.status.restart_count.into()
    }

    pub fn runs_ended(self) -> i64 {
        let is_down = self.last_exit().is_some() || self.waiting_reason() == "CrashLoopBackOff";
        self.restarts() + i64::from(is_down && !self.is_running())
    }

    pub fn runs_started(self) -> i64 {
        self.runs_ended() + i64::from(self.is_running())
    }

    /// Empty unless it is waiting.
    pub fn waiting_reason(self) -> &'a str {
        self.status.state.waiting.unwrap_or_default().reason
    }

    pub fn waiting_message(self) -> &'a str {
        self.status.state.waiting.unwrap_or_default().message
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
