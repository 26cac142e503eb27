use serde_json::{Value, json};

use super::*;
use crate::manifest::Rendered;
use crate::object::FieldPath;
use crate::testing::{manifest, yaml};

fn widget(spec: &str) -> Value {
    json!({"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": yaml(spec)})
}

/// Each manager comes with its set of fields below `spec`. The first has written at 10:00, and each
/// other a minute later.
fn live(spec: &str, managers: &[(&str, Value)]) -> Value {
    let entry = |(minute, (manager, fields)): (usize, &(&str, Value))| {
        let (manager, subresource) = manager.split_once('/').unwrap_or((manager, ""));
        json!({
            "manager": manager, "subresource": subresource, "apiVersion": "example.test/v1",
            "operation": if manager == "landfall" { "Apply" } else { "Update" },
            "time": format!("2030-01-01T10:0{minute}:00Z"), "fieldsV1": {"f:spec": fields},
        })
    };
    let mut object = widget(spec);
    object["metadata"]["managedFields"] = managers.iter().enumerate().map(entry).collect();
    object
}

fn fields(names: &str) -> Value {
    names.split_whitespace().map(|name| (format!("f:{name}"), json!({}))).collect()
}

fn written(spec: &str, answer: &Value, previous: Option<Baseline>) -> Baseline {
    let write = Write {
        manifest: &widget(spec),
        manager: "landfall",
        volatile: &[FieldPath::of_keys(&["spec", "generated"])],
        rendered: &Rendered::default(),
        is_create_only: false,
    };
    write.answered(answer, previous.is_some().then_some(true)).into_baseline(previous).0
}

fn drift(baseline: &Baseline, live: &Value) -> Vec<String> {
    let managers = Managers { manual: vec!["script-*".into()], ignored: vec!["enforcer".into()] };
    let found = baseline.drift(live, &managers).into_iter();
    found.map(|Unmasked { drift, .. }| format!("{drift}, {}", drift.next_deploy)).collect()
}

#[test]
fn whether_a_difference_is_drift_depends_on_its_manager_and_on_the_manifest() {
    let ours = || ("landfall", fields("replicas"));
    let baseline = written("{replicas: 1}", &live("{replicas: 1, default: 1}", &[ours()]), None);
    let by = |manager, name| vec![("landfall", fields("other")), (manager, fields(name))];
    for (spec, managers, expected) in [
        (
            "{replicas: 2, default: 1}",
            by("kubectl/scale", "replicas"),
            "spec.replicas changed by kubectl, reverts",
        ),
        (
            "{replicas: 2, default: 1}",
            by("operator", "replicas"),
            "spec.replicas changed by operator, reverts",
        ),
        ("{replicas: 2, default: 1}", by("keda/scale", "replicas"), ""),
        ("{replicas: 0, default: 1}", by("flagger", "replicas"), ""),
        ("{replicas: 2, default: 1}", by("enforcer", "replicas"), ""),
        (
            "{replicas: 1, default: 2}",
            by("script-7", "default"),
            "spec.default changed by script-7, keeps",
        ),
        ("{replicas: 1, default: 2}", by("operator", "default"), ""),
        ("{replicas: 1, default: 1, new: 1}", by("k9s", "new"), "spec.new added by k9s, keeps"),
        ("{replicas: 1, default: 1, new: 1}", by("operator", "new"), ""),
        (
            "{replicas: 1, default: 1, new: 1}",
            by("kubectl-client-side-apply", "new"),
            "spec.new added by kubectl-client-side-apply, reverts",
        ),
        ("{replicas: 1, default: 2, new: 1}", vec![ours()], ""),
        ("{replicas: 1}", vec![ours()], ""),
        ("{default: 1}", vec![], "spec.replicas removed, reverts"),
        ("{replicas: 2, default: 1}", vec![], "spec.replicas changed, reverts"),
    ] {
        assert_eq!(
            drift(&baseline, &live(spec, &managers)).join("; "),
            expected,
            "{spec} {managers:?}"
        );
    }
}

#[test]
fn list_items_are_told_apart_by_the_servers_keys_and_a_whole_map_has_its_owner() {
    let item = |keys: &str| json!({"f:ports": {format!("k:{keys}"): {".": {}, "f:port": {}}}});
    let tcp = item(r#"{"port":53,"protocol":"TCP"}"#);
    let spec = "{ports: [{port: 53}], selector: {a: b}, args: [a]}";
    let answer = "{ports: [{port: 53, protocol: TCP}], selector: {a: b}, args: [a]}";
    let baseline = written(spec, &live(answer, &[("landfall", tcp.clone())]), None);
    let now = live(
        "{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}], selector: {a: b, c: d}, args: [a, b]}",
        &[
            ("landfall", tcp),
            ("oc", item(r#"{"port":53,"protocol":"UDP"}"#)),
            ("k9s", fields("selector args")),
        ],
    );
    let expected = [
        "spec.args changed by k9s, reverts",
        "spec.ports[port=53,protocol=UDP] added by oc, keeps",
        "spec.selector.c added by k9s, reverts",
    ];
    assert_eq!(drift(&baseline, &now), expected);
    assert_eq!(
        drift(&Baseline::of_manifest(manifest(widget(spec)), "landfall".into(), true), &now),
        expected
    );
}

#[test]
fn a_write_keeps_others_changes_out_of_the_baseline_unless_the_manifest_takes_them_up() {
    let spec = "{size: 1, dropped: 1, generated: a}";
    let first = live(
        "{size: 1, dropped: 1, generated: a, default: 1, old: 1}",
        &[("landfall", fields("size dropped generated")), ("kubectl-create", fields("old"))],
    );
    let baseline = written(spec, &first, None);
    assert_eq!(drift(&baseline, &first), [""; 0]);

    let second = live(
        "{size: 2, dropped: 2, generated: b, default: 2, old: 1, new: 1, taken: 1}",
        &[
            ("landfall", fields("size generated")),
            ("kubectl-create", fields("old")),
            ("k9s", fields("dropped generated default new taken")),
        ],
    );
    let baseline = written("{size: 2, generated: b, taken: 1}", &second, Some(baseline));
    let expected = [
        "spec.default changed by k9s, keeps",
        "spec.dropped added by k9s, keeps",
        "spec.generated changed by k9s, keeps",
        "spec.new added by k9s, keeps",
    ];
    assert_eq!(drift(&baseline, &second), expected);
    assert_eq!(baseline.manifest(), widget("{size: 2, generated: b, taken: 1}"));
}

#[test]
fn a_manifest_alone_raises_no_alarm_for_defaults_spellings_or_what_came_with_an_adoption() {
    let of = |was_created| {
        Baseline::of_manifest(
            manifest(widget("{cpu: '0.5', flag: false, gone: 1}")),
            "landfall".into(),
            was_created,
        )
    };
    let now = live(
        "{cpu: 500m, default: 1, old: 1, new: 1}",
        &[("helm", fields("cpu old")), ("landfall", fields("flag")), ("k9s", fields("new"))],
    );
    assert_eq!(
        drift(&of(false), &now),
        ["spec.gone removed, reverts", "spec.new added by k9s, keeps"]
    );
    assert_eq!(drift(&of(true), &now)[2], "spec.old added by helm, keeps");
}
