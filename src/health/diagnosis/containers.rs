//! What is wrong with one container. Messages here continue a sentence about its pod.

use std::collections::HashMap;

use super::Severity::{Fatal, Notable, Ordinary};
use super::exits::{self, StartStage};
use super::fail_fast::Look;
use super::{ContainerRun, Fault, Finding, events, pulls};
use crate::health::container::Container;
use crate::object::Object;

/// What the kubelet says once, and leaves out of the back-off that follows.
#[derive(Default)]
pub(super) struct Causes {
    /// By image.
    pulls: HashMap<String, String>,
    /// By container.
    post_start_hooks: HashMap<String, String>,
}

pub(super) fn examine(
    container: Container<'_>,
    causes: &mut Causes,
    look: &mut Look<'_>,
) -> Option<Finding> {
    let has_crashed = look.has_crashed(container);
    let has_just_crashed = look.has_just_crashed(container);
    let (reason, message) = (container.waiting_reason(), container.waiting_message());
    let image = container.spec.text("image");
    if reason == "PostStartHookError" {
        causes.post_start_hooks.insert(container.name().to_owned(), message.to_owned());
    }
    let hook_error = causes.post_start_hooks.get(container.name()).map(String::as_str);
    let exited = |stage| exits::finding(container, stage, hook_error, look.related);
    let cannot_start = || format!("cannot start {container}: {message} ({reason})");
    Some(match reason {
        "InvalidImageName" => {
            Finding::new(Fatal, reason, format!("has an invalid image name, {image:?} ({reason})"))
        }
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "ImageInspectError" => {
            pulls::finding(
                container,
                causes.pulls.entry(image.to_owned()).or_default(),
                look.related,
            )
        }
        // The kubelet's own cache can lag behind a ConfigMap that exists.
        "CreateContainerConfigError" if !message.contains("failed to sync") => {
            Finding::definite(Fault::Configuration, reason, cannot_start())
        }
        "CreateContainerError" if lacks_command(message) => {
            Finding::definite(Fault::Configuration, reason, cannot_start())
        }
        "CrashLoopBackOff" => exited(StartStage::Looping),
        "RunContainerError" | "PostStartHookError" if container.last_exit().is_some() => {
            exited(StartStage::Looping)
        }
        "ContainerCreating" | "PodInitializing" if has_crashed => exited(StartStage::Restarted),
        "ContainerCreating" | "PodInitializing" => return None,
        "" if container.has_completed() => return None,
        "" if container.status.has("state.terminated") => {
            let loops = container.restarts() > 0 && container.pod.text("status.phase") != "Failed";
            exited(if loops { StartStage::Looping } else { StartStage::Ended })
        }
        "" if !container.is_running() => return None,
        "" if has_crashed && has_just_crashed && container.restarts() > 1 => {
            exited(StartStage::Looping)
        }
        "" if has_crashed => exited(StartStage::Restarted),
        "" if container.status.flag("ready") => return None,
        "" => not_ready(container, look),
        _ => Finding::new(Notable, reason, cannot_start()),
    })
}

/// CRI-O finds that out when it creates the container, and containerd when it starts it.
fn lacks_command(message: &str) -> bool {
    ["executable file", "exec: ", "no command specified"]
        .iter()
        .any(|words| message.contains(words))
}

fn not_ready(container: Container<'_>, look: &Look<'_>) -> Finding {
    let state = format!("is running, but {container} is not ready");
    let mut events = events::of_container(container, look.related);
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
