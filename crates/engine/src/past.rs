//! What a job knows of its release's earlier revisions.

use std::collections::HashSet;

use landfall_core::manifest::Manifest;
use landfall_core::object::{CRD, Key, Object};

use super::HelmRecord;

/// Only charts, hooks and `take_over=helm` need it. For any other job it is left empty.
#[derive(Default)]
pub struct Past {
    /// The number of the newest revision, or 0.
    pub last_revision: u32,
    /// Whether a revision has succeeded since the release was made or last deleted.
    pub has_served: bool,
    /// The manifests of the last such revision, or else of the last one that failed.
    pub manifests: Vec<Manifest>,
    /// What failed attempts at an install have created. It does not make the next one an upgrade.
    pub made_by_failed_installs: HashSet<Key>,
    /// The hooks that have succeeded in an install or a delete which then failed.
    pub finished_hooks: HashSet<Key>,
    pub helm: Option<HelmRecord>,
}

impl Past {
    /// Whether `manifests` are what Helm has deployed, in a release that has no revision yet.
    pub fn is_imported(&self) -> bool {
        self.helm.as_ref().is_some_and(|record| record.deployed.is_some())
    }

    /// For a job with a bundle of its own, of which the other manifests would be one more copy.
    pub fn keep_only_what_plans_read(&mut self) {
        self.manifests
            .retain(|manifest| manifest.object.group_kind() == CRD || manifest.hook().is_some());
    }

    pub fn delete_hooks(&self) -> Vec<Manifest> {
        self.manifests.iter().filter(|manifest| manifest.is_delete_hook()).cloned().collect()
    }
}
