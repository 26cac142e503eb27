//! Decides what a prune or a delete removes, and what it keeps.

use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_core::job::{
    Change, Checkpoint, Diff, ErrorCode, HookPhase, Inventory, InventoryEntry, Location, Resource,
    Row, Status,
};
use landfall_core::kinds::ApiResource;
use landfall_core::manifest::{Annotations, ApplyPolicy, Manifest};
use landfall_core::object::{self, Key, Object, ObjectRef};
use landfall_core::options::{Action, RemovalSpec, TargetSpec};
use landfall_core::plan::contents::Contents;
use landfall_core::plan::guards::{Permissions, Purpose, Users};
use landfall_core::plan::managed_fields::field_manager;
use landfall_core::plan::order::{self, Item};
use landfall_core::plan::{diff, removal};
use landfall_core::text::some_of;
use serde_json::Value;

use super::ownership::check_owner;
use super::rows::{PlannedRow, describe, refused, with_adoption};
use crate::cluster::{ObjectPath, Selection};
use crate::deletion::reason_to_keep;
use crate::{Plan, Resolver, Result, container};

pub(super) struct Candidate<'a> {
    pub object: ObjectRef,
    pub source: Option<Location>,
    /// Set if it is deleted for being in the inventory, and not because the caller named it.
    pub entry: Option<&'a InventoryEntry>,
    pub rank: i64,
    /// A workload of the bundle that goes on using it.
    pub user: Option<ObjectRef>,
}

impl<'a> Candidate<'a> {
    pub fn of_inventory(entry: &'a InventoryEntry) -> Self {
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
    /// A Namespace or a CRD that is kept for what it holds.
    Occupied(String),
    /// Another object now has its name.
    NotOurs,
    Gone,
}

type Decided<'a> = (Candidate<'a>, Result<PruneDecision>);

/// The candidates that are to be deleted, each with its live object.
fn deleted<'a, 'c>(
    decided: &'a [Decided<'c>],
) -> impl Iterator<Item = (&'a Candidate<'c>, &'a Value)> {
    decided.iter().filter_map(|(candidate, decision)| match decision {
        Ok(PruneDecision::Delete(live)) => Some((candidate, live)),
        _ => None,
    })
}

/// Plans a delete, and the prune of any other job.
pub(super) struct RemovalPlanner<'a> {
    resolver: Resolver<'a>,
    spec: RemovalSpec,
    permissions: Permissions,
}

impl<'a> RemovalPlanner<'a> {
    pub fn new(resolver: &Resolver<'a>, spec: RemovalSpec) -> Self {
        let resolver = resolver.for_reads();
        let permissions = Permissions::new(resolver.job, spec, resolver.grant);
        Self { resolver, spec, permissions }
    }

    /// `plan` has the hooks that run around these deletes.
    pub async fn plan_delete(
        &self,
        manifests: &[Manifest],
        targets: &TargetSpec,
        plan: &Plan,
    ) -> Result<Vec<PlannedRow>> {
        let inventory = &plan.inventory;
        let mut candidates = self.bundled_candidates(manifests).await?;
        let named = self.resolver.selected_objects(targets).await?;
        candidates.extend(named.into_iter().map(|object| Candidate::named(object, None)));
        if targets.is_whole_release {
            candidates.extend(inventory.own.values().map(Candidate::of_inventory));
            if inventory.owns_namespace {
                candidates.extend(self.created_namespace().await?);
            }
        }
        let hooks = plan.steps.iter().filter(|step| step.skip.is_none());
        let mut seen: HashSet<Key> = hooks.map(|step| step.path.key()).collect();
        candidates.retain(|candidate| seen.insert(candidate.object.key()));
        if seen.is_empty() {
            self.resolver
                .client
                .report
                .warn(None, "nothing matches, so there is nothing to delete");
        }
        self.plan_removals(candidates, Vec::new(), inventory).await
    }

    /// The Namespace that `create_namespace` created for the release. It is in no inventory, and is
    /// deleted only along with a preview release.
    async fn created_namespace(&self) -> Result<Option<Candidate<'static>>> {
        let api = ApiResource::namespaces();
        let path = ObjectPath::new(&api, "", &self.resolver.job.namespace);
        let live = match self.resolver.client.get(&path).await {
            Ok(live) => live,
            // An account that cannot read Namespaces has made none.
            Err(error) if error.is(ErrorCode::Forbidden) => None,
            Err(error) => return Err(error),
        };
        let manager = field_manager(object::NAMESPACE, self.resolver.job.release_id().as_ref());
        let Some(live) =
            live.filter(|live| removal::is_created_by(live, |creator| creator == manager))
        else {
            return Ok(None);
        };
        if !removal::is_plain_namespace(&live)
            && let Err(why) = self.resolver.grant.check_delete_of_configured_namespace()
        {
            self.resolver.client.report.warn(Some(&path.reference()), &format!("kept: {why}"));
            return Ok(None);
        }
        Ok(Some(Candidate::named(path.reference(), None)))
    }

    async fn bundled_candidates(&self, manifests: &[Manifest]) -> Result<Vec<Candidate<'static>>> {
        let mappings = self.resolver.resolve(manifests).await?;
        let mut candidates = Vec::new();
        let mut details = Vec::new();
        for (manifest, mapping) in manifests
            .iter()
            .zip(mappings)
            .filter(|(manifest, _)| !manifest.object.name().is_empty())
        {
            // An unknown custom kind has no objects to delete. An unknown built-in kind is
            // misspelt, or has moved to another API version.
            if let Some(unknown) = mapping.unknown
                && object::is_built_in(manifest.object.group_kind().0)
            {
                return Err(unknown.about(&mapping.path.reference()).into());
            }
            let annotations = Annotations::of(&manifest.object).unwrap_or_default();
            if !matches!(annotations.apply_policy, ApplyPolicy::Skip(_)) {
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
        // If the annotations give no valid order, the delete goes ahead in the order of the kinds.
        for batch in order::batches(&items.collect::<Vec<_>>(), &[]).unwrap_or_default() {
            batch.members.iter().for_each(|&index| candidates[index].rank = batch.rank);
        }
        Ok(candidates)
    }

    pub async fn plan_removals(
        &self,
        candidates: Vec<Candidate<'_>>,
        staying: Vec<Key>,
        inventory: &Inventory,
    ) -> Result<Vec<PlannedRow>> {
        let mut decided = self.decide_all(candidates, inventory).await;
        let claims = self.claims_that_go_along(&decided, inventory).await?;
        decided.extend(self.decide_all(claims, inventory).await);
        decided.sort_by_cached_key(|(candidate, _)| {
            (std::cmp::Reverse(candidate.rank), candidate.object.key())
        });
        self.keep_occupied(&mut decided, staying, inventory).await?;

        let mut planned = Vec::new();
        for (candidate, decision) in decided {
            let mut resource = Resource::new(candidate.object, candidate.source);
            let mut checkpoint = Checkpoint { rank: candidate.rank, ..Checkpoint::default() };
            let (change, note, before) = match decision
                .map_err(|error| error.about(&resource.object))
            {
                Ok(PruneDecision::Delete(live)) => {
                    checkpoint.plan = live.uid().to_owned();
                    checkpoint.planned_uid = Some(live.uid().to_owned());
                    (Change::Delete, None, Some(diff::visible(&live)))
                }
                Ok(PruneDecision::Keep(why)) => (Change::Keep, Some(why), None),
                Ok(PruneDecision::Occupied(why)) => {
                    checkpoint.is_occupied = true;
                    (Change::Keep, Some(why), None)
                }
                Ok(PruneDecision::NotOurs) => {
                    checkpoint.forget = true;
                    (
                        Change::Keep,
                        Some("someone else has made it since this release applied it".to_owned()),
                        None,
                    )
                }
                Ok(PruneDecision::Gone) => {
                    checkpoint.forget = true;
                    resource.status = Status::Deleted;
                    (Change::Skip, Some("it is already gone".to_owned()), None)
                }
                Err(error) => {
                    planned.push(refused(resource, error.failure().ok_or(error)?));
                    continue;
                }
            };
            resource.change = Some(change);
            resource.validated = true;
            resource.message = describe(change, note.as_deref());

            let diff = (change != Change::Skip).then(|| Diff { before, note, ..Diff::default() });
            let row = (Row { resource, checkpoint }, diff);
            planned.push(if change == Change::Delete {
                with_adoption(row, inventory)
            } else {
                row
            });
        }
        self.warn_of_kept(&planned);
        Ok(planned)
    }

    async fn decide_all<'c>(
        &self,
        candidates: Vec<Candidate<'c>>,
        inventory: &Inventory,
    ) -> Vec<Decided<'c>> {
        let decide = |index: usize| self.decision(&candidates[index], inventory);
        let decisions = self.resolver.client.for_each(0..candidates.len(), decide).await;
        candidates.into_iter().zip(decisions).collect()
    }

    /// The claims of StatefulSets that are deleted along with their Namespace, or with a preview.
    /// Such claims are in no inventory, and would look like someone else's once their StatefulSet
    /// is gone.
    async fn claims_that_go_along(
        &self,
        decided: &[Decided<'_>],
        inventory: &Inventory,
    ) -> Result<Vec<Candidate<'static>>> {
        if !self.spec.allow_data_loss {
            return Ok(Vec::new());
        }
        let ends_preview =
            inventory.is_preview && self.resolver.job.options.selects_whole_release();
        let of_kind = |kind| deleted(decided).filter(move |(_, live)| live.group_kind() == kind);
        let known: HashSet<Key> =
            decided.iter().map(|(candidate, _)| candidate.object.key()).collect();
        let api = ApiResource::persistent_volume_claims();
        let mut claims = Vec::new();
        for (set, live) in Vec::from_iter(of_kind(object::STATEFUL_SET)) {
            let namespace = live.text("metadata.namespace");
            let around = of_kind(object::NAMESPACE).find(|(_, live)| live.name() == namespace);
            if around.is_none() && !ends_preview {
                continue;
            }
            // Delete them after the pods that mount them, and before their Namespace's contents are
            // checked.
            let rank = around.map_or(i64::MAX, |(around, _)| around.rank + 1).min(set.rank - 1);
            let listed =
                self.resolver.client.list_if_allowed(&Selection::all(&api, namespace)).await?;
            let made = listed.iter().filter(|claim| removal::has_made_claim(live, claim));
            let made = made.map(ObjectRef::of).filter(|claim| !known.contains(&claim.key()));
            claims.extend(made.map(|claim| Candidate { rank, ..Candidate::named(claim, None) }));
        }
        Ok(claims)
    }

    /// Keeps each Namespace or CRD that holds something which must stay. That is known only once
    /// all else is decided. `staying` are the bundle's objects.
    async fn keep_occupied(
        &self,
        decided: &mut [Decided<'_>],
        mut staying: Vec<Key>,
        inventory: &Inventory,
    ) -> Result<()> {
        let leaves = |(candidate, decision): &Decided<'_>| {
            let stays = matches!(decision, Ok(PruneDecision::Keep(_) | PruneDecision::NotOurs));
            (candidate.object.key(), !stays)
        };
        let leaves: HashMap<Key, bool> = decided.iter().map(leaves).collect();
        let known = inventory.own.keys().chain(leaves.keys());
        staying.extend(known.filter(|key| leaves.get(key) != Some(&true)).cloned());
        let leaving = &deleted(decided).map(|(_, live)| live.uid().to_owned()).collect();
        let is_named = self.resolver.job.deletes_by_name();
        let contents = Contents { leaving, staying: &staying, inventory, is_named };

        for (_, decision) in decided {
            if let Ok(PruneDecision::Delete(live)) = decision
                && let Some(why) =
                    Box::pin(container::objection(&self.resolver.client, live, contents)).await?
            {
                *decision = Ok(PruneDecision::Occupied(why));
            }
        }
        Ok(())
    }

    /// Many objects that stay for the same reason, such as a chart's CRDs, share one warning.
    fn warn_of_kept(&self, planned: &[PlannedRow]) {
        const MOST_ALONE: usize = 3;
        let mut by_reason: BTreeMap<&str, Vec<&ObjectRef>> = BTreeMap::new();
        for (Row { resource, .. }, _) in
            planned.iter().filter(|(row, _)| row.resource.change == Some(Change::Keep))
        {
            by_reason.entry(&resource.message).or_default().push(&resource.object);
        }
        for (message, objects) in by_reason {
            if objects.len() > MOST_ALONE {
                self.resolver
                    .client
                    .report
                    .warn(None, &format!("{}, each {message}", some_of(objects, MOST_ALONE)));
            } else {
                objects
                    .into_iter()
                    .for_each(|object| self.resolver.client.report.warn(Some(object), message));
            }
        }
    }

    async fn decision(
        &self,
        candidate: &Candidate<'_>,
        inventory: &Inventory,
    ) -> Result<PruneDecision> {
        // A deleted release may still list an object that another release now owns.
        let key = candidate.object.key();
        if let Some(owner) = inventory
            .other_owner(&key)
            .filter(|_| candidate.entry.is_some_and(|entry| !entry.is_owned))
        {
            return Ok(PruneDecision::Keep(format!("it belongs to the release {owner}")));
        }
        check_owner(&key, inventory, self.spec)?;
        let (path, live) = match self.resolver.find(&candidate.object).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(PruneDecision::Gone),
            // An API group that is down must not stop a deploy, nor be taken to mean that its
            // objects are gone.
            Err(error)
                if error.is(ErrorCode::ClusterUnavailable)
                    && self.resolver.job.action != Action::Delete
                    && self.resolver.client.control.check().is_ok() =>
            {
                return Ok(PruneDecision::Keep(error.to_string()));
            }
            Err(error) => return Err(error),
        };
        let is_ours = match candidate.entry.map(|entry| &entry.uid) {
            None => true,
            Some(Some(uid)) => uid == live.uid(),
            // No uid was stored, since the answer to the write was lost. The field managers show
            // whether this release wrote the object.
            Some(None) => {
                let manager =
                    field_manager(path.api.group_kind(), self.resolver.job.release_id().as_ref());
                live.items("metadata.managedFields")
                    .iter()
                    .any(|entry| entry.text("manager") == manager)
            }
        };
        if live.group_kind() == object::NAMESPACE && !removal::is_plain_namespace(&live) {
            self.resolver.grant.check_delete_of_configured_namespace()?;
        }
        if !is_ours {
            return Ok(PruneDecision::NotOurs);
        }
        let users = Users {
            workload: candidate.user.as_ref(),
            predates_release: candidate.entry.is_some_and(|entry| !entry.created),
            ..Users::default()
        };
        Ok(
            match reason_to_keep(
                &self.resolver.client,
                &live,
                Purpose::Remove(users),
                self.permissions,
            )
            .await?
            {
                Some(why) => PruneDecision::Keep(why),
                None => PruneDecision::Delete(live),
            },
        )
    }
}
