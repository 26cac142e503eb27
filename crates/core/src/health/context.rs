//! What a caller knows about an object that its fields do not tell.

use serde_json::Value;

use super::rules::Rules;
use crate::object::json;

#[derive(Clone, Copy)]
pub struct HealthContext<'a> {
    pub rules: &'a Rules,
    /// Fingerprints of the parts of the status that predate the job's write. See
    /// [`crate::job::Applied::stale`].
    pub stale: &'a [String],
    /// Whether the kind has a status for a controller to fill in.
    pub has_status: bool,
    /// Whether the object must run to completion, as a hook must.
    pub must_complete: bool,
    /// Whether the manifest itself asks for a suspension. A queue such as Kueue suspends Jobs too.
    pub may_be_suspended: bool,
}

impl HealthContext<'_> {
    pub(super) fn is_stale(&self, part: &Value) -> bool {
        !self.stale.is_empty() && self.stale.contains(&json::fingerprint(part))
    }
}
