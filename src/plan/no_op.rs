//! Recognises an apply that has been seen to change nothing.

use serde_json::Value;

use crate::object::{Object, json};

/// A digest of all that the outcome of an apply follows from, but for the server's own settings:
/// the manifest, its manager, and the live object with the owners of its fields.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NoOp([u8; 16]);

impl NoOp {
    /// `shown` is what a diff shows of `live`. So a controller's reports make no difference, and
    /// anything else does.
    pub fn of(desired: &Value, manager: &str, live: &Value, shown: &Value) -> Self {
        let owners = live.items("metadata.managedFields").iter();
        let owners: Vec<&Value> = owners.filter(|entry| entry["subresource"] != "status").collect();
        Self(json::digest(&(desired, manager, live.uid(), shown, owners)))
    }
}
