//! Other tools' marks on live objects.

use landfall_core::manifest::{exclusion_mark, keep_mark};
use serde_json::json;

use crate::objects::{config_map, with};

#[test]
fn an_object_that_flux_excludes_is_marked_both_to_skip_and_to_keep() {
    for (key, value, mark) in [
        ("reconcile", "disabled", "kustomize.toolkit.fluxcd.io/reconcile: disabled"),
        ("ssa", "Ignore", "kustomize.toolkit.fluxcd.io/ssa: Ignore"),
    ] {
        let annotations = json!({format!("kustomize.toolkit.fluxcd.io/{key}"): value});
        let live = with(config_map("a", "low"), "metadata.annotations", annotations);
        assert_eq!(exclusion_mark(&live).as_deref(), Some(mark));
        assert_eq!(keep_mark(&live).as_deref(), Some(mark));
    }
}
