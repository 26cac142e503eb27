//! Why a container's run ended. The exit code alone misleads when the kubelet has killed it.

use serde_json::Value;

use super::events;
use super::finding::{ContainerRun, Fault, Finding, Severity};
use crate::health::container::{Container, Role};
use crate::health::related_objects::RelatedObjects;
use crate::health::view::Terminated;
use crate::object::Object;

/// The exit codes of a process that is told to stop: it obeys, is killed, or dies of SIGTERM.
const STOPPED_CODES: [i64; 3] = [0, 137, 143];
/// The kubelet keeps only the end of a termination message, and at least this much.
const LONGEST_WHOLE_MESSAGE: usize = 2047;

/// What has become of the container since its exit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AfterExit {
    Ended,
    /// Its own `restartPolicy` leaves it stopped, and no later pod has done better.
    LeftStopped,
    Restarted,
    Looping,
}

/// How a run ended, kept for longer than the pod's status has it.
pub(super) struct Exit {
    reason: Option<String>,
    message: String,
    code: Option<i64>,
}

impl From<Terminated<'_>> for Exit {
    fn from(exit: Terminated<'_>) -> Self {
        Self {
            reason: exit.reason.map(str::to_owned),
            message: exit.message.to_owned(),
            code: exit.exit_code,
        }
    }
}

impl Exit {
    pub fn view(&self) -> Terminated<'_> {
        Terminated {
            reason: self.reason.as_deref(),
            message: &self.message,
            exit_code: self.code,
            ..Terminated::default()
        }
    }
}

enum Cause<'a> {
    /// The runtime's message.
    NotStarted(&'a str),
    /// With the kubelet's message, if it was seen.
    PostStart(Option<&'a str>),
    /// `liveness` or `startup`, and its last failure.
    Probe(&'static str, Option<&'a str>),
    Completed,
    Crashed,
}

/// `post_start_error` is the last message of a `PostStartHookError`.
pub(super) fn finding(
    container: Container<'_>,
    exit: Terminated<'_>,
    after_exit: AfterExit,
    post_start_error: Option<&str>,
    related: &RelatedObjects,
) -> Finding {
    let restarted = match after_exit {
        AfterExit::Ended | AfterExit::LeftStopped => "was stopped",
        AfterExit::Restarted => "was restarted",
        AfterExit::Looping => "keeps being restarted",
    };
    let cause = cause(container, exit, post_start_error, related);
    let (reason, message) = match cause {
        Cause::NotStarted(why) => {
            ("StartError", format!("cannot start {container}: {} (StartError)", runtime_error(why)))
        }
        Cause::PostStart(error) => {
            let error =
                error.map(|error| format!(" ({})", post_start_failure(error))).unwrap_or_default();
            let message =
                format!("{restarted} because the postStart hook of {container} fails{error}");
            ("PostStartHookError", message)
        }
        Cause::Probe(probe, failure) => {
            let failure =
                failure.map(|failure| format!(" ({})", failure.trim())).unwrap_or_default();
            (
                "Unhealthy",
                format!("{restarted} because {container} fails its {probe} probe{failure}"),
            )
        }
        Cause::Completed => {
            let exits =
                if after_exit == AfterExit::Looping { "keeps exiting" } else { "has exited" };
            ("Completed", format!("{exits} with code 0 in {container}, {}", advice(container)))
        }
        Cause::Crashed => crash(container, exit, after_exit),
    };
    let mut finding = Finding::definite(Fault::Crash, reason, message);
    if matches!(after_exit, AfterExit::Ended | AfterExit::Restarted) {
        finding.severity = Severity::Notable;
    }
    finding.diagnosis.exit_code = exit.exit_code;
    if !matches!(cause, Cause::NotStarted(_)) {
        finding.log = Some(if container.is_terminated() {
            ContainerRun::Current
        } else {
            ContainerRun::Previous
        });
        finding.termination_message = termination_message(exit);
    }
    finding
}

/// For a container that exits with code 0, though it must keep running.
fn advice(container: Container<'_>) -> &'static str {
    if container.has_exited_for_good() {
        "which is not restarted, so its pod cannot be ready: keep it running, or make it an init container"
    } else if container.role == Role::Main && container.is_in_pod_that_ends() {
        "which is restarted, so its pod cannot end: change its own restartPolicy or restartPolicyRules"
    } else {
        "which must stay running: run its process in the foreground, or make it a Job"
    }
}

fn cause<'a>(
    container: Container<'a>,
    exit: Terminated<'a>,
    post_start_error: Option<&'a str>,
    related: &'a RelatedObjects,
) -> Cause<'a> {
    match exit.reason.unwrap_or_default() {
        "StartError" | "ContainerCannotRun" => return Cause::NotStarted(exit.message),
        "OOMKilled" => return Cause::Crashed,
        _ => {}
    }
    let was_stopped = exit.exit_code.is_some_and(|code| STOPPED_CODES.contains(&code));
    let events: Vec<&Value> = events::of_container(container, related).collect();
    // Both timestamps come from the node's clock. An earlier kill counts too if the exit code fits,
    // since the event of a later kill may have been dropped as a duplicate.
    let is_of_this_run = |event: &&&Value| {
        let times = event.time("lastTimestamp").zip(exit.started_at);
        was_stopped || times.is_some_and(|(killed, started)| killed >= started)
    };
    let mut kills = events.iter().filter(|event| event.text("reason") == "Killing");
    let kill = kills.find(is_of_this_run).map_or("", |event| event.text("message"));
    for (probe, failed) in [("liveness", "Liveness probe"), ("startup", "Startup probe")] {
        if kill.contains(&format!("failed {probe} probe")) {
            let mut messages = events.iter().map(|event| event.text("message"));
            return Cause::Probe(probe, messages.find(|message| message.starts_with(failed)));
        }
    }
    if kill == "FailedPostStartHook"
        || container.waiting_reason() == "PostStartHookError"
        || post_start_error.is_some() && was_stopped
    {
        Cause::PostStart(post_start_error)
    } else if exit.exit_code == Some(0) && !may_be_killed_unseen(container, related) {
        Cause::Completed
    } else {
        Cause::Crashed
    }
}

/// Without events, a container that a probe has killed looks like one that exited by itself.
fn may_be_killed_unseen(container: Container<'_>, related: &RelatedObjects) -> bool {
    related.events.is_none()
        && (container.spec.has("livenessProbe") || container.spec.has("startupProbe"))
}

fn crash<'a>(
    container: Container<'_>,
    exit: Terminated<'a>,
    after_exit: AfterExit,
) -> (&'a str, String) {
    let reason = exit.reason.unwrap_or("Error");
    let how = match (reason, exit.exit_code) {
        (_, None) => String::new(),
        ("OOMKilled", Some(code)) => format!(" (OOMKilled: out of memory, exit code {code})"),
        (_, Some(0)) => " (exit code 0: it exits, or fails a liveness or startup probe)".to_owned(),
        (_, Some(code)) => format!(" (exit code {code})"),
    };
    match after_exit {
        AfterExit::Ended => (reason, format!("failed in {container}{how}")),
        AfterExit::LeftStopped => {
            (reason, format!("failed in {container}{how}, and its restartPolicy leaves it stopped"))
        }
        AfterExit::Restarted => {
            (reason, format!("was restarted after a crash in {container}{how}"))
        }
        AfterExit::Looping => {
            ("CrashLoopBackOff", format!("keeps crashing in {container}{how}: CrashLoopBackOff"))
        }
    }
}

/// The error without the prefixes that containerd and runc add.
fn runtime_error(message: &str) -> &str {
    let layers = ["OCI runtime create failed: ", "unable to start container process: "];
    let cause = layers.iter().fold(message, |message, layer| {
        message.split_once(layer).map_or(message, |(_, cause)| cause)
    });
    cause.trim_end_matches(": unknown")
}

/// Shortens the kubelet's message, which has the command and its output twice, and the pod's name
/// and uid.
fn post_start_failure(message: &str) -> &str {
    let error = message.split_once("failed - error: ").map_or(message, |(_, error)| error);
    error.rsplit_once(", message: \"").map_or(error, |(error, _)| error).trim()
}

fn termination_message(exit: Terminated<'_>) -> Option<String> {
    let mut message = exit.message;
    // A cut message could begin with half a secret, which masking would not recognise.
    if message.len() > LONGEST_WHOLE_MESSAGE {
        message = message.split_once('\n').map_or("", |(_, whole_lines)| whole_lines);
    }
    Some(message.trim().to_owned()).filter(|message| !message.is_empty())
}
