//! What names an object, and the kinds that landfall knows by name.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Object;

pub type GroupKind<'a> = (&'a str, &'a str);

pub const CANARY: GroupKind = ("flagger.app", "Canary");
pub const PVC: GroupKind = ("", "PersistentVolumeClaim");
pub const CONFIG_MAP: GroupKind = ("", "ConfigMap");
pub const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const CRON_JOB: GroupKind = ("batch", "CronJob");
pub const DAEMON_SET: GroupKind = ("apps", "DaemonSet");
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const JOB: GroupKind = ("batch", "Job");
pub const LIMIT_RANGE: GroupKind = ("", "LimitRange");
pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const NODE: GroupKind = ("", "Node");
pub const POD: GroupKind = ("", "Pod");
pub const REPLICA_SET: GroupKind = ("apps", "ReplicaSet");
pub const REPLICATION_CONTROLLER: GroupKind = ("", "ReplicationController");
pub const RESOURCE_QUOTA: GroupKind = ("", "ResourceQuota");
pub const ROLLOUT: GroupKind = ("argoproj.io", "Rollout");
pub const SECRET: GroupKind = ("", "Secret");
pub const SERVICE: GroupKind = ("", "Service");
pub const SERVICE_ACCOUNT: GroupKind = ("", "ServiceAccount");
pub const STATEFUL_SET: GroupKind = ("apps", "StatefulSet");
pub const PV: GroupKind = ("", "PersistentVolume");
pub const VOLUME_ATTACHMENT: GroupKind = ("storage.k8s.io", "VolumeAttachment");
pub const WORKFLOW: GroupKind = ("argoproj.io", "Workflow");

pub const TEKTON: &str = "tekton.dev";
pub const ADMISSION: &str = "admissionregistration.k8s.io";

/// The kinds whose objects are, or directly run, pods.
pub const WORKLOADS: [GroupKind; 8] =
    [DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, REPLICATION_CONTROLLER, JOB, POD, ROLLOUT];

pub fn is_workload(kind: GroupKind<'_>) -> bool {
    WORKLOADS.contains(&kind)
}

/// Whether creating an object of this kind again would do its work again.
pub fn runs_once(kind: GroupKind<'_>) -> bool {
    matches!(kind, JOB | POD | WORKFLOW | (TEKTON, "PipelineRun" | "TaskRun"))
}

/// Whether a custom kind's name suggests that its objects run to an end.
pub fn is_named_as_a_run((group, kind): GroupKind<'_>) -> bool {
    let endings = ["Run", "Job", "Workflow", "Backup", "Restore", "Migration", "Experiment"];
    !is_built_in(group) && endings.iter().any(|ending| kind.ends_with(ending))
}

/// Whether Kubernetes itself serves this group. A `.k8s.io` suffix does not say so: the Gateway
/// and snapshot APIs are custom resources.
pub fn is_built_in(group: &str) -> bool {
    const GROUPS: [&str; 16] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| GROUPS.contains(&name))
}

/// Splits `apps/v1` into group and version. The core group is empty.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// A Kubernetes object, by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ObjectRef {
    #[schema(example = "apps/v1")]
    pub api_version: String,
    #[schema(example = "Deployment")]
    pub kind: String,
    /// Null for a cluster-scoped object.
    #[schema(example = "shop")]
    pub namespace: Option<String>,
    #[schema(example = "web")]
    pub name: String,
}

impl ObjectRef {
    pub fn of(object: &Value) -> Self {
        let namespace = object.text("metadata.namespace");
        Self {
            api_version: object.text("apiVersion").to_owned(),
            kind: object.text("kind").to_owned(),
            namespace: (!namespace.is_empty()).then(|| namespace.to_owned()),
            name: object.name().to_owned(),
        }
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        (split_api_version(&self.api_version).0, &self.kind)
    }

    pub fn key(&self) -> Key {
        let namespace = self.namespace.as_deref().unwrap_or_default();
        Key::new(self.group_kind(), namespace, &self.name)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// The objects of one kind in one namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Collection {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
}

impl Collection {
    /// Stands for every kind, or every namespace.
    const ALL: &str = "*";

    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.group, &self.kind)
    }

    fn of_namespace(name: &str) -> Self {
        Key::new(("", Self::ALL), name, "").collection
    }

    /// A wildcard collection for all objects in a Namespace, or all objects of a CRD's kind. `None`
    /// for any other object.
    pub fn held_by(container: &Value) -> Option<Self> {
        match container.group_kind() {
            NAMESPACE => Some(Self::of_namespace(container.name())),
            CRD => {
                let kind = (container.text("spec.group"), container.text("spec.names.kind"));
                Some(Key::new(kind, Self::ALL, "").collection)
            }
            _ => None,
        }
    }

    /// [`Self::held_by`] of this collection's Namespace and of its CRD, if it has them.
    pub fn containers(&self) -> impl Iterator<Item = Self> + use<> {
        let namespace = (!self.namespace.is_empty()).then(|| Self::of_namespace(&self.namespace));
        let definition = (!is_built_in(&self.group))
            .then(|| Self { namespace: Self::ALL.to_owned(), ..self.clone() });
        namespace.into_iter().chain(definition)
    }
}

/// `group/Kind/namespace`, which is how it is stored. None of the three can hold a slash.
impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.group, self.kind, self.namespace)
    }
}

impl TryFrom<String> for Collection {
    type Error = &'static str;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        match stored.splitn(3, '/').collect::<Vec<_>>()[..] {
            [group, kind, namespace] => Ok(Key::new((group, kind), namespace, "").collection),
            _ => Err("expected group/Kind/namespace"),
        }
    }
}

/// An object's identity within a cluster. The API version is no part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub collection: Collection,
    pub name: String,
}

impl Key {
    /// The name that stands for every object of a collection.
    pub const ANY: &str = "";

    pub fn new((group, kind): GroupKind<'_>, namespace: &str, name: &str) -> Self {
        let collection = Collection {
            group: group.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
        };
        Self { collection, name: name.to_owned() }
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        self.collection.group_kind()
    }

    pub fn kind(&self) -> &str {
        &self.collection.kind
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.collection.namespace
    }

    /// Like [`Collection::containers`], but a Namespace also counts as being inside itself.
    pub fn containers(&self) -> impl Iterator<Item = Collection> + use<> {
        let own = self.is_namespace().then(|| Collection::of_namespace(&self.name));
        self.collection.containers().chain(own)
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == NAMESPACE && self.namespace().is_empty()
    }
}

/// Whether a name can be one segment of an API path. The length limit lets a group, a kind, a
/// namespace and a name fit together in one entry of a PostgreSQL index.
pub fn is_addressable(name: &str) -> bool {
    name.len() <= 500
        && !matches!(name, "" | "." | "..")
        && !name.contains(|c: char| c.is_control() || "/%".contains(c))
}
