//! Which images a revision's pods have really run, so that a tag which has moved since is noticed.
//!
//! Only digests are compared, since a mirror or a webhook can change the rest of an image's name.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::{self, Object};
use crate::options::Image;

/// What a container runtime has reported as a container's `imageID`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest {
    id: String,
    /// Whether it is the runtime's own id, for an image that came from no registry.
    is_local: bool,
    reach: Reach,
}

/// Where the same image has the same digest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reach {
    /// containerd and Docker report what the tag pointed to, even if that has many architectures.
    Everywhere,
    /// CRI-O may report the part for its node's architecture.
    Architecture(String),
    Unknown,
}

/// By the image as its manifest names it. One that is named by digest is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digests(BTreeMap<String, BTreeSet<Digest>>);

/// The digests that a job may run, since the jobs that it follows have verified them.
#[derive(Default)]
pub struct Verified {
    digests: Digests,
    /// By image: the revision that ran it.
    by: BTreeMap<String, String>,
    /// By image: the other digests that its registry gives for the very image that was verified.
    aliases: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug, PartialEq)]
pub enum Mismatch {
    Moved(String),
    /// The digests differ, as they also would for one image on two architectures.
    Incomparable(String),
}

/// Whether the digests of a pod's images can depend on its node's architecture.
pub fn needs_architecture(pod: &Value) -> bool {
    statuses(pod).filter_map(|status| Digest::of(status, None)).any(|it| it.reach == Reach::Unknown)
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.items("status.initContainerStatuses").iter().chain(pod.items("status.containerStatuses"))
}

impl Digest {
    fn of(status: &Value, architecture: Option<&str>) -> Option<Self> {
        let image_id = status.text("imageID");
        let id = image_id.rsplit(['@', '/']).next().filter(|id| !id.is_empty())?;
        let is_local = !image_id.contains('@');
        let reach = if is_local || status.text("containerID").starts_with("cri-o:") {
            architecture.map_or(Reach::Unknown, |name| Reach::Architecture(name.to_owned()))
        } else {
            Reach::Everywhere
        };
        Some(Self { id: id.to_owned(), is_local, reach })
    }

    /// Whether the two would be equal if they were of the same image.
    fn is_comparable(&self, other: &Self) -> bool {
        self.reach != Reach::Unknown
            && (self.is_local, &self.reach) == (other.is_local, &other.reach)
    }
}

/// Whether a custom resource's manifest names an image, or at least its tag. Any other is its
/// operator's choice, and no part of the release.
pub fn is_chosen_in(manifest: &Value, image: &str) -> bool {
    let tag = Image::of(image).version.strip_prefix(':');
    texts_in(manifest.at("spec")).into_iter().any(|text| text == image || Some(text) == tag)
}

fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        other => Vec::from_iter(other.as_str()),
    }
}

impl Digests {
    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.0.retain(|image, _| keeps(image));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds what a pod that was made from `template` runs. Containers that a webhook has added are
    /// no part of a release.
    pub fn add(&mut self, template: &Value, pod: &Value, architecture: Option<&str>) {
        for container in object::containers(template) {
            let image = container.text("image");
            let status = statuses(pod).find(|status| status["name"] == container["name"]);
            if let Some(digest) = status.and_then(|status| Digest::of(status, architecture))
                && !image.is_empty()
                && !Image::of(image).version.contains('@')
            {
                self.0.entry(image.to_owned()).or_default().insert(digest);
            }
        }
    }
}

impl Verified {
    /// `revision` is such as `revision 7 of staging/shop/web`.
    pub fn add(&mut self, revision: &str, Digests(digests): Digests) {
        for (image, digests) in digests {
            self.by.entry(image.clone()).or_insert_with(|| revision.to_owned());
            self.digests.0.entry(image).or_default().extend(digests);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    pub fn has(&self, image: &str) -> bool {
        self.digests.0.contains_key(image)
    }

    /// Those of its images that a manifest names anywhere, as a custom resource may.
    pub fn images_in<'a>(&self, manifest: &'a Value) -> Vec<&'a str> {
        texts_in(manifest).into_iter().filter(|text| self.has(text)).collect()
    }

    /// Takes in what a tag points to in its registry now: a digest, and then those of its
    /// architectures. Says how the tag has moved, if it has.
    pub fn resolve(&mut self, image: &str, current: Vec<String>) -> Option<String> {
        let verified = self.digests.0.get(image)?;
        if verified.iter().any(|digest| current.contains(&digest.id)) {
            self.aliases.insert(image.to_owned(), current.into_iter().collect());
            return None;
        }
        let was = verified.iter().find(|digest| !digest.is_local)?;
        Some(format!(
            "{image} is now {}, but {} ran {}; nothing was written; verify the new image there \
             first, or name the old one by its digest",
            current.first()?,
            self.by.get(image)?,
            was.id,
        ))
    }

    /// The worst way in which pods that run these differ from what was verified.
    pub fn mismatch(&self, Digests(running): &Digests) -> Option<Mismatch> {
        let each = running.iter().flat_map(|(image, all)| all.iter().map(move |it| (image, it)));
        let found = each.filter_map(|(image, digest)| self.mismatch_of(image, digest));
        found.min_by_key(|mismatch| matches!(mismatch, Mismatch::Incomparable(_)))
    }

    fn mismatch_of(&self, image: &str, running: &Digest) -> Option<Mismatch> {
        let (verified, aliases) = (self.digests.0.get(image)?, self.aliases.get(image));
        if verified.iter().any(|digest| digest.id == running.id)
            || aliases.is_some_and(|aliases| aliases.contains(&running.id))
        {
            return None;
        }
        let comparable = verified.iter().find(|digest| digest.is_comparable(running));
        let (now, by, was) =
            (&running.id, self.by.get(image)?, &comparable.or(verified.first())?.id);
        let difference = format!("its pods run {image} as {now}, but {by} ran {was}");
        Some(if comparable.is_some() || aliases.is_some() && !running.is_local {
            Mismatch::Moved(format!(
                "{difference}; the tag has moved, or a node or mirror has another copy; name the image by its digest"
            ))
        } else {
            Mismatch::Incomparable(format!(
                "{difference}, on another architecture or runtime; to tell whether that is the same image, \
                 name it by its digest or make its registry a source"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From `RUNTIME ARCHITECTURE IMAGE_ID`, with `?` for a node that cannot be read.
    fn ran(image: &str, how: &str) -> Digests {
        let [runtime, architecture, id] = how.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let status =
            |name| json!({"name": name, "imageID": id, "containerID": format!("{runtime}://1")});
        let pod = json!({"status": {"containerStatuses": [status("web"), status("injected")]}});
        let mut digests = Digests::default();
        let template = json!({"containers": [{"name": "web", "image": image}]});
        digests.add(&template, &pod, Some(architecture).filter(|name| *name != "?"));
        digests
    }

    #[test]
    fn another_digest_is_a_moved_tag_unless_it_may_be_another_architectures() {
        // What was verified | what the registry says | what runs now | the outcome
        let table = "
            containerd amd64 hub/web@index | -               | containerd arm64 mirror/web@index | same
            docker amd64 docker-pullable://web@index | -     | containerd ? web@index  | same
            containerd amd64 web@index     | -               | containerd ? web@other  | moved
            containerd amd64 web@index     | -               | containerd amd64        | same
            cri-o amd64 web@amd            | -               | cri-o amd64 web@other   | moved
            cri-o amd64 web@amd            | -               | cri-o arm64 web@arm     | incomparable
            cri-o ? web@amd                | -               | cri-o ? web@arm         | incomparable
            containerd amd64 web@index     | -               | cri-o amd64 web@amd     | incomparable
            containerd amd64 local         | -               | containerd amd64 other  | moved
            containerd amd64 local         | -               | containerd amd64 web@index | incomparable
            cri-o amd64 web@amd            | index amd arm   | cri-o arm64 web@arm     | same
            containerd amd64 web@index     | index amd arm   | containerd amd64 flat@amd | same
            cri-o amd64 web@amd            | index amd arm   | cri-o arm64 web@other   | moved
            containerd amd64 web@index     | other amd arm   | containerd amd64        | refused
            containerd amd64 local         | index amd arm   | containerd amd64 local  | same";
        for row in table.trim().lines() {
            let [was, registry, now, expected] =
                row.split('|').map(str::trim).collect::<Vec<_>>()[..]
            else {
                panic!("{row}")
            };
            let mut verified = Verified::default();
            verified.add("revision 7", ran("web:1", was));
            let current = Vec::from_iter(registry.split(' ').map(str::to_owned));
            let refusal = (registry != "-").then(|| verified.resolve("web:1", current)).flatten();
            // A container that has not started has no id.
            let now = if now.split(' ').count() == 2 { format!("{now} ") } else { now.to_owned() };
            let outcome = match (refusal, verified.mismatch(&ran("web:1", &now))) {
                (Some(_), _) => "refused",
                (None, None) => "same",
                (None, Some(Mismatch::Moved(_))) => "moved",
                (None, Some(Mismatch::Incomparable(_))) => "incomparable",
            };
            assert_eq!(outcome, expected, "{row}");
        }
    }

    #[test]
    fn only_the_same_tag_is_compared() {
        let mut verified = Verified::default();
        verified.add("revision 7", ran("web:1", "containerd amd64 web@index"));
        assert_eq!(verified.mismatch(&ran("web:2", "containerd amd64 web@other")), None);
        assert!(ran("web:1@sha256:a", "containerd amd64 web@sha256:a").is_empty());
        let manifest = json!({"spec": {"pools": [{"imageName": "web:1"}, {"image": "web:2"}]}});
        assert_eq!(verified.images_in(&manifest), ["web:1"]);

        let manifest = json!({"spec": {"image": "web:1", "version": "16"}});
        let chosen = ["web:1", "db:16", "reloader:1"].map(|image| is_chosen_in(&manifest, image));
        assert_eq!(chosen, [true, true, false]);
    }
}
