//! What is stored with a release's revisions.

use landfall_core::job::{Event, Job, JobId};
use landfall_core::keyring::SealedBundle;
use sqlx::FromRow;

use crate::commit::NewJob;

/// One writing job of a release.
#[derive(Clone, Debug, FromRow)]
pub struct Revision {
    #[sqlx(try_from = "String")]
    pub job: JobId,
    #[sqlx(try_from = "i64")]
    pub number: u32,
    pub has_succeeded: bool,
    pub is_delete: bool,
    /// False for `action=apply`.
    pub has_waited: bool,
    /// [`Snapshot::content`], unless an earlier version of landfall made the revision.
    pub content: Option<String>,
}

impl Revision {
    /// Whether its bundle and its leftovers together are all that the release had.
    pub fn is_complete(&self) -> bool {
        self.has_succeeded && self.content.is_some()
    }
}

/// What is stored with a revision, so that the whole release can be restored as it stood.
#[derive(Clone)]
pub struct Snapshot {
    /// A keyed digest, equal for revisions whose releases consist of the same manifests.
    pub content: String,
    /// The manifests of the objects in the inventory that the revision's own bundle lacks.
    pub leftovers: Option<SealedBundle>,
    pub leftovers_size: usize,
    /// Whether its `create_namespace` finds no Namespace.
    pub creates_namespace: bool,
}

#[derive(Clone)]
pub struct ImportedRevision {
    /// A job that stands for the other tool's deploy, with its bundle.
    pub new: NewJob,
    /// The same job at its end, with its revision.
    pub finished: Job,
    pub done: Event,
    /// [`Snapshot::content`].
    pub content: String,
}
