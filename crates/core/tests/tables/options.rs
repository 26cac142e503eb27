//! Mistakes in a job's options, whether in the query or in the JSON form.

use serde_json::json;

use crate::objects::{assert_has, config_map, options};

#[test]
fn a_mistake_in_the_query_is_refused_with_its_remedy() {
    let map = config_map("a", "low").to_string();
    for (query, body, remedy) in [
        ("release=", map.as_str(), "empty"),
        ("take_over=helm", &map, "needs `release`"),
        ("action=restart", "", "needs `release`"),
        ("action=rollback&job=7", "", "a job's id"),
    ] {
        assert_has(&options(query, body).unwrap_err().0, remedy);
    }
}

#[test]
fn a_mistake_in_the_json_form_is_refused_with_its_remedy() {
    let map = config_map("a", "low");
    let widened = json!({"action": "delete", "release": "shop", "all": true, "resource": []});
    for (body, remedy) in [
        (json!({"manifest": [map]}).to_string(), "did you mean `manifests`?"),
        (
            format!(r#"{{"action": "diff", "action": "deploy", "manifests": [{map}]}}"#),
            "is given twice",
        ),
        (widened.to_string(), "empty list"),
    ] {
        assert_has(&options("", &body).unwrap_err().0, remedy);
    }
}
