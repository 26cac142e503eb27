//! Finds the live Secrets whose values a job could come across.

use std::borrow::Cow;
use std::collections::HashSet;

use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, Key, Object, ObjectRef};
use serde_json::Value;

use super::rows::PlannedRow;
use super::{Plan, Step};
use crate::cluster::ObjectPath;
use crate::{Client, Result};

/// Masks the Secrets that the plan has read, and the bundle's and the release's other Secrets.
/// Those matter because a renamed Secret's old value can still be in the workloads that are about
/// to change.
pub(super) async fn mask_live_secrets(
    client: &Client,
    plan: &Plan,
    planned: &[PlannedRow],
) -> Result<()> {
    let is_resumed = client.report.lifecycle().has_started_writing();
    let diffs = || planned.iter().filter_map(|(_, diff)| diff.as_ref());
    let lives = plan.steps.iter().filter_map(|step| step.decision.live.as_deref());
    let mut live: Vec<&Value> =
        lives.chain(diffs().filter_map(|diff| diff.before.as_ref())).collect();

    let mut others: Vec<ObjectRef> = Vec::new();
    if is_resumed || diffs().next().is_some() {
        others.extend(plan.inventory.own.values().map(|entry| entry.object.clone()));
    }
    if is_resumed {
        others.extend(plan.steps.iter().map(|step| step.path.reference()));
    }
    let secrets = live.iter().filter(|object| object.group_kind() == object::SECRET);
    let mut known: HashSet<Key> = secrets.map(|secret| ObjectRef::of(secret).key()).collect();
    let api = ApiResource::secrets();
    let unread: Vec<ObjectPath> = others
        .into_iter()
        .filter(|other| other.group_kind() == object::SECRET && known.insert(other.key()))
        .map(|secret| {
            ObjectPath::new(&api, secret.namespace.as_deref().unwrap_or_default(), &secret.name)
        })
        .collect();

    let mut read = Vec::new();
    for outcome in client.for_each(0..unread.len(), |at| client.get(&unread[at])).await {
        match outcome {
            Ok(secret) => read.extend(secret),
            // A resumed job must not stop here. The apply phase stops it, after finishing any
            // replace that is half done.
            Err(error) if error.is_api_error() || client.control.check().is_err() && is_resumed => {
            }
            Err(error) => return Err(error),
        }
    }
    live.extend(&read);
    client.report.mask_live(&live, plan.steps.iter().map(as_sent));
    Ok(())
}

/// A manifest without the live values that have taken the place of a chart's generated ones.
fn as_sent(step: &Step) -> Cow<'_, Value> {
    let mut sent = Cow::Borrowed(&step.desired);
    for path in &step.volatile {
        path.get_mut(sent.to_mut()).map(Value::take);
    }
    sent
}
