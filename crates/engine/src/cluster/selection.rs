//! Which objects a list or a watch asks for.

use landfall_core::health::ownership;
use landfall_core::kinds::ApiResource;
use landfall_core::object;
use serde_json::Value;

use super::ObjectPath;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    pub api: ApiResource,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
    /// Only the objects that a custom resource owns, each as its [`ownership::link`].
    pub only_links: bool,
}

impl Selection {
    pub fn all(api: &ApiResource, namespace: &str) -> Self {
        Self {
            api: api.clone(),
            namespace: api.namespaced.then(|| namespace.to_owned()),
            name: None,
            labels: None,
            only_links: false,
        }
    }

    /// Who owns the objects of a kind in a namespace, or with none in the whole cluster.
    pub fn links(api: &ApiResource, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| api.namespaced).map(str::to_owned);
        Self { namespace, only_links: true, ..Self::all(api, "") }
    }

    /// What to watch for one object: its whole namespace, which many jobs can share, unless that
    /// would be large or would hold other people's secrets.
    pub(super) fn around(path: &ObjectPath) -> Self {
        let alone = path.namespace.is_none()
            || matches!(path.api.group_kind(), object::SECRET | object::CONFIG_MAP);
        Self {
            namespace: path.namespace.clone(),
            name: alone.then(|| path.name.clone()),
            ..Self::all(&path.api, "")
        }
    }

    /// What is kept of an object that the server sends, which in a list has no kind.
    pub(super) fn take(&self, mut object: Value) -> Option<Value> {
        object::set(&mut object, "", "apiVersion", self.api.api_version.as_str());
        object::set(&mut object, "", "kind", self.api.kind.as_str());
        if self.only_links { ownership::link(&object) } else { Some(object) }
    }
}
