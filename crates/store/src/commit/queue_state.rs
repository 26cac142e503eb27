//! Where an unfinished job stands in the queue.

use std::fmt;

/// An unfinished job's state in the queue. The column `standing` stores it under the names given
/// here.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub(crate) enum QueueState {
    /// Its objects are not known until it has been rendered or restored, which may take long.
    #[strum(serialize = "unrendered")]
    Unrendered,
    /// Its objects are about to be listed.
    #[strum(serialize = "unlisted")]
    NeedsKeys,
    /// Its objects are listed, and it has not been admitted.
    #[strum(serialize = "listed")]
    Waiting,
    /// It has been admitted, and holds its objects.
    #[strum(serialize = "admitted")]
    Locked,
    /// It awaits approval, its parent, its children or its rollback, and blocks no other job.
    #[strum(serialize = "aside")]
    Parked,
}

impl QueueState {
    pub fn stored(self) -> &'static str {
        self.into()
    }
}

/// Formats it as an SQL literal, since a condition on a bound value cannot use a partial index.
impl fmt::Display for QueueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.stored())
    }
}

impl TryFrom<String> for QueueState {
    type Error = strum::ParseError;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        stored.parse()
    }
}
