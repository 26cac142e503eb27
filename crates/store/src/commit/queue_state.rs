//! Where an unfinished job stands in the queue.

use std::fmt;

use crate::error::Result;

/// An unfinished job's state in the queue. It is stored in the column `standing`, under other
/// names.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub(crate) enum QueueState {
    /// Its objects are not known until it has been rendered or restored, which may take long.
    #[strum(serialize = "unrendered")]
    Unrendered,
    /// Its objects are about to be listed.
    #[strum(serialize = "unlisted")]
    NeedsKeys,
    /// Its objects are listed, and it is not its turn.
    #[strum(serialize = "listed")]
    Waiting,
    /// It has been admitted, and holds its objects.
    #[strum(serialize = "admitted")]
    Locked,
    /// It awaits approval or its child jobs, and is in nobody's way.
    #[strum(serialize = "aside")]
    Parked,
}

impl QueueState {
    pub fn stored(self) -> &'static str {
        self.into()
    }
}

/// As an SQL literal. A partial index does not serve a condition on a bound value.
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
