//! Whether a namespace's ResourceQuotas have room for the plan's pods, and for a rollout's surge.
//!
//! Every sum here is the least that can be needed, so that one which is over the quota is certain.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::start::Start;
use super::{Case, Finding, Hope};
use crate::forecast::outlook::{Outlook, Planned};
use crate::forecast::workload::Workload;
use crate::health::has_ended;
use crate::object::{self, Object, RESOURCE_QUOTA, quantity, resources, uses};

/// One resource of one quota.
struct Limit<'a> {
    quota: &'a str,
    resource: &'a str,
    hard: f64,
    used: f64,
}

/// A workload that gets new pods or loses some.
struct Party<'a> {
    planned: &'a Planned<'a>,
    /// Unless the deploy can do without its new pods.
    start: Option<&'a Start<'a>>,
}

/// What a party takes of a resource.
struct Share {
    now: f64,
    new_pod: f64,
    at_the_end: f64,
}

pub(super) fn exceeded(case: &Case<'_>, starts: &[Start<'_>]) -> Vec<Finding> {
    let needed = starts.iter().filter(|start| start.why_not_needed().is_none());
    let needed =
        HashMap::<usize, &Start>::from_iter(needed.map(|start| (start.planned.index, start)));
    let mut namespaces: BTreeMap<&str, Vec<Party>> = BTreeMap::new();
    for planned in case.outlook.plan {
        if planned.change.writes() && Workload::of(planned.after).is_some() {
            let party = Party { planned, start: needed.get(&planned.index).copied() };
            namespaces.entry(planned.namespace()).or_default().push(party);
        }
    }

    let mut findings = Vec::new();
    for (namespace, parties) in namespaces {
        let starts = parties.iter().filter_map(|party| party.start);
        let Some(first_wave) = starts.map(|start| start.planned.wave).min() else { continue };
        for limit in limits(case.outlook, namespace, first_wave).unwrap_or_default() {
            // The templates give a quick estimate. Only the pods show what is really taken.
            let finding = limit.shortfall(&parties, None).and_then(|_| {
                limit.shortfall(&parties, Some(case.outlook.all_live(object::POD, namespace)?))
            });
            let doubt = case
                .providers
                .sibling()
                .or_else(|| case.providers.writer_of("resourcequotas", limit.quota));
            let hope = doubt.map_or(Hope::Time, Hope::Because);
            findings.extend(
                finding.map(|it| needed[&it.index].weigh(case.outlook, Finding { hope, ..it })),
            );
        }
    }
    findings
}

/// Quotas with a scope are left out, and so are those that are changed only after `wave`.
fn limits<'a>(outlook: &Outlook<'a>, namespace: &str, wave: i64) -> Option<Vec<Limit<'a>>> {
    let mut limits = Vec::new();
    for quota in outlook.objects(RESOURCE_QUOTA, namespace)? {
        let planned = outlook.planned(RESOURCE_QUOTA, namespace, quota.name());
        let is_late = planned.is_some_and(|it| it.change.writes() && it.wave > wave);
        if is_late || quota.has("spec.scopes") || quota.has("spec.scopeSelector") {
            continue;
        }
        let used = planned.map_or(quota, |it| it.before).at("status.used");
        for (resource, hard) in quota.at("spec.hard").as_object().into_iter().flatten() {
            let used = quantity::of(&used[resource]).unwrap_or_default();
            limits.extend(quantity::of(hard).map(|hard| Limit {
                quota: quota.name(),
                resource,
                hard,
                used,
            }));
        }
    }
    Some(limits)
}

impl Limit<'_> {
    fn taken_by(&self, pod_spec: &Value) -> f64 {
        resources::taken_by_pod(pod_spec, self.resource)
    }

    fn share(&self, Party { planned, start }: &Party<'_>, now: Option<f64>) -> Option<Share> {
        let (before, after) = (Workload::of(planned.before), Workload::of(planned.after)?);
        let estimate = before.map_or(0.0, |it| self.taken_by(it.pod_spec()) * it.pods() as f64);
        let now = now.unwrap_or(estimate);
        // A DaemonSet that chooses its nodes anew may keep any number of them.
        let keeps_its_nodes = |before: &Workload<'_>| {
            ["nodeSelector", "affinity", "tolerations"]
                .iter()
                .all(|it| before.pod_spec()[it] == after.pod_spec()[it])
        };
        let pods = after
            .replicas()
            .or(before.filter(keeps_its_nodes).map(Workload::pods))
            .unwrap_or_default();
        let new_pod = self.taken_by(start.map_or(after.pod_spec(), |start| start.final_spec()));
        let at_the_end = match start {
            _ if !object::keeps_running(after.object) => 0.0,
            Some(start) if start.is_new() => new_pod * pods as f64,
            Some(_) if after.rolls() => new_pod * (pods - after.partition()).max(0) as f64,
            _ => now.min(new_pod * pods as f64),
        };
        Some(Share { now, new_pod, at_the_end })
    }

    /// What each workload's pods take. Under `None` is what is about to be given back.
    fn holdings<'p>(&self, pods: &'p [Value]) -> HashMap<Option<(&'p str, &'p str)>, f64> {
        let mut holdings = HashMap::new();
        for pod in pods.iter().filter(|pod| !has_ended(pod)) {
            let lasts = object::keeps_running(pod) && !pod.is_terminating();
            *holdings.entry(lasts.then(|| uses::workload_of(pod))).or_default() +=
                self.taken_by(&pod["spec"]);
        }
        holdings
    }

    fn shortfall(&self, parties: &[Party<'_>], pods: Option<&[Value]>) -> Option<Finding> {
        let holdings = pods.map(|pods| self.holdings(pods));
        let held_by =
            |holder| holdings.as_ref().map(|it| it.get(&holder).copied().unwrap_or_default());
        let shares = Vec::from_iter(parties.iter().filter_map(|party| {
            let now = held_by(Some((party.planned.kind().1, party.planned.name())));
            Some((party.start, self.share(party, now)?))
        }));
        let sum =
            |part: fn(&Share) -> f64| shares.iter().map(|(_, share)| part(share)).sum::<f64>();
        let of_others = (self.used - sum(|it| it.now) - held_by(None).unwrap_or_default()).max(0.0);
        let mut starting = shares
            .iter()
            .filter_map(|(start, share)| Some(((*start)?, share)))
            .filter(|(_, share)| share.new_pod > 0.0);

        let at_the_end = of_others + sum(|it| it.at_the_end);
        let lasting = starting.clone().filter(|(_, share)| share.at_the_end > 0.0);
        let growth = |share: &Share| share.at_the_end - share.now;
        if let Some((start, _)) = lasting.max_by(|a, b| growth(a.1).total_cmp(&growth(b.1)))
            && resources::exceeds(at_the_end, self.hard)
        {
            return Some(self.finding(start, at_the_end, "once all of the plan's pods run", ""));
        }

        let at_the_least = of_others + sum(|it| it.now.min(it.at_the_end));
        starting.find_map(|(start, share)| {
            let (kept, when, remedy) = match kept_during_surge(start) {
                Some(part) => (
                    share.now * part,
                    "with the pod that its rollout adds first",
                    ", or set maxUnavailable to 1",
                ),
                None => (0.0, "with its first pod", ""),
            };
            let needed = at_the_least - share.now.min(share.at_the_end) + kept + share.new_pod;
            resources::exceeds(needed, self.hard).then(|| self.finding(start, needed, when, remedy))
        })
    }

    fn finding(&self, start: &Start<'_>, needed: f64, when: &str, remedy: &str) -> Finding {
        let Self { quota, resource, .. } = self;
        let [hard, needed] = [self.hard, needed].map(|it| resources::in_words(resource, it));
        let message = format!(
            "ResourceQuota {quota} limits {resource} to {hard}, and {when} the namespace needs {needed}; raise the quota{remedy}"
        );
        start.finding("FailedCreate", message, Hope::Time)
    }
}

/// The part of its old pods that stays until a new one is ready, if the rollout may take none away.
fn kept_during_surge(start: &Start<'_>) -> Option<f64> {
    let before = start.before().filter(|it| it.pods() > 0 && it.has_one_revision())?;
    let replicas = start.workload.replicas().unwrap_or(before.pods());
    let only_surges = start.workload.pace(replicas)?.unavailable == 0;
    (only_surges && start.has_new_template() && !start.is_new())
        .then(|| (replicas as f64 / before.pods() as f64).min(1.0))
}
