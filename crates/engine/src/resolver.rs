//! Finds out where the objects that a job names are served.

use std::collections::HashMap;

use landfall_core::job::{ErrorCode, Failure, Job};
use landfall_core::kinds::{ApiResource, Discovery};
use landfall_core::manifest::Manifest;
use landfall_core::object::{self, Key, Object, ObjectRef};
use landfall_core::options::TargetSpec;
use landfall_core::rights::Grant;
use serde_json::Value;

use super::{Client, Error, Result};
use crate::cluster::{ObjectPath, Selection};

/// Where one manifest goes.
pub(super) struct RestMapping {
    pub path: ObjectPath,
    /// Set if the cluster does not serve the kind, with the reason. `path` is then a guess.
    pub unknown: Option<Failure>,
}

/// Turns names into paths, and refuses those outside the caller's scope.
#[derive(Clone)]
pub struct Resolver<'a> {
    pub client: Client,
    pub job: &'a Job,
    pub grant: &'a Grant,
}

impl Resolver<'_> {
    /// See [`Client::for_reads`].
    pub(super) fn for_reads(&self) -> Self {
        Self { client: self.client.for_reads(), ..*self }
    }

    pub(super) async fn resolve(&self, manifests: &[Manifest]) -> Result<Vec<RestMapping>> {
        let definitions =
            manifests.iter().filter(|manifest| manifest.object.group_kind() == object::CRD);
        let brought: Vec<ApiResource> =
            definitions.flat_map(|crd| ApiResource::defined_by(&crd.object)).collect();
        let find = |discovery: &Discovery, (api_version, kind): (&str, &str)| {
            let own = brought.iter().find(|api| api.api_version == api_version && api.kind == kind);
            own.or_else(|| discovery.exact(api_version, kind)).cloned()
        };
        let mut apis: HashMap<(&str, &str), Result<ApiResource, Failure>> = HashMap::new();
        let kinds: Vec<(&str, &str)> = manifests
            .iter()
            .map(|manifest| (manifest.object.text("apiVersion"), manifest.object.text("kind")))
            .collect();
        let distinct: std::collections::HashSet<(&str, &str)> = kinds.iter().copied().collect();
        let discovery = self
            .client
            .discovery(|discovery| distinct.iter().all(|kind| find(discovery, *kind).is_some()))
            .await?;

        let place = |(manifest, (api_version, kind)): (&Manifest, _)| {
            let api = apis.entry((api_version, kind)).or_insert_with(|| {
                find(&discovery, (api_version, kind))
                    .ok_or_else(|| discovery.explain_missing(api_version, kind))
            });
            let guess = || ApiResource {
                api_version: api_version.to_owned(),
                kind: kind.to_owned(),
                plural: String::new(),
                namespaced: discovery
                    .preferred(manifest.object.group_kind())
                    .is_none_or(|api| api.namespaced),
                has_status: false,
            };
            let namespace = Some(manifest.object.text("metadata.namespace"))
                .filter(|namespace| !namespace.is_empty());
            let path = ObjectPath::new(
                &api.clone().unwrap_or_else(|_| guess()),
                namespace.unwrap_or(&self.job.namespace),
                manifest.object.name(),
            );
            RestMapping { path, unknown: api.as_ref().err().cloned() }
        };
        let mappings: Vec<RestMapping> = manifests.iter().zip(kinds).map(place).collect();
        mappings.iter().try_for_each(|mapping| self.authorize(&mapping.path.reference()))?;
        Ok(mappings)
    }

    /// Every path that the engine makes passes here, before any request about it.
    fn authorize(&self, object: &ObjectRef) -> Result<()> {
        let allowed = self.grant.check_object(self.job.action, object);
        allowed.map_err(|forbidden| Error::from(forbidden).about(object))
    }

    /// What the `resource` options select.
    pub(super) async fn selections(&self, targets: &TargetSpec) -> Result<Vec<Selection>> {
        let knows_all = |discovery: &Discovery| {
            targets.resources.iter().all(|resource| discovery.by_name(&resource.kind).is_ok())
        };
        let discovery = self.client.discovery(knows_all).await?;
        let mut selections = Vec::new();
        for resource in &targets.resources {
            let all = Selection::all(discovery.by_name(&resource.kind)?, &self.job.namespace);
            let name = resource.name.as_deref().unwrap_or("*");
            self.authorize(&ObjectPath::new(&all.api, &self.job.namespace, name).reference())?;
            let selection =
                Selection { name: resource.name.clone(), labels: targets.selector.clone(), ..all };
            if !selections.contains(&selection) {
                selections.push(selection);
            }
        }
        Ok(selections)
    }

    /// The objects that the `resource` options select. One that is given by name need not exist.
    pub(super) async fn selected_objects(&self, targets: &TargetSpec) -> Result<Vec<ObjectRef>> {
        let mut objects = Vec::new();
        for selection in self.selections(targets).await? {
            match &selection.name {
                Some(name) => objects
                    .push(ObjectPath::new(&selection.api, &self.job.namespace, name).reference()),
                None => {
                    objects.extend(self.client.list(&selection).await?.iter().map(ObjectRef::of))
                }
            }
        }
        Ok(objects)
    }

    /// Reads an object by reference, in whichever API version its kind is served now.
    pub(super) async fn find(&self, object: &ObjectRef) -> Result<Option<(ObjectPath, Value)>> {
        self.authorize(object)?;
        let kind = object.group_kind();
        let mut tried = None;
        // A 404 may only mean that a CRD has stopped serving the version that the cache has.
        for may_be_cached in [true, false] {
            let discovery = self
                .client
                .discovery(|discovery| may_be_cached && discovery.preferred(kind).is_some())
                .await?;
            let Some(api) = discovery
                .exact(&object.api_version, &object.kind)
                .or_else(|| discovery.preferred(kind))
            else {
                if discovery.is_unavailable(kind.0) {
                    return Err(discovery
                        .explain_missing(&object.api_version, &object.kind)
                        .into());
                }
                break;
            };
            if tried.replace(api.clone()).as_ref() == Some(api) {
                break;
            }
            let path =
                ObjectPath::new(api, object.namespace.as_deref().unwrap_or_default(), &object.name);
            self.authorize(&path.reference())?;
            match self.client.get(&path).await? {
                Some(live) => return Ok(Some((path, live))),
                None if object::is_built_in(kind.0) => break,
                None => {}
            }
        }
        Ok(None)
    }

    /// The objects that the job names, for the queue. A selector stands for its whole collection.
    pub async fn object_keys(
        &self,
        manifests: &[Manifest],
        targets: Option<&TargetSpec>,
    ) -> Result<Vec<Key>> {
        let resolver = self.for_reads();
        let mappings = resolver.resolve(manifests).await?;
        // A name that is yet to be generated clashes with no other, but the queue needs its
        // namespace.
        let key = |RestMapping { path, .. }: &RestMapping| match path.name.as_str() {
            "" => Key { name: format!("generated by {}", self.job.id), ..path.key() },
            _ => path.key(),
        };
        let mut keys: Vec<Key> = mappings.iter().map(key).collect();
        let Some(targets) = targets else { return Ok(keys) };
        // A kind that is unknown now may be there once the jobs ahead have run.
        match resolver.selections(targets).await {
            Ok(selections) => keys.extend(selections.iter().map(|selection| {
                let namespace = selection.namespace.as_deref();
                let name = selection.name.as_deref();
                Key::new(
                    selection.api.group_kind(),
                    namespace.unwrap_or_default(),
                    name.unwrap_or(Key::ANY),
                )
            })),
            Err(error) if error.is(ErrorCode::UnknownKind) => {}
            Err(stop) => return Err(stop),
        }
        Ok(keys)
    }
}
