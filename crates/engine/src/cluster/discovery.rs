//! Aggregated discovery: two requests, which a dead APIService can neither fail nor delay.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, header};
use kube::core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2;
use landfall_core::kinds::{ApiResource, Discovery, Served, join_api_version};
use landfall_core::object::Object;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::requests::{decode, get_path};
use super::{Cluster, Error};

const LIFETIME: Duration = Duration::from_mins(5);

/// The served kinds, and when they were asked for.
#[derive(Default)]
pub(super) struct Cache(Mutex<Option<(Instant, Arc<Discovery>)>>);

impl Cluster {
    /// The served kinds, as found no earlier than `since` if that is given.
    pub async fn discovery(&self, since: Option<Instant>) -> Result<Arc<Discovery>, Error> {
        let mut cached = self.discovery.0.lock().await;
        let fresh = |asked: &Instant| {
            asked.elapsed() < LIFETIME && since.is_none_or(|since| *asked >= since)
        };
        if let Some((_, discovery)) = cached.as_ref().filter(|(asked, _)| fresh(asked)) {
            return Ok(Arc::clone(discovery));
        }
        let asked = Instant::now();
        let (core, named) = tokio::try_join!(self.groups("/api"), self.groups("/apis"))?;
        let mut discovery = Discovery::default();
        core.items("items")
            .iter()
            .chain(named.items("items"))
            .for_each(|group| add(&mut discovery, group));
        Ok(Arc::clone(&cached.insert((asked, Arc::new(discovery))).1))
    }

    async fn groups(&self, path: &str) -> Result<Value, Error> {
        let mut request = get_path(path)?;
        request
            .headers_mut()
            .insert(header::ACCEPT, HeaderValue::from_static(ACCEPT_AGGREGATED_DISCOVERY_V2));
        let list = decode(self.connection.send(request).await?.body())?;
        if list.text("kind") != "APIGroupDiscoveryList" {
            return Err(Error::Unusable(
                "it has no aggregated discovery, which came with Kubernetes 1.27".into(),
            ));
        }
        Ok(list)
    }
}

/// kube's types for this refuse a null list, which an aggregated API can bring. That would make the
/// whole cluster unusable.
fn add(discovery: &mut Discovery, group: &Value) {
    for version in group.items("versions") {
        let api_version = join_api_version(group.name(), version.text("version"));
        if version.text("freshness") == "Stale" {
            discovery.unavailable.insert(api_version);
            continue;
        }
        for resource in
            version.items("resources").iter().filter(|resource| resource.has("responseKind.kind"))
        {
            let api = ApiResource {
                api_version: api_version.clone(),
                kind: resource.text("responseKind.kind").to_owned(),
                plural: resource.text("resource").to_owned(),
                namespaced: resource.text("scope") == "Namespaced",
                has_status: resource
                    .items("subresources")
                    .iter()
                    .any(|sub| sub.text("subresource") == "status"),
            };
            let aliases =
                resource.items("shortNames").iter().chain([resource.at("singularResource")]);
            discovery.served.push(Served {
                api,
                aliases: aliases.filter_map(Value::as_str).map(str::to_owned).collect(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn the_placeholder_parent_of_a_subresource_hides_no_other_kind() {
        let group = yaml(
            "{metadata: {name: metrics.example.com}, versions: [{version: v1, resources: [
            {resource: pods, verbs: null, subresources: [{subresource: load, verbs: [get]}]},
            {resource: gauges, responseKind: {kind: Gauge}, scope: Namespaced, verbs: null}]}]}",
        );
        let mut discovery = Discovery::default();
        add(&mut discovery, &group);
        assert_eq!(discovery.apis().map(|api| &api.plural).collect::<Vec<_>>(), ["gauges"]);
    }
}
