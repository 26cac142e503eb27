//! Decides what a prune or a delete removes, and what it spares.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Step;
use super::entry::{Entry, describe, refused, with_adoption};
use crate::cluster::Selection;
use crate::engine::{Error, Result, Run, for_each};
use crate::job::{
    Action, Change, Checkpoint, Diff, ErrorCode, Holding, Ledger, Resource, Right, Row, Source,
    Status,
};
use crate::kinds::Api;
use crate::manifest::{Directives, Manifest, Moment, keep_mark};
use crate::object::{self, Key, Object, ObjectRef, uses};
use crate::plan::order::{self, Item};
use crate::plan::{diff, removal};
use crate::text::{count, some_of};

struct Candidate<'a> {
    object: ObjectRef,
    source: Option<Source>,
    /// Set if it is deleted for being on record, and not because the caller named it.
    holding: Option<&'a Holding>,
    rank: i64,
    /// A workload of the bundle that goes on using it, against its manifest.
    user: Option<ObjectRef>,
}

impl<'a> Candidate<'a> {
    fn held(holding: &'a Holding) -> Self {
        Self {
            object: holding.object.clone(),
            source: None,
            holding: Some(holding),
            rank: holding.rank,
            user: None,
        }
    }

    fn named(object: ObjectRef, source: Option<Source>) -> Self {
        Self {
            rank: order::plain_rank(object.group_kind()),
            object,
            source,
            holding: None,
            user: None,
        }
    }
}

enum Fate {
    Delete(Value),
    Keep(String),
    /// Another object now has its name.
    NotOurs,
    Gone,
}

impl Run {
    pub(super) async fn plan_prune(&self, steps: &[Step], ledger: &Ledger) -> Result<Vec<Entry>> {
        let wanted: Vec<Key> = steps.iter().map(|step| step.address.key()).collect();
        let is_wanted: HashSet<&Key> = wanted.iter().collect();
        let dropped = ledger
            .own
            .iter()
            .filter(|(key, _)| !is_wanted.contains(key))
            .map(|(_, holding)| holding);
        let (pruned, mut left): (Vec<&Holding>, Vec<&Holding>) =
            dropped.partition(|holding| self.is_pruned(holding));
        if !left.is_empty() {
            left.sort_by_key(|holding| holding.object.key());
            let names = some_of(left.iter().map(|holding| &holding.object), 5);
            let warning = format!(
                "the release has {} that the bundle has not ({names}); a deploy with prune=true deletes them",
                count(left.len(), "object")
            );
            self.report.warn(None, &warning);
        }
        let workloads: Vec<&Step> = steps
            .iter()
            .filter(|step| object::pod_spec_path(step.address.api.group_kind()).is_some())
            .collect();
        let candidate = |holding| {
            let candidate = Candidate::held(holding);
            let user = workloads.iter().find(|step| goes_on_using(step, &candidate.object));
            Candidate { user: user.map(|step| step.address.reference()), ..candidate }
        };
        self.plan_removals(pruned.into_iter().map(candidate).collect(), wanted, ledger).await
    }

    /// Whether the job deletes one of its release's objects, should the bundle lack it.
    ///
    /// A rollback removes what came after its revision, not what an earlier deploy left unpruned.
    pub(super) fn is_pruned(&self, holding: &Holding) -> bool {
        match self.job.action {
            Action::Rollback => {
                self.job.restores_revision.is_some_and(|restored| holding.since_revision > restored)
            }
            _ => self.options().prunes(),
        }
    }

    pub(super) async fn plan_delete(
        &self,
        manifests: &[Manifest],
        ledger: &Ledger,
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
            let address =
                |name| crate::cluster::Address::new(&selection.api, &self.job.namespace, name);
            candidates
                .extend(names.iter().map(|name| Candidate::named(address(name).reference(), None)));
        }
        if self.options().selects_all() && self.options().resources().is_empty() {
            candidates.extend(ledger.own.values().map(Candidate::held));
        }
        let mut seen = HashSet::new();
        candidates.retain(|candidate| seen.insert(candidate.object.key()));
        if candidates.is_empty() {
            self.report.warn(None, "nothing matches, so there is nothing to delete");
        }
        self.plan_removals(candidates, Vec::new(), ledger).await
    }

    async fn bundled_candidates(&self, manifests: &[Manifest]) -> Result<Vec<Candidate<'static>>> {
        let placements = self.place(manifests).await?;
        let (mut candidates, mut details) = (Vec::new(), Vec::new());
        for (manifest, placement) in manifests
            .iter()
            .zip(placements)
            .filter(|(manifest, _)| !manifest.object.name().is_empty())
        {
            // A custom kind that is gone has no objects. A built-in one is misspelt or has moved.
            if let Some(unknown) =
                placement.unknown.filter(|_| object::is_built_in(manifest.object.group_kind().0))
            {
                return Err(unknown.about(&placement.address.reference()).into());
            }
            let directives = Directives::of(&manifest.object).unwrap_or_default();
            if !matches!(directives.handling, crate::manifest::Handling::Skip(_)) {
                candidates.push(Candidate::named(
                    placement.address.reference(),
                    Some(manifest.source.clone()),
                ));
                details.push((directives, placement.address.api.crd_name()));
            }
        }
        let items = candidates.iter().zip(&details).enumerate().map(
            |(index, (candidate, (directives, crd_name)))| Item {
                index,
                object: &candidate.object,
                directives,
                moment: Moment::During,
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
        ledger: &Ledger,
    ) -> Result<Vec<Entry>> {
        candidates.sort_by_cached_key(|candidate| {
            (std::cmp::Reverse(candidate.rank), candidate.object.key())
        });
        let fates =
            for_each(0..candidates.len(), |index| self.fate(&candidates[index], ledger)).await;
        let leaves: HashMap<Key, bool> = (candidates.iter().zip(&fates))
            .map(|(candidate, fate)| {
                (candidate.object.key(), !matches!(fate, Ok(Fate::Keep(_) | Fate::NotOurs)))
            })
            .collect();
        staying.extend(
            ledger
                .own
                .keys()
                .chain(leaves.keys())
                .filter(|key| leaves.get(key) != Some(&true))
                .cloned(),
        );

        let mut entries = Vec::new();
        for (candidate, fate) in candidates.into_iter().zip(fates) {
            let mut resource = Resource::new(candidate.object, candidate.source);
            let mut checkpoint = Checkpoint { rank: candidate.rank, ..Checkpoint::default() };
            let (change, note, before) = match fate.map_err(|error| error.about(&resource.object)) {
                Ok(Fate::Delete(live)) => match self.still_needed(&live, &staying, ledger) {
                    Some(why) => (Change::Keep, Some(why), None),
                    None => {
                        (checkpoint.plan, checkpoint.planned_uid) =
                            (live.uid().to_owned(), Some(live.uid().to_owned()));
                        (Change::Delete, None, Some(diff::visible(&live, false)))
                    }
                },
                Ok(Fate::Keep(why)) => (Change::Keep, Some(why), None),
                Ok(Fate::NotOurs) => {
                    checkpoint.forget = true;
                    (
                        Change::Keep,
                        Some("someone else has made it since this release applied it".to_owned()),
                        None,
                    )
                }
                Ok(Fate::Gone) => {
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
                with_adoption(entry, ledger)
            } else {
                entry
            });
        }
        Ok(entries)
    }

    async fn fate(&self, candidate: &Candidate<'_>, ledger: &Ledger) -> Result<Fate> {
        self.check_owner(&candidate.object.key(), ledger)?;
        let (address, live) = match self.find(&candidate.object).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Fate::Gone),
            // A group that is down must neither stop a deploy nor pass for its objects being gone.
            Err(error)
                if error.is(ErrorCode::ClusterUnavailable)
                    && self.job.action != Action::Delete
                    && self.control.check().is_ok() =>
            {
                return Ok(Fate::Keep(error.to_string()));
            }
            Err(error) => return Err(error),
        };
        let is_ours = match candidate.holding.map(|holding| &holding.uid) {
            None => true,
            Some(Some(uid)) => uid == live.uid(),
            // The write was sent and its answer lost, so the object itself has to tell.
            Some(None) => live
                .items("metadata.managedFields")
                .iter()
                .any(|entry| entry.text("manager") == self.manager(&address)),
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
            _ if !is_ours => Fate::NotOurs,
            Some(why) => Fate::Keep(why),
            None if self.job.action == Action::Rollback
                && candidate.holding.is_some_and(|holding| !holding.created) =>
            {
                Fate::Keep("it was there before the release took it up".to_owned())
            }
            // Only a rollback gets here without the right, and it is still worth doing.
            None if self.job.action.writes() && !self.grant.has(Right::Delete) => {
                Fate::Keep("deleting it takes the right `delete`".to_owned())
            }
            None => Fate::Delete(live),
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
            ..Selection::all(&Api::well_known(kind, "v1", plural, true), namespace)
        };
        let (claims, sets) = (
            within(object::CLAIM, "persistentvolumeclaims"),
            within(object::STATEFUL_SET, "statefulsets"),
        );
        match tokio::try_join!(self.list(&claims), self.list(&sets)) {
            Ok((claims, sets)) => Ok(removal::dependent_claim(live, &claims, &sets)
                .map(|claim| format!("the claim {claim}"))),
            Err(error) if error.is_refusal() => {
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
        ledger: &Ledger,
    ) -> Option<String> {
        let (namespace, kind) = (
            format!("/{}", live.name()),
            format!("{}/{}/", live.text("spec.group"), live.text("spec.names.kind")),
        );
        let depends = |collection: &str| match live.group_kind() {
            object::NAMESPACE => collection.ends_with(&namespace),
            object::CRD => collection.starts_with(&kind),
            _ => false,
        };
        if let Some(key) = staying.iter().find(|key| depends(&key.collection)) {
            return Some(format!("{} {} stays, and would go with it", key.kind(), key.name));
        }
        let key = ObjectRef::of(live).key();
        let shared = key.is_namespace() && ledger.others.contains_key(&key)
            || ledger.occupied.iter().any(|collection| depends(collection));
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
        && workload.address.namespace == object.namespace
        && workload.result().is_some_and(|result| needs(result) && !needs(&workload.desired))
}
