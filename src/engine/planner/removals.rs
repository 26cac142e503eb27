//! Decides what a prune or a delete removes, and what it spares.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Step;
use super::entry::{Entry, describe, refused, with_adoption};
use crate::cluster::Selection;
use crate::engine::{Error, Result, Run, for_each};
use crate::job::{
    Action, Change, Checkpoint, Diff, ErrorCode, Inventory, InventoryEntry, Location, Resource,
    Right, Row, Status,
};
use crate::kinds::ApiResource;
use crate::manifest::{Annotations, HookPhase, Manifest, keep_mark};
use crate::object::{self, Collection, Key, Object, ObjectRef, uses};
use crate::plan::order::{self, Item};
use crate::plan::{diff, removal};
use crate::text::{count, some_of};

struct Candidate<'a> {
    object: ObjectRef,
    source: Option<Location>,
    /// Set if it is deleted for being on record, and not because the caller named it.
    entry: Option<&'a InventoryEntry>,
    rank: i64,
    /// A workload of the bundle that goes on using it, against its manifest.
    user: Option<ObjectRef>,
}

impl<'a> Candidate<'a> {
    fn held(entry: &'a InventoryEntry) -> Self {
        Self {
            object: entry.object.clone(),
            source: None,
            entry: Some(entry),
            rank: entry.rank,
            user: None,
        }
    }

    fn named(object: ObjectRef, source: Option<Location>) -> Self {
        Self {
            rank: order::plain_rank(object.group_kind()),
            object,
            source,
            entry: None,
            user: None,
        }
    }
}

enum PruneDecision {
    Delete(Value),
    Keep(String),
    /// Another object now has its name.
    NotOurs,
    Gone,
}

impl Run {
    pub(super) async fn plan_prune(
        &self,
        steps: &[Step],
        inventory: &Inventory,
    ) -> Result<Vec<Entry>> {
        let wanted: Vec<Key> = steps.iter().map(|step| step.path.key()).collect();
        let is_wanted: HashSet<&Key> = wanted.iter().collect();
        let dropped = inventory
            .own
            .iter()
            .filter(|(key, _)| !is_wanted.contains(key))
            .map(|(_, entry)| entry);
        let (pruned, mut left): (Vec<&InventoryEntry>, Vec<&InventoryEntry>) =
            dropped.partition(|entry| self.is_pruned(entry));
        if !left.is_empty() {
            left.sort_by_key(|entry| entry.object.key());
            let names = some_of(left.iter().map(|entry| &entry.object), 5);
            let warning = format!(
                "the release has {} that the bundle has not ({names}); a deploy with prune=true deletes them",
                count(left.len(), "object")
            );
            self.report.warn(None, &warning);
        }
        let workloads: Vec<&Step> = steps
            .iter()
            .filter(|step| object::pod_spec_path(step.path.api.group_kind()).is_some())
            .collect();
        let candidate = |entry| {
            let candidate = Candidate::held(entry);
            let user = workloads.iter().find(|step| goes_on_using(step, &candidate.object));
            Candidate { user: user.map(|step| step.path.reference()), ..candidate }
        };
        self.plan_removals(pruned.into_iter().map(candidate).collect(), wanted, inventory).await
    }

    /// Whether the job deletes one of its release's objects, should the bundle lack it.
    ///
    /// A rollback removes what came after its revision, not what an earlier deploy left unpruned.
    pub(super) fn is_pruned(&self, entry: &InventoryEntry) -> bool {
        match self.job.action {
            Action::Rollback => {
                self.job.restores_revision.is_some_and(|restored| entry.since_revision > restored)
            }
            _ => self.options().prunes(),
        }
    }

    pub(super) async fn plan_delete(
        &self,
        manifests: &[Manifest],
        inventory: &Inventory,
    ) -> Result<Vec<Entry>> {
        let mut candidates = self.bundled_candidates(manifests).await?;
        for selection in self.selections().await? {
            let names = match &selection.name {
                Some(name) => vec![name.clone()],
                None => self
                    .list(&selection)
                    .await?
                    .iter()
                    .map(|object| object.name().to_owned())
                    .collect(),
            };
            let path =
                |name| crate::cluster::ObjectPath::new(&selection.api, &self.job.namespace, name);
            candidates
                .extend(names.iter().map(|name| Candidate::named(path(name).reference(), None)));
        }
        if self.options().selects_all() && self.options().resources().is_empty() {
            candidates.extend(inventory.own.values().map(Candidate::held));
        }
        let mut seen = HashSet::new();
        candidates.retain(|candidate| seen.insert(candidate.object.key()));
        if candidates.is_empty() {
            self.report.warn(None, "nothing matches, so there is nothing to delete");
        }
        self.plan_removals(candidates, Vec::new(), inventory).await
    }

    async fn bundled_candidates(&self, manifests: &[Manifest]) -> Result<Vec<Candidate<'static>>> {
        let mappings = self.resolve(manifests).await?;
        let (mut candidates, mut details) = (Vec::new(), Vec::new());
        for (manifest, mapping) in manifests
            .iter()
            .zip(mappings)
            .filter(|(manifest, _)| !manifest.object.name().is_empty())
        {
            // A custom kind that is gone has no objects. A built-in one is misspelt or has moved.
            if let Some(unknown) =
                mapping.unknown.filter(|_| object::is_built_in(manifest.object.group_kind().0))
            {
                return Err(unknown.about(&mapping.path.reference()).into());
            }
            let annotations = Annotations::of(&manifest.object).unwrap_or_default();
            if !matches!(annotations.apply_policy, crate::manifest::ApplyPolicy::Skip(_)) {
                candidates.push(Candidate::named(
                    mapping.path.reference(),
                    Some(manifest.source.clone()),
                ));
                details.push((annotations, mapping.path.api.crd_name()));
            }
        }
        let items = candidates.iter().zip(&details).enumerate().map(
            |(index, (candidate, (annotations, crd_name)))| Item {
                index,
                object: &candidate.object,
                annotations,
                hook_phase: HookPhase::During,
                crd_name: crd_name.clone(),
            },
        );
        // Annotations that give no order are no reason not to delete: the kinds still give one.
        for batch in order::batches(&items.collect::<Vec<_>>(), &[]).unwrap_or_default() {
            batch.members.iter().for_each(|&index| candidates[index].rank = batch.rank);
        }
        Ok(candidates)
    }

    async fn plan_removals(
        &self,
        mut candidates: Vec<Candidate<'_>>,
        mut staying: Vec<Key>,
        inventory: &Inventory,
    ) -> Result<Vec<Entry>> {
        candidates.sort_by_cached_key(|candidate| {
            (std::cmp::Reverse(candidate.rank), candidate.object.key())
        });
        let decisions =
            for_each(0..candidates.len(), |index| self.decision(&candidates[index], inventory))
                .await;
        let leaves: HashMap<Key, bool> = (candidates.iter().zip(&decisions))
            .map(|(candidate, decision)| {
                (
                    candidate.object.key(),
                    !matches!(decision, Ok(PruneDecision::Keep(_) | PruneDecision::NotOurs)),
                )
            })
            .collect();
        staying.extend(
            inventory
                .own
                .keys()
                .chain(leaves.keys())
                .filter(|key| leaves.get(key) != Some(&true))
                .cloned(),
        );

        let mut entries = Vec::new();
        for (candidate, decision) in candidates.into_iter().zip(decisions) {
            let mut resource = Resource::new(candidate.object, candidate.source);
            let mut checkpoint = Checkpoint { rank: candidate.rank, ..Checkpoint::default() };
            let (change, note, before) = match decision
                .map_err(|error| error.about(&resource.object))
            {
                Ok(PruneDecision::Delete(live)) => {
                    match self.still_needed(&live, &staying, inventory) {
                        Some(why) => (Change::Keep, Some(why), None),
                        None => {
                            (checkpoint.plan, checkpoint.planned_uid) =
                                (live.uid().to_owned(), Some(live.uid().to_owned()));
                            (Change::Delete, None, Some(diff::visible(&live, false)))
                        }
                    }
                }
                Ok(PruneDecision::Keep(why)) => (Change::Keep, Some(why), None),
                Ok(PruneDecision::NotOurs) => {
                    checkpoint.forget = true;
                    (
                        Change::Keep,
                        Some("someone else has made it since this release applied it".to_owned()),
                        None,
                    )
                }
                Ok(PruneDecision::Gone) => {
                    (checkpoint.forget, resource.status) = (true, Status::Deleted);
                    (Change::Skip, Some("it is already gone".to_owned()), None)
                }
                Err(error) => {
                    entries.push(refused(resource, error.failure().ok_or(error)?));
                    continue;
                }
            };
            (resource.change, resource.validated, resource.message) =
                (Some(change), true, describe(change, note.as_deref()));
            if change == Change::Keep {
                self.report.warn(Some(&resource.object), &resource.message);
            }
            let diff = (change != Change::Skip).then(|| Diff { before, note, ..Diff::default() });
            let entry = (Row { resource, checkpoint }, diff);
            entries.push(if change == Change::Delete {
                with_adoption(entry, inventory)
            } else {
                entry
            });
        }
        Ok(entries)
    }

    async fn decision(
        &self,
        candidate: &Candidate<'_>,
        inventory: &Inventory,
    ) -> Result<PruneDecision> {
        self.check_owner(&candidate.object.key(), inventory)?;
        let (path, live) = match self.find(&candidate.object).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(PruneDecision::Gone),
            // A group that is down must neither stop a deploy nor pass for its objects being gone.
            Err(error)
                if error.is(ErrorCode::ClusterUnavailable)
                    && self.job.action != Action::Delete
                    && self.control.check().is_ok() =>
            {
                return Ok(PruneDecision::Keep(error.to_string()));
            }
            Err(error) => return Err(error),
        };
        let is_ours = match candidate.entry.map(|entry| &entry.uid) {
            None => true,
            Some(Some(uid)) => uid == live.uid(),
            // The write was sent and its answer lost, so the object itself has to tell.
            Some(None) => live
                .items("metadata.managedFields")
                .iter()
                .any(|entry| entry.text("manager") == self.manager(&path)),
        };
        if live.group_kind() == object::NAMESPACE
            && self.grant.scope.namespaces.is_some()
            && !removal::is_plain_namespace(&live)
        {
            let why = "a caller that is limited to namespaces may delete only one that create_namespace made, and that has got no label or annotation since";
            return Err(Error::new(ErrorCode::Forbidden, why));
        }
        let in_use = candidate.user.as_ref().map(|user| {
            format!("{user} still uses it, through a field that another manager keeps")
        });
        Ok(match self.reason_to_keep(&live).await?.or(in_use) {
            _ if !is_ours => PruneDecision::NotOurs,
            Some(why) => PruneDecision::Keep(why),
            None if self.job.action == Action::Rollback
                && candidate.entry.is_some_and(|entry| !entry.created) =>
            {
                PruneDecision::Keep("it was there before the release took it up".to_owned())
            }
            // Only a rollback gets here without the right, and it is still worth doing.
            None if self.job.action.writes() && !self.grant.has(Right::Delete) => {
                PruneDecision::Keep("deleting it takes the right `delete`".to_owned())
            }
            None => PruneDecision::Delete(live),
        })
    }

    pub(in crate::engine) async fn reason_to_keep(&self, live: &Value) -> Result<Option<String>> {
        if let Some(mark) = keep_mark(live) {
            return Ok(Some(format!("it is marked {mark}")));
        }
        let loss = if self.may_delete_data() { None } else { self.loss(live).await? };
        let remedy = match self.job.action {
            Action::Rollback => {
                "no rollback does that, but a prune or a delete with allow_data_loss=true does"
            }
            _ => "pass allow_data_loss=true to allow that",
        };
        Ok(loss.map(|loss| format!("deleting it would delete {loss}; {remedy}")))
    }

    /// The data that would go with an object.
    pub(super) async fn loss(&self, live: &Value) -> Result<Option<String>> {
        let namespace = live.text("metadata.namespace");
        let plain = removal::data_at_stake(live).map(str::to_owned);
        if plain.is_some() || object::is_built_in(live.group_kind().0) {
            return Ok(plain);
        }
        // A cluster-scoped object can own a claim in any namespace.
        let within = |kind, plural| Selection {
            namespace: Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty()),
            ..Selection::all(&ApiResource::well_known(kind, "v1", plural, true), namespace)
        };
        let (claims, sets) = (
            within(object::PVC, "persistentvolumeclaims"),
            within(object::STATEFUL_SET, "statefulsets"),
        );
        match tokio::try_join!(self.list(&claims), self.list(&sets)) {
            Ok((claims, sets)) => Ok(removal::dependent_claim(live, &claims, &sets)
                .map(|claim| format!("the claim {claim}"))),
            Err(error) if error.is_api_error() => {
                Ok(Some("any claims that it owns, which the account may not list".to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    /// No option lets a Namespace or CRD take along what is meant to stay.
    pub(in crate::engine) fn still_needed(
        &self,
        live: &Value,
        staying: &[Key],
        inventory: &Inventory,
    ) -> Option<String> {
        let depends = |collection: &Collection| match live.group_kind() {
            object::NAMESPACE => collection.namespace == live.name(),
            object::CRD => {
                collection.group_kind() == (live.text("spec.group"), live.text("spec.names.kind"))
            }
            _ => false,
        };
        if let Some(key) = staying.iter().find(|key| depends(&key.collection)) {
            return Some(format!("{} {} stays, and would go with it", key.kind(), key.name));
        }
        let key = ObjectRef::of(live).key();
        let shared = key.is_namespace() && inventory.others.contains_key(&key)
            || inventory.used_by_other_releases.iter().any(|collection| depends(collection));
        shared.then(|| "another release still uses it; delete that release first".to_owned())
    }
}

/// Whether a workload will need an object that its manifest does not name.
fn goes_on_using(workload: &Step, object: &ObjectRef) -> bool {
    let needs = |version: &Value| {
        let pod_spec = object::pod_spec_path(version.group_kind()).map(|path| version.at(path));
        pod_spec.is_some_and(|spec| uses::needs(spec, object.group_kind(), &object.name))
    };
    uses::is_usable(object.group_kind())
        && workload.path.namespace == object.namespace
        && workload.result().is_some_and(|result| needs(result) && !needs(&workload.desired))
}
