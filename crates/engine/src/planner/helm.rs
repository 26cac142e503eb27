//! Warns while Helm and landfall both count a release as theirs.

use landfall_core::plan::managed_fields::helm_release;

use super::Plan;
use crate::helm_record::{HelmRecord, helm_secrets};
use crate::{Resolver, Result};

/// Warns for as long as Helm has a record of a release whose objects the plan applies.
pub(super) async fn warn_of_helm_record(
    resolver: &Resolver<'_>,
    plan: &Plan,
    record: Option<&HelmRecord>,
) -> Result<()> {
    let Resolver { client, job, .. } = resolver;
    let Some(name) = job.release.as_deref() else { return Ok(()) };
    let namespace = record.map_or(&job.namespace, |record| &record.namespace);
    let mut lives = plan.steps.iter().filter_map(|step| step.decision.live.as_deref());
    let has_record = match record {
        Some(_) => true,
        None if job.options.takes_over_from_helm() => false,
        None => {
            lives.any(|live| helm_release(live) == Some(name))
                && !client.list_if_allowed(&helm_secrets(job)).await?.is_empty()
        }
    };
    if has_record {
        let offer = match record {
            Some(_) => "",
            None => {
                "one deploy with take_over=helm reads it, so that what only Helm deployed can be pruned; after that, "
            }
        };
        let warning = format!(
            "Helm has a record of the release {name}, so `helm uninstall` would delete the live service; {offer}\
             retire the record with `kubectl delete secret -n {namespace} -l owner=helm,name={name}`"
        );
        client.report.warn(None, &warning);
    } else if job.options.takes_over_from_helm() && plan.inventory.own.is_empty() {
        client.report.warn(None, &format!("take_over=helm finds no record of a release {name} in the namespace {namespace}; `helm list --all-namespaces` shows the names"));
    }
    Ok(())
}
