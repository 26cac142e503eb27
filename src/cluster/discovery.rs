//! Aggregated discovery: two requests, which a dead APIService can neither fail nor delay.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, header};
use kube::core::discovery::v2::{
    ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscovery, APIGroupDiscoveryList,
};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::requests::{decode, get_path};
use super::{Cluster, Error};
use crate::kinds::{ApiResource, Discovery, Served, join_api_version};
use crate::object::Object;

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
        for group in core.into_iter().chain(named) {
            add(&mut discovery, group);
        }
        Ok(Arc::clone(&cached.insert((asked, Arc::new(discovery))).1))
    }

    async fn groups(&self, path: &str) -> Result<Vec<APIGroupDiscovery>, Error> {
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
        let list: APIGroupDiscoveryList = serde_json::from_value(list)
            .map_err(|error| Error::Unusable(format!("its discovery cannot be read: {error}")))?;
        Ok(list.items)
    }
}

fn add(discovery: &mut Discovery, group: APIGroupDiscovery) {
    let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
    for version in group.versions {
        let api_version = join_api_version(&name, &version.version.unwrap_or_default());
        if version.freshness.as_deref() == Some("Stale") {
            discovery.unavailable.insert(api_version);
            continue;
        }
        for resource in version.resources {
            let Some(kind) = resource.response_kind.and_then(|response| response.kind) else {
                continue;
            };
            let api = ApiResource {
                api_version: api_version.clone(),
                kind,
                plural: resource.resource.unwrap_or_default(),
                namespaced: resource.scope.as_deref() == Some("Namespaced"),
                has_status: resource
                    .subresources
                    .iter()
                    .any(|sub| sub.subresource.as_deref() == Some("status")),
            };
            let aliases =
                resource.short_names.into_iter().chain(resource.singular_resource).collect();
            discovery.served.push(Served { api, aliases });
        }
    }
}
