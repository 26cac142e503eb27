//! Aggregated discovery: two requests, which a dead APIService can neither fail nor delay.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use kube::core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2;
use landfall_core::kinds::{ApiResource, Discovery, Served, join_api_version};
use landfall_core::object::Object;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::requests::{decode, get_path};
use super::{Cluster, Error};

const LIFETIME: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Cache(Mutex<Option<Found>>);

struct Found {
    discovery: Arc<Discovery>,
    asked: Instant,
    /// The ETags of the core group's list, and of that of the others.
    tags: [Option<HeaderValue>; 2],
}

impl Cluster {
    /// The served kinds, as found no earlier than `since` if that is given.
    pub async fn discovery(&self, since: Option<Instant>) -> Result<Arc<Discovery>, Error> {
        let mut cached = self.discovery.0.lock().await;
        let is_fresh = |found: &&Found| {
            found.asked.elapsed() < LIFETIME && since.is_none_or(|since| found.asked >= since)
        };
        if let Some(found) = cached.as_ref().filter(is_fresh) {
            return Ok(Arc::clone(&found.discovery));
        }
        let asked = Instant::now();
        // Every chart asks anew, and with many CRDs the second list has megabytes.
        let known = cached.as_ref().and_then(|found| found.tags[1].as_ref());
        let (core, mut named) =
            tokio::try_join!(self.groups("/api", None), self.groups("/apis", known))?;
        if named.status() == StatusCode::NOT_MODIFIED {
            if let Some(found) = cached.as_mut().filter(|found| found.tags[0] == tag_of(&core)) {
                found.asked = asked;
                return Ok(Arc::clone(&found.discovery));
            }
            named = self.groups("/apis", None).await?;
        }
        let discovery = Arc::new(read([&core, &named])?);
        let tags = [tag_of(&core), tag_of(&named)];
        Ok(Arc::clone(&cached.insert(Found { discovery, asked, tags }).discovery))
    }

    async fn groups(
        &self,
        path: &str,
        known: Option<&HeaderValue>,
    ) -> Result<Response<Bytes>, Error> {
        let mut request = get_path(path)?;
        let headers = request.headers_mut();
        headers.insert(header::ACCEPT, HeaderValue::from_static(ACCEPT_AGGREGATED_DISCOVERY_V2));
        headers.extend(known.map(|tag| (header::IF_NONE_MATCH, tag.clone())));
        self.connection.send(request).await
    }
}

fn tag_of(response: &Response<Bytes>) -> Option<HeaderValue> {
    response.headers().get(header::ETAG).cloned()
}

fn read(responses: [&Response<Bytes>; 2]) -> Result<Discovery, Error> {
    let mut discovery = Discovery::default();
    for response in responses {
        let list = decode(response.body())?;
        if list.text("kind") != "APIGroupDiscoveryList" {
            return Err(Error::Unusable(
                "it has no aggregated discovery, which came with Kubernetes 1.27".into(),
            ));
        }
        list.items("items").iter().for_each(|group| add(&mut discovery, group));
    }
    Ok(discovery)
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
