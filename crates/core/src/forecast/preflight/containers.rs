//! What would keep the kubelet from starting a container.

use std::collections::BTreeSet;

use serde_json::Value;

use super::start::Start;
use super::{Case, Finding, Hope};
use crate::forecast::question::{Answer, Question};
use crate::object::{self, Object};
use crate::options::Image;

fn images_of(pod_spec: &Value) -> BTreeSet<&str> {
    object::containers(pod_spec).map(|container| container.text("image")).collect()
}

/// An image that the live template has too may be on the nodes, whatever its registry says.
pub(super) fn images(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    let old = start.before().map(|before| images_of(before.pod_spec())).unwrap_or_default();
    // A webhook may point it at a mirror.
    let unaltered = &images_of(start.workload.pod_spec()) & &images_of(start.final_spec());
    let of_image = |image: &str| {
        if Image::of(image).is_refused_by_kubelet() {
            let message = format!("\"{image}\" is not the name of an image");
            return Some(start.finding("InvalidImageName", message, Hope::None));
        }
        missing_image(case, start, image)
    };
    (&unaltered - &old).into_iter().filter(|image| !image.is_empty()).filter_map(of_image).collect()
}

fn missing_image(case: &Case<'_>, start: &Start<'_>, image: &str) -> Option<Finding> {
    let users = object::containers(start.final_spec()).filter(|it| it.text("image") == image);
    let policies = BTreeSet::from_iter(users.map(|it| it.text("imagePullPolicy")));
    if policies.iter().all(|policy| *policy == "Never") {
        return None;
    }
    let Answer::OtherTags(tags) = case.outlook.ask(Question::Image(image.to_owned()))? else {
        return None;
    };
    let has_it = |node: &Value| {
        let mut names = node.items("status.images").iter().flat_map(|it| it.items("names"));
        names.any(|name| name.as_str().is_some_and(|name| name.ends_with(image)))
    };
    let hope = match (!policies.contains("Always")).then(|| case.outlook.all_live(object::NODE, ""))
    {
        Some(Some(nodes)) if nodes.iter().any(has_it) => {
            Hope::Because("a node has it already".to_owned())
        }
        Some(None) => Hope::Because("a node may have it already".to_owned()),
        _ => case.providers.of_anything(start),
    };
    let tag = Image::of(image).version.strip_prefix(':').filter(|tag| !tag.contains('@'));
    let hint = tag.map(|tag| case.outlook.hint(tag, tags.iter().map(String::as_str)));
    let message = format!("its registry has no image {image}{}", hint.unwrap_or_default());
    Some(start.finding("ErrImagePull", message, hope))
}

pub(super) fn run_as_root(_: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    let spec = start.final_spec();
    let is_refused = |container: &&Value| {
        let setting =
            |path: &str| if container.has(path) { container.at(path) } else { spec.at(path) };
        setting("securityContext.runAsNonRoot") == true && setting("securityContext.runAsUser") == 0
    };
    let finding = |container: &Value| {
        let message =
            format!("container {} has runAsNonRoot, but runAsUser is 0", container.text("name"));
        start.finding("CreateContainerConfigError", message, Hope::None)
    };
    object::containers(spec).filter(is_refused).map(finding).collect()
}
