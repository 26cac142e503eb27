//! The claims that a pod mounts, or that are made for it.

use serde_json::Value;

use super::references::missing;
use super::start::Start;
use super::{Case, Finding, Hope};
use crate::object::{self, GroupKind, Object};

const REASON: &str = "FailedScheduling";
const STORAGE_CLASS: GroupKind = ("storage.k8s.io", "StorageClass");

pub(super) fn cannot_be_bound(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    let templates = start.planned.after.items("spec.volumeClaimTemplates");
    let volumes = start.workload.pod_spec().items("volumes").iter();
    // A StatefulSet's claim takes the place of a volume of its name.
    let volumes =
        volumes.filter(|it| templates.iter().all(|claim| claim.name() != it.text("name")));
    let mut findings = Vec::from_iter(volumes.filter_map(|volume| {
        match volume.at("persistentVolumeClaim.claimName").as_str() {
            Some(name) => of_named_claim(case, start, name),
            None => of_class(case, start, volume.at("ephemeral.volumeClaimTemplate")),
        }
    }));
    if start.is_new() || start.gets_more_pods() {
        findings.extend(templates.iter().filter_map(|it| of_claim_template(case, start, it)));
    }
    findings.dedup();
    findings
}

fn of_named_claim(case: &Case<'_>, start: &Start<'_>, name: &str) -> Option<Finding> {
    let (outlook, namespace) = (case.outlook, start.namespace());
    let claim = start.sees(outlook, object::PVC, namespace, name)?;
    if claim.is_null() {
        let makes_it = |set: &Value| {
            let prefix = |template: &Value| format!("{}-{}-", template.name(), set.name());
            set.items("spec.volumeClaimTemplates").iter().any(|it| name.starts_with(&prefix(it)))
        };
        let is_coming = outlook.templates_in(namespace).iter().any(|it| makes_it(it.object));
        return (!is_coming).then(|| missing(case, start, REASON, (object::PVC, namespace, name)));
    }
    if claim.is_terminating() {
        let message = format!("PersistentVolumeClaim {name} is being deleted");
        return Some(start.finding(REASON, message, case.providers.of_anything(start)));
    }
    of_class(case, start, claim)
}

/// The last pod's claim may be left from earlier, and then needs no class.
fn of_claim_template(case: &Case<'_>, start: &Start<'_>, template: &Value) -> Option<Finding> {
    let finding = of_class(case, start, template)?;
    let set = start.planned.after;
    let last = set.int("spec.ordinals.start").saturating_add(start.workload.replicas()?) - 1;
    let name = format!("{}-{}-{last}", template.name(), set.name());
    let claim = start.sees(case.outlook, object::PVC, start.namespace(), &name)?;
    if claim.is_null() { Some(finding) } else { of_class(case, start, claim) }
}

fn of_class(case: &Case<'_>, start: &Start<'_>, claim: &Value) -> Option<Finding> {
    let class = claim.text("spec.storageClassName");
    if class.is_empty() || !claim.text("spec.volumeName").is_empty() {
        return None;
    }
    start.sees(case.outlook, STORAGE_CLASS, "", class).filter(|found| found.is_null())?;
    // A volume that someone has made by hand needs only the name of a class.
    let volumes = case.outlook.objects(object::PV, "")?;
    if volumes.iter().any(|volume| volume.text("spec.storageClassName") == class) {
        return None;
    }
    let finding = missing(case, start, "ProvisioningFailed", (STORAGE_CLASS, "", class));
    let by_hand = case.providers.writer_of("persistentvolumes", "");
    Some(Finding { hope: by_hand.map_or(finding.hope.clone(), Hope::Because), ..finding })
}
