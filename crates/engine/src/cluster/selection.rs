//! Which objects a list or a watch asks for.

use landfall_core::kinds::ApiResource;
use landfall_core::object;

use super::ObjectPath;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    pub api: ApiResource,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<String>,
}

impl Selection {
    pub fn all(api: &ApiResource, namespace: &str) -> Self {
        Self {
            api: api.clone(),
            namespace: api.namespaced.then(|| namespace.to_owned()),
            name: None,
            labels: None,
        }
    }

    /// What to watch for one object: its whole namespace, which many jobs can share, unless that
    /// would be large or would hold other people's secrets.
    pub(super) fn around(path: &ObjectPath) -> Self {
        let alone = path.namespace.is_none()
            || matches!(path.api.group_kind(), object::SECRET | object::CONFIG_MAP);
        Self {
            api: path.api.clone(),
            namespace: path.namespace.clone(),
            name: alone.then(|| path.name.clone()),
            labels: None,
        }
    }
}
