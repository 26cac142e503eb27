//! A plan as a value, with all that a job will write and delete.

use std::collections::HashSet;
use std::sync::Arc;

use landfall_core::job::{Change, Inventory, Row, Status};
use landfall_core::object::{Key, ObjectRef};
use landfall_core::plan::BundleDependencies;
use landfall_core::plan::order::Batch;
use serde_json::Value;
use tokio::time::Instant;

use super::Step;
use crate::cluster::Informer;

pub struct Plan {
    /// The objects to apply. A step's position is that of its row in the report.
    pub(crate) steps: Vec<Step>,
    pub(crate) batches: Vec<Batch>,
    pub removals: Removals,
    pub(crate) dependencies: BundleDependencies,
    pub(crate) inventory: Inventory,
    pub(crate) made: Instant,
    /// Whether its hooks are those of an upgrade.
    pub(super) is_upgrade: bool,
    /// Keeps open the watches that the waits will need.
    pub(super) informers: Vec<Arc<Informer>>,
}

/// What a plan does about the objects that it does not apply.
#[derive(Default)]
pub struct Removals {
    /// In the order of deletion.
    pub(crate) deletes: Vec<Delete>,
    /// Objects that are gone or someone else's. They are only removed from the inventory.
    pub(crate) forgotten: Vec<Key>,
    /// Objects that stay in the cluster.
    pub(crate) kept: Vec<Key>,
}

pub(crate) struct Delete {
    /// Its position in the report.
    pub row: usize,
    pub object: ObjectRef,
    /// No other object of that name is deleted.
    pub uid: String,
    /// Deletes of the same rank are sent together.
    pub rank: i64,
}

impl Plan {
    pub(super) fn new(inventory: Inventory) -> Self {
        Self {
            steps: Vec::new(),
            batches: Vec::new(),
            removals: Removals::default(),
            dependencies: BundleDependencies::default(),
            inventory,
            made: Instant::now(),
            is_upgrade: false,
            informers: Vec::new(),
        }
    }

    /// The objects that stay in the release's inventory, though they are not in the job's bundle.
    pub fn leftovers(&self) -> HashSet<Key> {
        let lasting = self.inventory.own.iter().filter(|(_, entry)| !entry.is_hook);
        let mut keys: HashSet<Key> = lasting.map(|(key, _)| key.clone()).collect();
        let applied = self.steps.iter().map(|step| step.path.key());
        let deleted = self.removals.deletes.iter().map(|delete| delete.object.key());
        for key in applied.chain(deleted).chain(self.removals.forgotten.iter().cloned()) {
            keys.remove(&key);
        }
        keys
    }

    /// Whether a delete leaves the release only the objects that it deliberately keeps, and those
    /// of hooks.
    pub fn ends_release(&self) -> bool {
        let mut leftovers = self.leftovers();
        self.removals.kept.iter().for_each(|key| _ = leftovers.remove(key));
        leftovers.is_empty()
    }

    /// Whether `create_namespace` has to create the Namespace.
    pub fn creates_namespace(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.source.is_none() && step.decision.change == Change::Create)
    }

    pub fn manifests_to_write(&self) -> impl Iterator<Item = &Value> {
        let steps = self.steps.iter().filter(|step| step.skip.is_none());
        steps.filter(|step| step.decision.change.writes()).map(|step| &step.desired)
    }

    /// Whether it is a rollback that cannot restore some objects.
    pub fn is_partial_rollback(&self) -> bool {
        self.steps.iter().any(|step| step.cannot_go_back)
    }
}

impl Removals {
    /// The removals that remain to be done. New and resumed plans both take them from the report's
    /// rows, so that nothing is deleted that callers were not shown.
    pub(super) fn of(rows: &[Row]) -> Self {
        let mut removals = Self::default();
        for (row, Row { resource, checkpoint }) in rows.iter().enumerate() {
            if checkpoint.forget {
                removals.forgotten.push(resource.object.key());
            }
            match resource.change {
                Some(Change::Keep) => removals.kept.push(resource.object.key()),
                Some(Change::Delete) if resource.status != Status::Deleted => {
                    removals.deletes.push(Delete {
                        row,
                        object: resource.object.clone(),
                        uid: checkpoint.planned_uid.clone().unwrap_or_default(),
                        rank: checkpoint.rank,
                    })
                }
                _ => {}
            }
        }
        removals
    }
}
