//! What is wrong with one container. Messages here continue a sentence about its pod.

use std::collections::HashMap;

use serde_json::Value;

use super::exits::{self, AfterExit, Exit};
use super::fail_fast::Observation;
use super::finding::Severity::{Fatal, Notable, Ordinary};
use super::finding::{ContainerRun, Fault, Finding};
use super::pulls::Image;
use super::{events, pulls};
use crate::health::completion::has_ended;
use crate::health::container::Container;
use crate::health::related_objects::RelatedObjects;
use crate::health::view::{PodPhase, pod_phase};
use crate::object::Object;

/// The errors that the kubelet reports once, and leaves out of the status while it backs off.
#[derive(Default)]
pub(super) struct Causes {
    /// By image.
    pulls: HashMap<String, String>,
    /// By container.
    post_start_errors: HashMap<String, String>,
    /// By the pod's uid and the container. The status loses an exit once the kubelet has removed that run.
    exits: HashMap<(String, String), Exit>,
}

pub(super) fn examine(
    container: Container<'_>,
    causes: &mut Causes,
    observation: &mut Observation<'_>,
) -> Option<Finding> {
    let has_crashed = observation.has_crashed(container);
    let has_just_crashed = observation.has_just_crashed(container);
    let reason = container.waiting_reason();
    let message = container.waiting_message();
    if reason == "PostStartHookError" {
        causes.post_start_errors.insert(container.name().to_owned(), message.to_owned());
    }
    let post_start_error = causes.post_start_errors.get(container.name()).map(String::as_str);
    let key = (container.pod.uid().to_owned(), container.name().to_owned());
    if let Some(exit) = container.last_exit() {
        causes.exits.insert(key.clone(), exit.into());
    }
    let exit = container.last_exit().or_else(|| causes.exits.get(&key).map(Exit::view));
    let exit = exit.unwrap_or_default();
    let exited = |after_exit| {
        exits::finding(container, exit, after_exit, post_start_error, observation.related)
    };
    let cannot_start = || format!("cannot start {container}: {message} ({reason})");
    // The reasons about images: <https://github.com/kubernetes/kubernetes/blob/master/pkg/kubelet/images/types.go>.
    Some(match reason {
        "InvalidImageName" => {
            let image = Image::awaited_by(container, observation.related);
            let (name, purpose) = (image.reference, image.purpose());
            let message = format!("has an invalid image name{purpose}, {name:?} ({reason})");
            Finding::new(Fatal, reason, message)
        }
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "ImageInspectError" => {
            let image = Image::awaited_by(container, observation.related);
            let known = causes.pulls.entry(image.reference.to_owned()).or_default();
            pulls::finding(container, image, known, observation.related)
        }
        // The kubelet's own cache can lag behind a ConfigMap that exists.
        "CreateContainerConfigError" if !message.contains("failed to sync") => {
            Finding::definite(Fault::Configuration, reason, cannot_start())
        }
        "CreateContainerError" if lacks_command(message) => {
            Finding::definite(Fault::Configuration, reason, cannot_start())
        }
        "CrashLoopBackOff" => exited(AfterExit::Looping),
        "RunContainerError" | "PostStartHookError" if container.last_exit().is_some() => {
            exited(AfterExit::Looping)
        }
        "ContainerCreating" | "PodInitializing" if has_crashed => exited(AfterExit::Restarted),
        "ContainerCreating" | "PodInitializing" => return None,
        "" if container.has_completed() => return None,
        "" if is_left_stopped(container, observation.related) => exited(AfterExit::LeftStopped),
        "" if container.is_terminated() => {
            let loops = container.restarts() > 0 && pod_phase(container.pod) != PodPhase::Failed;
            exited(if loops { AfterExit::Looping } else { AfterExit::Ended })
        }
        "" if !container.is_running() => return None,
        "" if has_crashed && has_just_crashed && container.restarts() > 1 => {
            exited(AfterExit::Looping)
        }
        "" if has_crashed => exited(AfterExit::Restarted),
        "" if container.status.ready => return None,
        "" => not_ready(container, observation),
        _ => Finding::new(Notable, reason, cannot_start()),
    })
}

/// Such a container never backs off. If its pod fails for it, the workload makes another, and the
/// failed pod stays. So that pod counts only until a later one gets further.
fn is_left_stopped(container: Container<'_>, related: &RelatedObjects) -> bool {
    let pod = container.pod;
    let is_disrupted = pod.has("status.reason") || pod.true_condition("DisruptionTarget").is_some();
    let created = |pod: &Value| pod.time("metadata.creationTimestamp");
    let is_replaced = || {
        let later =
            related.live_pods().filter(|other| created(other) >= created(pod) && !has_ended(other));
        later.flat_map(Container::all).any(|other| {
            other.name() == container.name() && (other.has_completed() || other.status.ready)
        })
    };
    container.has_exited_for_good() && !is_disrupted && !(has_ended(pod) && is_replaced())
}

/// CRI-O notices a missing command when it creates the container, and containerd when it starts it.
fn lacks_command(message: &str) -> bool {
    ["executable file", "exec: ", "no command specified"]
        .iter()
        .any(|words| message.contains(words))
}

fn not_ready(container: Container<'_>, observation: &Observation<'_>) -> Finding {
    let state = format!("is running, but {container} is not ready");
    let mut events = events::of_container(container, observation.related);
    let mut finding = match events.find(|event| event.text("reason") == "Unhealthy") {
        Some(probe) => Finding::new(
            Notable,
            "Unhealthy",
            format!("{state} ({})", probe.text("message").trim()),
        ),
        None => Finding::new(Ordinary, "NotReady", state),
    };
    finding.log = Some(ContainerRun::Current);
    finding
}
