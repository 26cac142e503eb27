//! Finds the autoscaler that sets a workload's replicas.

use std::collections::HashMap;

use landfall_core::kinds::ApiResource;
use landfall_core::object::Object;
use landfall_core::plan::managed_fields;
use serde_json::Value;
use tokio::sync::Mutex;

use super::step::{Decision, Step};
use crate::cluster::Selection;
use crate::{Client, Result};

pub(super) struct Autoscalers<'a> {
    client: &'a Client,
    bundled: Vec<&'a Value>,
    /// By namespace. Each is listed when it is first needed.
    live: Mutex<HashMap<String, Vec<Value>>>,
}

impl<'a> Autoscalers<'a> {
    pub fn new(client: &'a Client, steps: &'a [Step]) -> Self {
        let objects = steps.iter().map(|step| &step.desired);
        let bundled = objects.filter(|object| object.has("spec.scaleTargetRef")).collect();
        Self { client, bundled, live: Mutex::default() }
    }

    fn find_in_bundle(&self, step: &Step) -> Option<String> {
        self.bundled.iter().find_map(|scaler| name_if_scaling(scaler, step))
    }

    /// The name of an autoscaler that targets the object, in the bundle or in the cluster.
    pub async fn find(&self, step: &Step) -> Result<Option<String>> {
        if let Some(bundled) = self.find_in_bundle(step) {
            return Ok(Some(bundled));
        }
        let Some(namespace) = &step.path.namespace else { return Ok(None) };
        let mut known = self.live.lock().await;
        if !known.contains_key(namespace) {
            let api = ApiResource::namespaced(
                ("autoscaling", "HorizontalPodAutoscaler"),
                "v2",
                "horizontalpodautoscalers",
            );
            let listed = self.client.list_if_allowed(&Selection::all(&api, namespace)).await?;
            known.insert(namespace.clone(), listed);
        }
        Ok(known[namespace].iter().find_map(|scaler| name_if_scaling(scaler, step)))
    }

    pub async fn warn_of_replicas(&self, step: &Step, decision: &Decision) -> Result<()> {
        let replicas = step.desired.at("spec.replicas");
        let resets =
            decision.live.as_deref().is_some_and(|live| live.at("spec.replicas") != replicas);
        if replicas.is_null() {
            return Ok(());
        }
        let scaler = if resets { self.find(step).await? } else { self.find_in_bundle(step) };
        if let Some(scaler) = scaler {
            let warning = format!(
                "it sets replicas, which the autoscaler {scaler} sets too; leave them out, or each deploy resets them"
            );
            self.client.report.warn(Some(&step.path.reference()), &warning);
        }
        Ok(())
    }
}

fn name_if_scaling(scaler: &Value, step: &Step) -> Option<String> {
    managed_fields::scales(scaler, &step.desired)
        .then(|| format!("{} {}", scaler.text("kind"), scaler.name()))
}
