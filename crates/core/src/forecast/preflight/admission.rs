//! What the cluster's admission says to a pod: Pod Security, LimitRanges, policies and webhooks.
//!
//! The dry run is sent as landfall's user, and the real pod by a controller. So a refusal that may
//! depend on who asks is not certain.

use super::start::{Admission, Start};
use super::{Case, Finding, Hope};
use crate::api_error::ApiError;
use crate::forecast::outlook::Planned;
use crate::forecast::question::Answer;
use crate::forecast::rbac::RBAC;
use crate::object::{self, ADMISSION, GroupKind, Object, json};

const POLICY: GroupKind = (ADMISSION, "ValidatingAdmissionPolicy");
const WITHOUT_PREREQUISITES: &str = "the dry run had to do without what does not exist yet";

/// Whether a webhook, an admission policy or one of OpenShift's constraints has refused.
fn is_of_policy(refusal: &ApiError) -> bool {
    refusal.is_denial() || is_of_openshift(refusal)
}

fn is_of_openshift(refusal: &ApiError) -> bool {
    refusal.message.contains("security context constraint")
}

pub(super) fn refuses(case: &Case<'_>, start: &Start<'_>) -> Vec<Finding> {
    let Some(Admission { answer: Answer::Refused(refusal), is_altered }) = start.admission else {
        return Vec::new();
    };
    // Old pods may make room, which the check of quota knows.
    let is_about_pod = refusal.is_denial()
        || matches!(refusal.code, 403 | 422) && !refusal.message.contains("exceeded quota: ");
    if !is_about_pod {
        return Vec::new();
    }
    let explained = refusal.explain();
    let cause = explained.split_once(" is forbidden: ").map_or(&*explained, |(_, cause)| cause);
    // Of the server's own rules, only Pod Security's exemptions look at an account or a class.
    let may_be_for_that =
        is_of_policy(refusal) || start.workload.pod_spec().has("runtimeClassName");
    let doubt = changed_rules(case, start, refusal)
        .or_else(|| case.providers.sibling())
        .or_else(|| (is_altered && may_be_for_that).then(|| WITHOUT_PREREQUISITES.to_owned()))
        .or_else(|| is_of_policy(refusal).then(|| doubt_of_policy(case, start, refusal))?);
    // Only where landfall may not look for it does a refusal name something that is missing.
    let is_lack = ["not found", "no PriorityClass"].iter().any(|words| cause.contains(words));
    let hope = match doubt {
        Some(why) => Hope::Because(why),
        None if is_lack && !is_of_policy(refusal) => case.providers.of_anything(start),
        None => Hope::None,
    };
    vec![start.finding("FailedCreate", format!("admission refuses them: {cause}"), hope)]
}

/// Why admission may answer otherwise once the plan is carried out.
fn changed_rules(case: &Case<'_>, start: &Start<'_>, refusal: &ApiError) -> Option<String> {
    let namespace = start.namespace();
    let is_rule = |it: &&Planned<'_>| match it.kind() {
        _ if !it.change.writes() => false,
        object::NAMESPACE => it.name() == namespace,
        object::LIMIT_RANGE | object::RESOURCE_QUOTA => it.namespace() == namespace,
        object::SERVICE_ACCOUNT => {
            is_of_policy(refusal) && it.name() == start.workload.service_account()
        }
        // OpenShift lets a role decide which pods an account may run.
        (RBAC, _) => is_of_openshift(refusal),
        (group, _) => group == ADMISSION || it.may_bring_objects() && is_of_policy(refusal),
    };
    let written = case.outlook.plan.iter().find(is_rule);
    written
        .map(|it| format!("the plan changes {}", it.title()))
        .or_else(|| case.providers.writer_of("namespaces", namespace))
}

fn doubt_of_policy(
    Case { outlook, .. }: &Case<'_>,
    start: &Start<'_>,
    refusal: &ApiError,
) -> Option<String> {
    /// What differs between a dry run and a controller's request, or may change with the plan.
    const UNLIKE: [&str; 7] = [
        "request.",
        "authorizer",
        "params",
        "ownerReferences",
        "metadata.name",
        "-hash",
        "job-name",
    ];
    let name = refusal
        .message
        .split_once("ValidatingAdmissionPolicy '")
        .and_then(|(_, rest)| rest.split('\'').next());
    let policy = name.and_then(|name| outlook.object(POLICY, "", name)).filter(|it| !it.is_null());
    let is_certain = match policy.map(|policy| json::text(policy.at("spec"))) {
        Some(rules) => !UNLIKE.iter().any(|word| rules.contains(word)),
        // If it accepts the present template from the same user, it is the change that it refuses.
        None => {
            let control = start.before().and_then(|before| start.ask_admission(outlook, before));
            matches!(control, Some(Admission { answer: Answer::Found(_), .. }))
        }
    };
    (!is_certain).then(|| "it may answer a controller otherwise".to_owned())
}
