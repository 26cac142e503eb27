//! What callers are shown of a Secret.

use landfall_core::redact::masked_objects;
use serde_json::{Value, json};

use crate::objects::{object, read, with};

#[test]
fn the_values_of_a_malformed_secret_are_masked() {
    for (kind, field) in [("Secret", "metadata.stringData"), ("secret", "stringData")] {
        let secret = with(object("v1", kind, "a"), field, json!({"word": "Zq7xW9kP2mVt5RbN"}));
        let shown = Value::from_iter(masked_objects(read(secret.to_string()).manifests));
        let shown = shown.to_string();
        assert!(
            shown.contains("***") && !shown.contains("Zq7x") && !shown.contains("WnE3"),
            "{shown}"
        );
    }
}
