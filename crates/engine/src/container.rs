//! Checks what else would be deleted along with a Namespace or a CRD.

use std::collections::HashSet;

use futures::future::BoxFuture;
use landfall_core::job::{ErrorCode, Inventory};
use landfall_core::kinds::{self, ApiResource, Discovery};
use landfall_core::object::{self, Collection, Key, Object, ObjectRef};
use landfall_core::plan::contents::Contents;
use serde_json::Value;

use super::client::{Effect, retry_for_overload};
use super::{Client, Error, Result};
use crate::cluster::Cluster;

/// Keeps other jobs from writing into a Namespace or a CRD between the last check of its contents
/// and its delete.
pub trait Fence: Sync {
    /// The fence stays up until the job ends. Returns the current inventory, or `None` if another
    /// job is already writing into `contents`.
    fn put_up<'a>(&'a self, contents: &'a Collection) -> BoxFuture<'a, Result<Option<Inventory>>>;
}

/// The check just before a delete. It has all of [`Contents`] but the inventory, which is read once
/// the fence is up.
pub(super) struct FinalCheck<'a> {
    pub fence: &'a dyn Fence,
    pub leaving: &'a HashSet<String>,
    pub staying: &'a [Key],
    pub is_named: bool,
}

impl FinalCheck<'_> {
    /// Why `live` must stay. On `None` the fence may be up, so the caller should delete it next.
    pub async fn objection(&self, client: &Client, live: &Value) -> Result<Option<String>> {
        let Self { fence, leaving, staying, is_named } = *self;
        let Some(contents) = Collection::held_by(live) else { return Ok(None) };
        let Some(inventory) = &fence.put_up(&contents).await? else {
            return Ok(Some("another job is writing into it".to_owned()));
        };
        objection(client, live, Contents { leaving, staying, inventory, is_named }).await
    }
}

/// Why `live` must stay, if it is a Namespace or a CRD.
pub(super) async fn objection(
    client: &Client,
    live: &Value,
    contents: Contents<'_>,
) -> Result<Option<String>> {
    if Collection::held_by(live).is_none() || live.is_terminating() {
        return Ok(None);
    }
    if let Some(why) = contents.known_objection(live) {
        return Ok(Some(why));
    }
    let discovery = &*client.fresh_discovery().await?;
    let is_namespace = live.group_kind() == object::NAMESPACE;
    // Metrics are not stored, and their server is the one that is often down.
    let mut down =
        discovery.unavailable.iter().filter(|version| !version.contains("metrics.k8s.io/"));
    if let Some(api_version) = down.next().filter(|_| is_namespace) {
        return Ok(Some(format!(
            "what it holds cannot be seen: {}",
            kinds::unavailable(api_version)
        )));
    }

    let apis = if is_namespace { kinds_in_namespaces(discovery) } else { kind_of(live) };
    let check = ContentsCheck {
        client,
        live,
        contents,
        discovery,
        namespace: is_namespace.then(|| live.name()),
    };
    let found = client.for_each(0..apis.len(), |at| check.objection_among(&apis[at])).await;
    found.into_iter().find_map(Result::transpose).transpose()
}

fn kinds_in_namespaces(discovery: &Discovery) -> Vec<ApiResource> {
    let mut seen = HashSet::new();
    let is_event =
        |api: &ApiResource| api.kind == "Event" && object::is_built_in(api.group_kind().0);
    let apis = discovery.apis().filter(|api| api.namespaced && !is_event(api));
    apis.filter(|api| seen.insert(api.group_kind())).cloned().collect()
}

/// In the stored version if that is served, since it needs no conversion.
fn kind_of(crd: &Value) -> Vec<ApiResource> {
    let stored = crd.items("spec.versions").iter().find(|version| version.flag("storage"));
    let is_converted = |api: &ApiResource| {
        stored.is_none_or(|stored| {
            object::split_api_version(&api.api_version).1 != stored.text("name")
        })
    };
    Vec::from_iter(ApiResource::defined_by(crd).min_by_key(is_converted))
}

struct ContentsCheck<'a> {
    client: &'a Client,
    live: &'a Value,
    contents: Contents<'a>,
    discovery: &'a Discovery,
    namespace: Option<&'a str>,
}

impl ContentsCheck<'_> {
    /// Few users may list every kind. Where the caller may not, landfall lists as its own user, and
    /// leaves the object's name out of the answer.
    async fn objection_among(&self, api: &ApiResource) -> Result<Option<String>> {
        let cluster = &self.client.cluster;
        let mut found = self.as_user_of(cluster, api, |held| held.to_string()).await;
        if let Some(own) = &cluster.unimpersonated
            && found.as_ref().is_err_and(|error| error.is(ErrorCode::Forbidden))
        {
            found = self.as_user_of(own, api, |held| format!("a {}", held.kind)).await;
        }
        match found {
            // The kind cannot be listed at all, or has just stopped being served.
            Err(Error::Api(api_error)) if matches!(api_error.code, 404 | 405) => Ok(None),
            Err(error) if error.is_api_error() => Ok(Some(format!(
                "the {} that would go with it cannot be listed: {error}",
                api.plural
            ))),
            other => other,
        }
    }

    async fn as_user_of(
        &self,
        cluster: &Cluster,
        api: &ApiResource,
        name: fn(ObjectRef) -> String,
    ) -> Result<Option<String>> {
        let objection = |held: &Value| {
            let matter = self.contents.objection(self.live, held, self.discovery)?;
            Some(format!("{} would go with it, and {matter}", name(ObjectRef::of(held))))
        };
        let find = || cluster.find_by_metadata(api, self.namespace, objection);
        self.client.request(Effect::Reads, retry_for_overload, find).await
    }
}
