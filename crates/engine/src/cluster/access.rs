//! Asks a cluster whether a caller's Kubernetes user may read objects, of which landfall has copies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use landfall_core::job::{ErrorCode, Failure};
use landfall_core::kinds::{ApiResource, Discovery};
use landfall_core::object::{self, Object, ObjectRef};
use landfall_core::product::FIELD_MANAGER;
use landfall_core::rights::Grant;
use serde_json::json;

use super::{Cluster, Clusters, Error, ObjectPath, Write};

const TIME_TO_ASK: Duration = Duration::from_secs(15);

/// How much of the stored objects a caller would get to see.
#[derive(Clone, Copy, PartialEq)]
pub enum Exposure {
    /// The caller could deploy the objects to a place where it may read them.
    Whole,
    /// The caller sees the objects with Secrets masked, which then reveal no more than ConfigMaps
    /// do.
    Masked,
    /// The caller sees the logs of the objects' pods.
    Logs,
}

/// A kind in a namespace, as RBAC names it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Resource {
    group: String,
    plural: String,
    subresource: &'static str,
    /// Empty for the cluster scope.
    namespace: String,
}

impl Resource {
    /// The resources of which the caller must be allowed to read at least one. A kind that is not
    /// served is treated as a Secret, since it may be a misspelt one.
    fn guarding(object: &ObjectRef, exposure: Exposure, discovery: &Discovery) -> Vec<Self> {
        let namespace = object.namespace.clone().unwrap_or_default();
        let core = |plural: &str, subresource| Self {
            group: String::new(),
            plural: plural.to_owned(),
            subresource,
            namespace: namespace.clone(),
        };
        let api = discovery.preferred(object.group_kind());
        match (api.filter(|api| api.group_kind() != object::SECRET), exposure) {
            (_, Exposure::Logs) => vec![core("pods", "log")],
            (None, Exposure::Whole) => vec![core("secrets", "")],
            (None, Exposure::Masked) => vec![core("secrets", ""), core("configmaps", "")],
            (Some(api), _) => vec![Self {
                group: api.group_kind().0.to_owned(),
                plural: api.plural.clone(),
                subresource: "",
                namespace: if api.namespaced { namespace.clone() } else { String::new() },
            }],
        }
    }
}

impl Clusters {
    /// A caller that impersonates nobody acts as landfall's own user, so only its scope limits it.
    /// An object with no name stands for all objects of its kind.
    pub async fn check_may_read(
        &self,
        grant: &Grant,
        cluster: &str,
        objects: &[ObjectRef],
        exposure: Exposure,
    ) -> Result<(), Failure> {
        let Some(identity) = grant.impersonate.as_ref().filter(|_| !objects.is_empty()) else {
            return Ok(());
        };
        let user = &identity.user;
        let forbidden = |why: String| Failure::new(ErrorCode::Forbidden, why);
        let connection = self.get(cluster, Some(identity)).ok_or_else(|| {
            forbidden(format!(
                "the cluster {cluster} is not configured, so cannot say what {user} may read"
            ))
        })?;
        let unanswered = |why: String| {
            let message = format!("the cluster {cluster} has not said what {user} may read: {why}");
            Failure::new(ErrorCode::ClusterUnavailable, message)
        };
        let asked =
            tokio::time::timeout(TIME_TO_ASK, connection.first_unreadable(objects, exposure));
        let answer = asked.await.map_err(|_| unanswered("it is too slow; try again".to_owned()))?;
        let Some(Resource { plural, namespace, .. }) =
            answer.map_err(|error| unanswered(error.to_string()))?
        else {
            return Ok(());
        };
        let place = if namespace.is_empty() {
            String::new()
        } else {
            format!("the namespace {namespace} of ")
        };
        Err(forbidden(format!(
            "the caller's Kubernetes user {user} may not get {plural} in {place}the cluster {cluster}"
        )))
    }
}

impl Cluster {
    async fn first_unreadable(
        &self,
        objects: &[ObjectRef],
        exposure: Exposure,
    ) -> Result<Option<Resource>, Error> {
        let discovery = self.discovery(None).await?;
        let mut names: BTreeMap<Vec<Resource>, BTreeSet<&str>> = BTreeMap::new();
        for object in objects {
            let resources = Resource::guarding(object, exposure, &discovery);
            names.entry(resources).or_default().insert(&object.name);
        }
        let checks = names.iter().map(|(resources, names)| self.unless_readable(resources, names));
        let checks = stream::iter(Vec::from_iter(checks)).buffered(self.concurrency());
        let refused: Vec<Option<Resource>> = checks.try_collect().await?;
        Ok(refused.into_iter().flatten().next())
    }

    /// A Role can allow a whole kind, or list its objects by name.
    async fn unless_readable(
        &self,
        resources: &[Resource],
        names: &BTreeSet<&str>,
    ) -> Result<Option<Resource>, Error> {
        for resource in resources {
            if self.may_get(resource, "").await? {
                return Ok(None);
            }
        }
        for name in names {
            if !self.may_get(&resources[0], name).await? {
                return Ok(Some(resources[0].clone()));
            }
        }
        Ok(None)
    }

    async fn may_get(&self, resource: &Resource, name: &str) -> Result<bool, Error> {
        let kind = ("authorization.k8s.io", "SelfSubjectAccessReview");
        let api = ApiResource::cluster_scoped(kind, "v1", "selfsubjectaccessreviews");
        let Resource { group, plural, subresource, namespace } = resource;
        let review = json!({
            "apiVersion": api.api_version,
            "kind": api.kind,
            "spec": {"resourceAttributes": {
                "verb": "get",
                "group": group,
                "resource": plural,
                "subresource": subresource,
                "namespace": namespace,
                "name": name,
            }},
        });
        let path = ObjectPath::new(&api, "", "");
        let reply = self.write(&path, Write::Create, &review, FIELD_MANAGER).await?;
        Ok(reply.object.flag("status.allowed"))
    }
}
