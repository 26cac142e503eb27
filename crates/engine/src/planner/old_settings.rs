//! Finds a bundle's workloads whose pods would keep old values of its settings: its ConfigMaps and
//! Secrets.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use landfall_core::health::delivery::canary;
use landfall_core::job::OldSettings;
use landfall_core::kinds::ApiResource;
use landfall_core::object::json::fingerprint;
use landfall_core::object::uses::{self, ConfigKind};
use landfall_core::object::{self, Object};
use landfall_core::options::Restart;
use landfall_core::text::some_of;
use serde_json::Value;

use super::Step;
use crate::cluster::Selection;
use crate::{Client, Result};

/// What a plan means for the pods of one workload.
pub(super) struct Unread {
    pub index: usize,
    /// [`Step::old_settings`].
    pub old_settings: Option<OldSettings>,
    /// [`Step::unread_settings`].
    pub settings: Option<String>,
    /// Whether a restart would give its pods the new values.
    pub is_fixed_by_restart: bool,
}

/// A bundle's ConfigMaps and Secrets, by namespace, kind and name.
struct Settings<'a>(HashMap<(&'a str, ConfigKind, &'a str), &'a Step>);

/// What a pod reads at start from one ConfigMap or Secret.
struct Read<'a> {
    step: &'a Step,
    /// Digests of the values, now and once the plan is carried out.
    before: String,
    after: String,
}

impl<'a> Settings<'a> {
    fn of(steps: &'a [Step]) -> Self {
        let is_known = |step: &&Step| step.decision.live.is_some() || step.decision.diff.is_some();
        let entry = |step: &'a Step| {
            let kind = ConfigKind::of(step.path.api.group_kind())?;
            Some(((step.path.namespace.as_deref()?, kind, step.path.name.as_str()), step))
        };
        Self(steps.iter().filter(is_known).filter_map(entry).collect())
    }

    /// The settings that a workload's pods read only at start, by `Kind name`. `version` is the
    /// workload as it is, or as it will be.
    fn read_by(&self, workload: &'a Step, version: &'a Value) -> BTreeMap<String, Read<'a>> {
        let namespace = workload.path.namespace.as_deref().unwrap_or_default();
        let pod_spec = version.at(object::pod_spec_path(version.group_kind()).unwrap_or("spec"));
        let driver = workload.decision.driver.as_ref().and_then(|driver| driver.live.as_ref());
        let canary = driver.filter(|driver| driver.group_kind() == object::CANARY);

        let mut keys: BTreeMap<String, (&Step, BTreeSet<&str>)> = BTreeMap::new();
        for used in uses::references(pod_spec) {
            let Some(&step) = self.0.get(&(namespace, used.source, used.name)) else { continue };
            // The kubelet does not refresh an immutable ConfigMap or Secret. Flagger itself rolls
            // the pods for those that it tracks.
            let is_read_once = used.is_read_at_start || live(step).flag("immutable");
            if is_read_once && !canary.is_some_and(|canary| canary::tracks(canary, &used)) {
                let name = format!("{} {}", step.path.api.kind, step.path.name);
                let read = &mut keys.entry(name).or_insert((step, BTreeSet::new())).1;
                if used.keys.is_empty() {
                    read.extend(uses::keys(live(step)).chain(uses::keys(planned(step))));
                }
                read.extend(used.keys);
            }
        }
        let read = |(step, keys): (&'a Step, BTreeSet<&str>)| {
            let digest = |settings: &Value| {
                let values = keys.iter().filter_map(|key| Some((key, uses::value(settings, key)?)));
                fingerprint(&Vec::from_iter(values))
            };
            Read { step, before: digest(live(step)), after: digest(planned(step)) }
        };
        keys.into_iter().map(|(name, keys)| (name, read(keys))).collect()
    }
}

fn live(step: &Step) -> &Value {
    step.decision.live.as_deref().unwrap_or(&Value::Null)
}

fn planned(step: &Step) -> &Value {
    step.result().unwrap_or(&step.desired)
}

fn template_of(workload: &Value) -> String {
    fingerprint(workload.at(if workload.has("spec.template") { "spec.template" } else { "spec" }))
}

pub(super) async fn unread_settings(
    client: &Client,
    restart: Restart,
    steps: &[Step],
) -> Result<Vec<Unread>> {
    let settings = Settings::of(steps);
    let changes_any = settings.0.values().any(|step| step.decision.change.writes());
    let mut found = Vec::new();
    let mut pods = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        let (Some(now), Some(result)) = (step.decision.live.as_deref(), step.result()) else {
            continue;
        };
        if !object::keeps_running(now) || step.skip.is_some() {
            continue;
        }
        let remembered = client.report.old_settings(&step.path.key());
        if !changes_any && remembered.is_empty() {
            continue;
        }

        let read = settings.read_by(step, result);
        let is_changed = |read: &Read<'_>| read.before != read.after;
        // Pods that start before a later wave writes the new values get the old ones too.
        let is_late = read.values().any(|read| is_changed(read) && read.step.rank > step.rank);
        let old_settings = old_settings(&settings, step, if is_late { result } else { now });
        let template = template_of(result);
        let is_unread = |name: &String, read: &Read<'_>| {
            let mut known =
                remembered.iter().chain(&old_settings).filter(|old| old.template == template);
            known.any(|old| old.values.get(name).is_some_and(|values| *values != read.after))
        };
        let unread = Vec::from_iter(read.iter().filter(|(name, read)| is_unread(name, read)));

        let is_fixed_by_restart = step.can_be_rolled() && !is_late;
        let is_news = unread.iter().any(|(_, read)| is_changed(read));
        let has_old_pods = match unread.as_slice() {
            [] => false,
            _ if is_news && is_fixed_by_restart && restart != Restart::Never => true,
            _ => {
                let written =
                    unread.iter().filter_map(|(_, read)| object::last_write(live(read.step)));
                let until = written.max().filter(|_| !is_news);
                has_pod_from(client, step, until.unwrap_or(Timestamp::MAX), &mut pods).await?
            }
        };
        let settings = has_old_pods.then(|| some_of(unread.iter().map(|(name, _)| name), 3));
        found.push(Unread { index, old_settings, settings, is_fixed_by_restart });
    }
    Ok(found)
}

/// Whether the workload has a running pod that was created no later than `until`. True if pods
/// cannot be listed. `pods` caches the lists, by namespace.
async fn has_pod_from<'s>(
    client: &Client,
    workload: &'s Step,
    until: Timestamp,
    pods: &mut HashMap<&'s str, Option<Vec<Value>>>,
) -> Result<bool> {
    let namespace = workload.path.namespace.as_deref().unwrap_or_default();
    if !pods.contains_key(namespace) {
        let listed =
            client.list_unless_refused(&Selection::all(&ApiResource::pods(), namespace)).await?;
        pods.insert(namespace, listed);
    }
    let driver = workload.decision.driver.as_ref().map(|driver| &driver.wanted);
    let owners = Vec::from_iter(
        [&workload.desired]
            .into_iter()
            .chain(driver)
            .map(|owner| (owner.text("kind"), owner.name())),
    );
    let is_old = |pod: &Value| {
        owners.contains(&uses::workload_of(pod))
            && is_serving(pod)
            && pod.time("metadata.creationTimestamp") <= Some(until)
    };
    Ok(pods[namespace].as_ref().is_none_or(|pods| pods.iter().any(is_old)))
}

/// What the pods of this version of a workload have read of the settings that the plan changes.
fn old_settings<'a>(
    settings: &Settings<'a>,
    workload: &'a Step,
    version: &'a Value,
) -> Option<OldSettings> {
    let changed = settings
        .read_by(workload, version)
        .into_iter()
        .filter(|(_, read)| read.before != read.after);
    let values = BTreeMap::from_iter(changed.map(|(name, read)| (name, read.before)));
    (!values.is_empty()).then(|| OldSettings { template: template_of(version), values })
}

/// Whether a pod is running, and meant to keep running. A crashing pod does not count, since it
/// reads its settings again at every start.
pub(super) fn is_serving(pod: &Value) -> bool {
    let mut statuses = pod.items("status.containerStatuses").iter();
    !pod.is_terminating()
        && object::keeps_running(pod)
        && statuses.any(|status| status.has("state.running"))
}
