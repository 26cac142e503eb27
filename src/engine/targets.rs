//! Finds out where the objects that a job names are served.

use std::collections::HashMap;

use futures::StreamExt;
use serde_json::Value;

use super::{CONCURRENCY, Result, Run};
use crate::cluster::{Address, Selection};
use crate::job::{Action, ErrorCode, Failure};
use crate::kinds::{Api, Catalog};
use crate::manifest::{Directives, Manifest};
use crate::object::{self, Key, Object, ObjectRef};
use crate::plan::order::Stage;

/// Where one manifest goes.
pub(super) struct Placement {
    pub address: Address,
    /// Why the cluster cannot take its kind. The address is then a guess.
    pub unknown: Option<Failure>,
}

impl Run {
    pub(super) async fn place(&self, manifests: &[Manifest]) -> Result<Vec<Placement>> {
        let definitions =
            manifests.iter().filter(|manifest| manifest.object.group_kind() == object::CRD);
        let brought: Vec<Api> = definitions.flat_map(|crd| Api::defined_by(&crd.object)).collect();
        let find = |catalog: &Catalog, (api_version, kind): (&str, &str)| {
            let own = brought.iter().find(|api| api.api_version == api_version && api.kind == kind);
            own.or_else(|| catalog.exact(api_version, kind)).cloned()
        };
        let mut apis: HashMap<(&str, &str), Result<Api, Failure>> = HashMap::new();
        let kinds: Vec<(&str, &str)> = manifests
            .iter()
            .map(|manifest| (manifest.object.text("apiVersion"), manifest.object.text("kind")))
            .collect();
        let distinct: std::collections::HashSet<(&str, &str)> = kinds.iter().copied().collect();
        let catalog = self
            .catalog(|catalog| distinct.iter().all(|kind| find(catalog, *kind).is_some()))
            .await?;

        let place = |(manifest, (api_version, kind)): (&Manifest, _)| {
            let api = apis.entry((api_version, kind)).or_insert_with(|| {
                find(&catalog, (api_version, kind))
                    .ok_or_else(|| catalog.explain_missing(api_version, kind))
            });
            let guess = || Api {
                api_version: api_version.to_owned(),
                kind: kind.to_owned(),
                plural: String::new(),
                namespaced: catalog
                    .preferred(manifest.object.group_kind())
                    .is_none_or(|api| api.namespaced),
                has_status: false,
            };
            let namespace = Some(manifest.object.text("metadata.namespace"))
                .filter(|namespace| !namespace.is_empty());
            let address = Address::new(
                &api.clone().unwrap_or_else(|_| guess()),
                namespace.unwrap_or(&self.job.namespace),
                manifest.object.name(),
            );
            Placement { address, unknown: api.as_ref().err().cloned() }
        };
        let placements: Vec<Placement> = manifests.iter().zip(kinds).map(place).collect();
        placements
            .iter()
            .try_for_each(|placement| self.authorize(&placement.address.reference()))?;
        Ok(placements)
    }

    /// Every address that the engine makes passes here, before any request about it.
    pub(super) fn authorize(&self, object: &ObjectRef) -> Result<()> {
        let deletes_namespace =
            self.job.action == Action::Delete && object.group_kind() == object::NAMESPACE;
        let namespace = if deletes_namespace {
            Some(object.name.as_str())
        } else {
            object.namespace.as_deref()
        };
        let allowed = self.grant.scope.check_namespace(namespace);
        allowed.map_err(|why| Failure::new(ErrorCode::Forbidden, why).about(object).into())
    }

    /// What the `resource` options select.
    pub(super) async fn selections(&self) -> Result<Vec<Selection>> {
        let resources: Vec<(&str, Option<&str>)> = (self.options().resources().iter())
            .map(|resource| {
                resource
                    .split_once('/')
                    .map_or((resource.as_str(), None), |(kind, name)| (kind, Some(name)))
            })
            .collect();
        let catalog = self
            .catalog(|catalog| resources.iter().all(|(kind, _)| catalog.by_name(kind).is_ok()))
            .await?;
        let mut selections = Vec::new();
        for (kind, name) in resources {
            let all = Selection::all(catalog.by_name(kind)?, &self.job.namespace);
            self.authorize(
                &Address::new(&all.api, &self.job.namespace, name.unwrap_or("*")).reference(),
            )?;
            let selection = Selection {
                name: name.map(str::to_owned),
                labels: self.options().selector.clone(),
                ..all
            };
            if !selections.contains(&selection) {
                selections.push(selection);
            }
        }
        Ok(selections)
    }

    /// Reads an object on record, in whichever version its kind is served today.
    pub(super) async fn find(&self, object: &ObjectRef) -> Result<Option<(Address, Value)>> {
        self.authorize(object)?;
        let (kind, mut tried) = (object.group_kind(), None);
        // A 404 may only mean that a CRD has stopped serving the version that the cache has.
        for may_be_cached in [true, false] {
            let catalog =
                self.catalog(|catalog| may_be_cached && catalog.preferred(kind).is_some()).await?;
            let Some(api) = catalog
                .exact(&object.api_version, &object.kind)
                .or_else(|| catalog.preferred(kind))
            else {
                if catalog.is_unavailable(kind.0) {
                    return Err(catalog.explain_missing(&object.api_version, &object.kind).into());
                }
                break;
            };
            if tried.replace(api.clone()).as_ref() == Some(api) {
                break;
            }
            let address =
                Address::new(api, object.namespace.as_deref().unwrap_or_default(), &object.name);
            self.authorize(&address.reference())?;
            match self.get(&address).await? {
                Some(live) => return Ok(Some((address, live))),
                None if object::is_built_in(kind.0) => break,
                None => {}
            }
        }
        Ok(None)
    }

    /// The objects that the job names, for the queue. A selector stands for its whole collection.
    pub async fn footprint(&self, manifests: &[Manifest]) -> Result<Vec<Key>> {
        let run = self.with_time_to_look();
        let placements = run.place(manifests).await?;
        // A name that is yet to be generated can clash with none, but its namespace counts.
        let key = |Placement { address, .. }: &Placement| match address.name.as_str() {
            "" => Key { name: format!("generated by {}", self.job.id), ..address.key() },
            _ => address.key(),
        };
        let mut keys: Vec<Key> = placements.iter().map(key).collect();
        // A kind that is unknown now may be there once the jobs ahead have run.
        match run.selections().await {
            Ok(selections) => keys.extend(selections.iter().map(|selection| {
                let (namespace, name) = (selection.namespace.as_deref(), selection.name.as_deref());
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

    /// Whether the bundle has been installed before, by any tool: one of its own objects exists.
    pub(super) async fn is_upgrade(&self, manifests: &[Manifest]) -> Result<bool> {
        let telling = |object: &Value| {
            let is_hook = Directives::of(object).is_ok_and(|directives| directives.hook.is_some());
            // These outlive an uninstall, or are made ahead of an install.
            let lingers = Stage::of(object.group_kind()) == Stage::Foundations
                || crate::manifest::keep_mark(object).is_some();
            !is_hook && !lingers && !object.name().is_empty()
        };
        let placements = self.place(manifests).await?;
        let candidates: Vec<usize> = (0..manifests.len())
            .filter(|&at| placements[at].unknown.is_none() && telling(&manifests[at].object))
            .collect();
        let mut lookups = futures::stream::iter(candidates)
            .map(|at| self.get(&placements[at].address))
            .buffer_unordered(CONCURRENCY);
        while let Some(found) = lookups.next().await {
            match found {
                Ok(Some(_)) => return Ok(true),
                // The plan reports refusals, each with its object.
                Err(error) if !error.is_refusal() => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }
}
