//! Verdicts on custom resources, by the status that their operators write.

use std::sync::Arc;

use landfall_core::health::{Health, HealthContext, Rules, compute_status};
use serde_json::{Value, json};

use crate::objects::{assert_has, object, with};

fn health(object: Value, rules: &Rules) -> Health {
    let context = HealthContext {
        rules,
        stale: &[],
        has_status: true,
        must_complete: false,
        may_be_suspended: false,
    };
    futures::executor::block_on(compute_status(&Arc::new(object), &context))
}

#[track_caller]
fn assert_verdict(health: &Health, verdict: &str, words: &str) {
    assert!(format!("{health:?}").starts_with(&format!("{verdict}(")), "{health:?}");
    assert_has(health.message(), words);
}

#[test]
fn a_health_rule_decides_for_its_kind_and_says_why() {
    let rule = json!({
        "kind": "Widget.shop.example.test",
        "ready": "status.lit == spec.size",
        "failed": "status.lit < 0",
    });
    let rules: Rules = serde_json::from_value(json!([rule])).unwrap();
    let gear = || with(object("shop.example.test/v1", "Widget", "gear"), "spec.size", 1);
    for (widget, verdict, words) in [
        (gear(), "Progressing", "there is no `lit` yet"),
        (with(gear(), "status.lit", 1), "Ready", ""),
        (with(gear(), "status.lit", -1), "Failed", "status.lit < 0"),
    ] {
        assert_verdict(&health(widget, &rules), verdict, words);
    }
}

#[test]
fn a_kind_on_which_nothing_reports_is_ready_at_once() {
    let rules = Rules::default();
    let monitor = object("monitoring.coreos.com/v1", "ServiceMonitor", "web");
    assert_verdict(&health(with(monitor, "metadata.generation", 1), &rules), "Ready", "");
    assert_eq!(
        rules.name_for(("monitoring.coreos.com", "ServiceMonitor")),
        "catalog: ServiceMonitor.monitoring.coreos.com"
    );
}

#[test]
fn a_route_must_be_accepted_by_each_parent_that_it_names() {
    let judge = |generation: i64, reports: &[Value]| {
        let mut route = object("gateway.networking.k8s.io/v1", "HTTPRoute", "web");
        route["metadata"]["generation"] = generation.into();
        route["spec"]["parentRefs"] = json!([{"name": "inner"}, {"name": "outer"}]);
        if !reports.is_empty() {
            route["status"]["parents"] = reports.into();
        }
        health(route, &Rules::default())
    };
    let parent = |name: &str, generation: i64, resolved: &str| {
        json!({"parentRef": {"name": name, "kind": "Gateway"}, "conditions": [
            {"type": "Accepted", "status": "True", "observedGeneration": generation},
            {"type": "ResolvedRefs", "status": resolved, "observedGeneration": generation, "reason": "BackendNotFound"},
        ]})
    };
    let accepted = [parent("inner", 1, "True"), parent("outer", 1, "True")];
    let unresolved = [parent("inner", 2, "True"), parent("outer", 2, "False")];
    assert_eq!(
        judge(1, &accepted),
        Health::Ready("accepted by Gateway inner, Gateway outer".into())
    );
    for (generation, reports, verdict, words) in [
        (1, &[][..], "Expected", "has not reported"),
        (1, &accepted[..1], "Progressing", "Gateway outer has not reported"),
        (2, &accepted, "Progressing", "to see generation 2"),
        (2, &unresolved, "Failing", "Gateway outer: ResolvedRefs is False (BackendNotFound"),
    ] {
        assert_verdict(&judge(generation, reports), verdict, words);
    }
}
