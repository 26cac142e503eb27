//! A job's objects, counted and put into words.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::resource::{Change, Resource, Status};

/// How many objects have each change, and each good status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub replace: usize,
    pub delete: usize,
    pub unchanged: usize,
    pub keep: usize,
    pub skip: usize,
    /// Taken from another release. Each also counts under its change.
    #[serde(default)]
    pub adopt: usize,
    pub ready: usize,
    pub held: usize,
    pub unverified: usize,
    pub total: usize,
}

impl Summary {
    pub fn of<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Self {
        let mut summary = Self::default();
        for resource in resources {
            summary.total += 1;
            summary.adopt += usize::from(resource.adopted_from.is_some());
            match resource.change {
                Some(Change::Create) => summary.create += 1,
                Some(Change::Update) => summary.update += 1,
                Some(Change::Replace) => summary.replace += 1,
                Some(Change::Delete) => summary.delete += 1,
                Some(Change::Unchanged) => summary.unchanged += 1,
                Some(Change::Keep) => summary.keep += 1,
                Some(Change::Skip) => summary.skip += 1,
                None => {}
            }
            match resource.status {
                Status::Ready => summary.ready += 1,
                Status::Held => summary.held += 1,
                Status::Unverified => summary.unverified += 1,
                _ => {}
            }
        }
        summary
    }

    pub fn has_changes(&self) -> bool {
        self.create + self.update + self.replace + self.delete + self.adopt > 0
    }

    /// `1 to update, 11 unchanged`.
    pub fn planned(&self) -> String {
        self.changes(["to create", "to update", "to replace", "to delete", "to adopt"])
    }

    /// `1 updated, 11 unchanged`.
    pub fn done(&self) -> String {
        self.changes(["created", "updated", "replaced", "deleted", "adopted"])
    }

    fn changes(&self, [create, update, replace, delete, adopt]: [&str; 5]) -> String {
        tally(&[
            (self.create, create),
            (self.update, update),
            (self.replace, replace),
            (self.delete, delete),
            (self.adopt, adopt),
            (self.unchanged, "unchanged"),
            (self.keep, "kept"),
            (self.skip, "skipped"),
        ])
    }
}

impl std::iter::Sum for Summary {
    fn sum<I: Iterator<Item = Self>>(summaries: I) -> Self {
        summaries.fold(Self::default(), |a, b| Self {
            create: a.create + b.create,
            update: a.update + b.update,
            replace: a.replace + b.replace,
            delete: a.delete + b.delete,
            unchanged: a.unchanged + b.unchanged,
            keep: a.keep + b.keep,
            skip: a.skip + b.skip,
            adopt: a.adopt + b.adopt,
            ready: a.ready + b.ready,
            held: a.held + b.held,
            unverified: a.unverified + b.unverified,
            total: a.total + b.total,
        })
    }
}

pub(super) fn tally(counts: &[(usize, &str)]) -> String {
    let parts = counts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<String> = parts.map(|(count, what)| format!("{count} {what}")).collect();
    if parts.is_empty() { "no objects".to_owned() } else { parts.join(", ") }
}
