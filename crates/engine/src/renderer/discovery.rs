//! The version and the APIs of the cluster, as a chart's `.Capabilities` gets them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use landfall_core::kinds::{ApiResource, Discovery};
use landfall_core::manifest::Manifest;
use landfall_core::object::{Object, json, split_api_version};
use serde_json::{Value, json};

use crate::client::{Effect, default_retry_for};
use crate::{Client, Result};

pub(super) struct Capabilities {
    pub version: Value,
    pub discovery: Arc<Discovery>,
    /// Those of the chart's `crds/`, which the cluster may not have yet.
    own_kinds: Vec<ApiResource>,
}

impl Capabilities {
    pub async fn read(client: &Client) -> Result<Self> {
        let version = client.request(Effect::Reads, default_retry_for, || client.cluster.version());
        let (version, discovery) = tokio::try_join!(version, client.fresh_discovery())?;
        Ok(Self { version, discovery, own_kinds: Vec::new() })
    }

    pub fn kube_version(&self) -> &str {
        self.version.text("gitVersion")
    }

    pub fn add_kinds_of(&mut self, definitions: &[Manifest]) {
        let defined = definitions.iter().flat_map(|it| ApiResource::defined_by(&it.object));
        let is_new =
            |api: &ApiResource| self.discovery.exact(&api.api_version, &api.kind).is_none();
        self.own_kinds.extend(Vec::from_iter(defined.filter(is_new)));
    }

    /// Equal for clusters that a chart cannot tell apart without `lookup`.
    pub fn digest(&self) -> String {
        let kinds = BTreeSet::from_iter(self.apis().map(|api| (&api.api_version, &api.kind)));
        json::fingerprint(&(&self.version, kinds, BTreeSet::from_iter(&self.discovery.unavailable)))
    }

    fn apis(&self) -> impl Iterator<Item = &ApiResource> {
        self.discovery.apis().chain(&self.own_kinds)
    }

    /// The core group or all others, with their resources, so that Helm need not ask for each. A
    /// group whose server is down is listed too, or a chart would drop the objects that need it.
    pub fn groups(&self, is_core: bool) -> Value {
        let mut groups: BTreeMap<&str, Vec<(&str, Vec<Value>)>> = BTreeMap::new();
        let served = self.apis().map(|api| (&api.api_version, Some(api)));
        for (api_version, api) in
            served.chain(self.discovery.unavailable.iter().map(|it| (it, None)))
        {
            let (group, version) = split_api_version(api_version);
            let resource = api.map(|api| {
                json!({
                    "resource": api.plural,
                    "responseKind": {"group": group, "version": version, "kind": api.kind},
                    "scope": if api.namespaced { "Namespaced" } else { "Cluster" },
                    "singularResource": "",
                    "verbs": ["get", "list"],
                })
            });
            let versions = groups.entry(group).or_default();
            match versions.iter_mut().find(|(known, _)| *known == version) {
                Some((_, resources)) => resources.extend(resource),
                None => versions.push((version, Vec::from_iter(resource))),
            }
        }
        groups.retain(|name, _| name.is_empty() == is_core);
        let items = groups.into_iter().map(|(name, versions)| {
            let versions = versions.into_iter().map(|(version, resources)| {
                json!({"version": version, "resources": resources, "freshness": "Current"})
            });
            json!({"metadata": {"name": name}, "versions": Vec::from_iter(versions)})
        });
        json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": Vec::from_iter(items)})
    }

    /// `lookup` asks for these. `None` if there is no such API.
    pub fn resources(&self, api_version: &str) -> Option<Value> {
        let apis = Vec::from_iter(self.apis().filter(|api| api.api_version == api_version));
        (!apis.is_empty()).then(|| resource_list(api_version, &apis))
    }
}

pub(super) fn resource_list(api_version: &str, apis: &[&ApiResource]) -> Value {
    let describe = |api: &&ApiResource| {
        json!({
            "name": api.plural,
            "singularName": "",
            "kind": api.kind,
            "namespaced": api.namespaced,
            "verbs": ["get", "list"],
        })
    };
    let resources = Vec::from_iter(apis.iter().map(describe));
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources})
}
