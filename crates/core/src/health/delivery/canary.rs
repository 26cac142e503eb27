//! A Flagger Canary. A deploy does not change the Canary itself but its target, and Flagger then
//! starts a run.
//!
//! Its status names no generation, and its hashes cannot be computed from outside. So a run counts as
//! this job's if the hashes have changed since the plan. Flagger writes them in
//! <https://github.com/fluxcd/flagger/blob/main/pkg/canary/status.go>.

use std::time::Duration;

use serde_json::Value;

use crate::duration::GoDuration;
use crate::health::context::HealthContext;
use crate::health::status::Health;
use crate::health::status::Health::{Expected, Failed, Held, Progressing, Ready, Unverified};
use crate::health::workloads;
use crate::job::CanaryRun;
use crate::object::uses::{ConfigKind, Reference};
use crate::object::{self, Object, json};

const DEFAULT_INTERVAL: Duration = Duration::from_mins(1);

/// What the Canary's own status does not tell.
pub struct Evidence<'a> {
    pub target: &'a Value,
    /// Flagger's `-primary` copy of the target, which serves the traffic. `None` if it cannot be
    /// read.
    pub primary: Option<&'a Value>,
    /// The Canary's last run before this job. Set only if the job has changed something that starts
    /// a new run.
    pub replaced_run: Option<&'a CanaryRun>,
    /// How long Flagger has had to notice.
    pub waited: Duration,
    /// Whether this wait has seen a run under way.
    pub has_seen_run: bool,
}

pub fn last_run(canary: &Value) -> CanaryRun {
    let inputs = [canary.at("status.lastAppliedSpec"), canary.at("status.trackedConfigs")];
    let phase = canary.text("status.phase").to_owned();
    let concluded =
        canary.condition("Promoted").map_or("", |promoted| promoted.text("lastUpdateTime"));
    CanaryRun {
        inputs: json::fingerprint(&inputs),
        phase,
        concluded: concluded.to_owned(),
        changes_settings: false,
    }
}

/// Whether a change to this ConfigMap or Secret starts a run.
pub fn tracks(canary: &Value, used: &Reference<'_>) -> bool {
    let kind = match used.source {
        ConfigKind::ConfigMap => "configmap",
        ConfigKind::Secret => "secret",
    };
    canary.at("status.trackedConfigs").get(format!("{kind}/{}", used.name)).is_some()
}

pub fn primary_name(target: &Value) -> String {
    format!("{}-primary", target.name())
}

/// The health of the last run, whichever version it deployed.
pub(in crate::health) fn compute_status(canary: &Value) -> Health {
    let name = canary.name();
    let phase = canary.text("status.phase");
    let message = canary.condition("Promoted").map(|promoted| promoted.text("message"));
    let message = message.filter(|text| !text.is_empty()).map(|text| format!(" ({text})"));
    let state = format!("Canary {name} is {phase}{}", message.unwrap_or_default());
    let is_promoted = !canary.has("status.lastPromotedSpec")
        || canary.at("status.lastPromotedSpec") == canary.at("status.lastAppliedSpec");
    match phase {
        "" => Expected(format!("Flagger has not reported on Canary {name}")),
        _ if canary.flag("spec.suspend") => Held(format!("Canary {name} is suspended")),
        "Succeeded" | "Initialized" if is_promoted => Ready(state.into()),
        "Failed" => Failed(state),
        "Waiting" | "WaitingPromotion" => Held(state),
        "Progressing" => Progressing(format!(
            "Canary {name} is Progressing: weight {}, {} failed checks",
            canary.int("status.canaryWeight"),
            canary.int("status.failedChecks")
        )),
        _ => Progressing(state),
    }
}

/// The health of the run that deploys the target as it is now.
pub(super) fn compute_target_status(
    canary: &Value,
    evidence: &Evidence<'_>,
    context: &HealthContext<'_>,
) -> Health {
    let health = compute_status(canary);
    let run = last_run(canary);
    let name = canary.name();
    let interval = canary
        .text("spec.analysis.interval")
        .parse()
        .map_or(DEFAULT_INTERVAL, GoDuration::duration);
    let may_yet_start = evidence.waited < interval.saturating_mul(2);
    let waiting = || Progressing(format!("waiting for Flagger to start a run of Canary {name}"));
    // Flagger updates the hashes of a failed Canary too, before it decides whether to start a run.
    let is_last_failure = |replaced: &CanaryRun| {
        run.phase == "Failed"
            && replaced.phase == run.phase
            && replaced.concluded == run.concluded
            && !evidence.has_seen_run
    };
    match (evidence.replaced_run, &health) {
        (Some(replaced), _) if replaced.inputs != run.inputs && !is_last_failure(replaced) => {
            return health;
        }
        (_, Expected(_) | Progressing(_)) => return health,
        // When a webhook gate delays a run, the phase changes before the hashes do.
        (Some(replaced), Held(_)) if replaced.phase != run.phase || canary.flag("spec.suspend") => {
            return health;
        }
        (Some(replaced), _) if may_yet_start || replaced.changes_settings => return waiting(),
        (_, Held(_)) => return health,
        _ => {}
    }
    // No run has started. Flagger starts none for the template that it last promoted or that last
    // failed.
    let may_have_failed_on_settings = matches!(health, Failed(_))
        && evidence.replaced_run.is_none()
        && canary.at("status.trackedConfigs").as_object().is_some_and(|all| !all.is_empty());
    let serving = evidence.primary.filter(|primary| runs_template_of(primary, evidence.target));
    match (serving, health) {
        (Some(primary), Failed(why)) if may_have_failed_on_settings => Unverified(format!(
            "{} runs this template, but perhaps not these settings: {why}",
            primary.name()
        )),
        (Some(primary), _) => match workloads::compute_status(primary, context) {
            Ready(state) => {
                Ready(format!("{} already runs this version, {state}", primary.name()).into())
            }
            other => Progressing(format!("{}: {}", primary.name(), other.message())),
        },
        (_, Failed(why)) => {
            Failed(format!("{why}; Flagger starts no new run until the target changes"))
        }
        (_, ready) if evidence.primary.is_none() && evidence.replaced_run.is_none() => ready,
        _ if evidence.primary.is_some() && (may_yet_start || evidence.replaced_run.is_some()) => {
            waiting()
        }
        _ => Unverified(format!(
            "Flagger started no run of Canary {name}, and its primary was not seen to run this version"
        )),
    }
}

/// Flagger copies the template, with `-primary` after its selector's label and the names of its
/// ConfigMaps and Secrets, and an annotation of its own. It stops a DaemonSet by a node selector.
/// See `Promote` in <https://github.com/fluxcd/flagger/blob/main/pkg/canary/deployment_controller.go>.
fn runs_template_of(primary: &Value, target: &Value) -> bool {
    let copied = |workload: &Value| {
        let mut template = workload.at("spec.template").clone();
        object::remove(&mut template, "metadata.annotations", "flagger-id");
        object::remove(&mut template, "spec.nodeSelector", "flagger.app/scale-to-zero");
        json::text(&template).replace("-primary\"", "\"")
    };
    copied(primary) == copied(target)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::Rules;
    use crate::health::tests::{context, object};

    fn failed(applied: &str, at: &str) -> Value {
        let promoted = format!("{{type: Promoted, status: 'False', lastUpdateTime: '{at}'}}");
        let status = format!("phase: Failed, lastAppliedSpec: {applied}, conditions: [{promoted}]");
        object("flagger.app/v1beta1 Canary", &format!("status: {{{status}}}"))
    }

    #[test]
    fn a_new_template_under_the_last_failure_has_not_failed() {
        let rules = Rules::default();
        let replaced = last_run(&failed("two", "noon"));
        let no_run_seen = Evidence {
            target: &Value::Null,
            primary: None,
            replaced_run: Some(&replaced),
            waited: Duration::ZERO,
            has_seen_run: false,
        };
        let run_seen = Evidence { has_seen_run: true, ..no_run_seen };
        let health =
            |canary, evidence| compute_target_status(&canary, evidence, &context(&rules, &[]));
        assert!(matches!(health(failed("three", "noon"), &no_run_seen), Progressing(_)));
        assert!(matches!(health(failed("three", "noon"), &run_seen), Failed(_)));
        assert!(matches!(health(failed("three", "dusk"), &no_run_seen), Failed(_)));
    }
}
