//! Why an image cannot be pulled, in containerd's and CRI-O's wordings, and whether that can heal.

use serde_json::Value;

use super::events;
use super::finding::{Fault, Finding, Severity};
use crate::health::container::Container;
use crate::health::related_objects::RelatedObjects;
use crate::object::Object;
use crate::text::some_of;

const NOT_THERE: [&str; 9] = [
    "not found",
    "notfound",
    "manifest unknown",
    "name unknown",
    "does not exist",
    "no match for platform",
    "no image found in",
    "no matching manifest",
    "short name mode is enforcing",
];
const NOT_ALLOWED: [&str; 7] = [
    "denied",
    "unauthorized",
    "authorization failed",
    "authentication required",
    "invalid username/password",
    "403 forbidden",
    "403 (forbidden)",
];

/// A container's own image, or that of an image volume.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    pub reference: &'a str,
    volume: Option<&'a str>,
}

impl<'a> Image<'a> {
    /// The kubelet reports a volume's failed pull in the status of each container that mounts it.
    pub fn awaited_by(container: Container<'a>, related: &RelatedObjects) -> Self {
        let own = Self { reference: container.spec.text("image"), volume: None };
        let mounts = container.spec.items("volumeMounts");
        let mounted = || {
            Self::of_volumes(container.pod)
                .filter(|image| mounts.iter().any(|mount| image.volume == mount["name"].as_str()))
        };
        let has_failed = |image: &Self| {
            let latest = image
                .events(container, related)
                .into_iter()
                .find(|event| matches!(event.text("reason"), "Failed" | "BackOff" | "Pulled"));
            latest.is_some_and(|event| event.text("reason") != "Pulled")
        };
        // One reference may be the end of another.
        let named = mounted().chain([own]).filter(|image| image.is_in(container.waiting_message()));
        let named = named.max_by_key(|image| image.reference.len());
        named.or_else(|| mounted().find(has_failed)).unwrap_or(own)
    }

    fn of_volumes(pod: &'a Value) -> impl Iterator<Item = Self> {
        pod.items("spec.volumes").iter().filter_map(|volume| {
            let reference = volume.at("image.reference").as_str()?;
            Some(Self { reference, volume: Some(volume.text("name")) })
        })
    }

    /// ` for volume models`, if it is a volume's.
    pub fn purpose(self) -> String {
        self.volume.map(|name| format!(" for volume {name}")).unwrap_or_default()
    }

    /// A runtime may add a registry before the reference, and a tag after it.
    fn is_in(self, message: &str) -> bool {
        let continues_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let is_whole = |(at, found): (usize, &str)| {
            let before = message.get(..at).unwrap_or_default();
            let after = message.get(at + found.len()..).unwrap_or_default();
            !before.ends_with(continues_name)
                && !after.starts_with(|c| continues_name(c) || c == '/')
        };
        !self.reference.is_empty() && message.match_indices(self.reference).any(is_whole)
    }

    /// The container's events, without those about other images. A volume's name no container.
    fn events<'r>(self, container: Container<'_>, related: &'r RelatedObjects) -> Vec<&'r Value> {
        let is_about_it = |event: &&Value| {
            let is_of_pod = event.text("involvedObject.fieldPath").is_empty();
            let is_named = |image: Image<'_>| is_of_pod && image.is_in(event.text("message"));
            match self.volume {
                Some(_) => is_named(self),
                None => !Image::of_volumes(container.pod).any(is_named),
            }
        };
        events::of_container(container, related).filter(is_about_it).collect()
    }
}

/// `known` is the last cause that was given for the image. `ImagePullBackOff` often gives none.
pub(super) fn finding(
    container: Container<'_>,
    image: Image<'_>,
    known: &mut String,
    related: &RelatedObjects,
) -> Finding {
    let reason = container.waiting_reason();
    let events = image.events(container, related);
    let failure =
        events.iter().find(|event| event.text("message").starts_with("Failed to pull image"));
    let reported = failure.map(|event| event.text("message"));
    if let Some(cause) = stated_cause(container.waiting_message()).or(reported) {
        *known = events::without_credentials(without_preambles(cause));
    }
    let words = words_besides(image.reference, known);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));

    let cause = if known.is_empty() { String::new() } else { format!(": {known}") };
    let mut message =
        format!("cannot pull {}{} ({reason}{cause})", image.reference, image.purpose());
    if says(&NOT_ALLOWED) {
        message += &format!("; {}", credentials(container.pod, related));
    }
    if reason != "ErrImageNeverPull" && !says(&NOT_THERE) && !says(&NOT_ALLOWED) {
        return Finding::new(Severity::Notable, reason, message);
    }
    let mut finding = Finding::definite(Fault::Pull, reason, message);
    // The status keeps the last failure for as long as the next pull takes.
    let is_pulling = events.first().is_some_and(|latest| latest.text("reason") == "Pulling");
    if failure.is_some() && is_pulling {
        finding.severity = Severity::Notable;
    }
    finding
}

fn stated_cause(message: &str) -> Option<&str> {
    match message.strip_prefix("Back-off pulling image") {
        Some(rest) => rest.split_once("\": ").map(|(_, cause)| cause),
        None => Some(message).filter(|message| !message.is_empty()),
    }
}

/// Strips the prefixes that each layer between the kubelet and the registry adds, most of which
/// repeat the image's name.
fn without_preambles(mut cause: &str) -> &str {
    const PREAMBLES: [&str; 8] = [
        "ErrImagePull",
        "Failed to pull image \"",
        "Failed to inspect image \"",
        "failed to pull and unpack image \"",
        "failed to resolve reference \"",
        "failed to resolve image",
        "initializing source ",
        "rpc error",
    ];
    loop {
        cause = match cause.split_once(": ") {
            Some((first, rest)) if PREAMBLES.iter().any(|words| first.starts_with(words)) => rest,
            _ if cause.starts_with("code = ") && cause.contains(" desc = ") => {
                cause.split_once(" desc = ").map_or("", |(_, rest)| rest)
            }
            _ => return cause,
        };
    }
}

/// The cause without the image's name, which may itself contain a word such as `denied`.
fn words_besides(image: &str, cause: &str) -> String {
    let name = image.rsplit('/').next().unwrap_or_default();
    let repository = name.split([':', '@']).next().unwrap_or_default();
    let is_name =
        |word: &&str| word.contains(image) || word.contains('/') && word.contains(repository);
    cause.split(' ').filter(|word| !is_name(word)).collect::<Vec<_>>().join(" ").to_lowercase()
}

/// Advice on credentials. A registry gives the same answer for no password, a wrong password and a
/// missing Secret.
fn credentials(pod: &Value, related: &RelatedObjects) -> String {
    let names = pod.items("spec.imagePullSecrets").iter().map(|secret| secret.text("name"));
    let names = some_of(names, 3);
    if names.is_empty() {
        return "the pod has no imagePullSecrets".to_owned();
    }
    match missing_secrets(pod, related) {
        Some(missing) => format!("its imagePullSecret {missing} does not exist"),
        None => format!("check the credentials in its imagePullSecret {names}"),
    }
}

/// The imagePullSecrets that do not exist. The kubelet reports them before each pull, so an event
/// from long before the last pull is out of date.
fn missing_secrets<'a>(pod: &Value, related: &'a RelatedObjects) -> Option<&'a str> {
    const SANDBOX_SECONDS: i64 = 15;
    let event = events::latest(pod, related, &["FailedToRetrieveImagePullSecret"])?;
    let pulled =
        events::latest(pod, related, &["Pulling"]).and_then(|pull| pull.time("lastTimestamp"));
    let times = pulled.zip(event.time("lastTimestamp"));
    if times.is_some_and(|(pulled, said)| pulled.duration_since(said).as_secs() > SANDBOX_SECONDS) {
        return None;
    }
    let (_, names) = event.text("message").split_once('(')?;
    names.split_once(')').map(|(names, _)| names)
}
