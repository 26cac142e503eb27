//! Every form of body, and files as people save them.

use std::io::{Cursor, Write};

use landfall_core::manifest::Objects;
use serde_json::{Value, json};

use crate::objects::{assert_has, config_map, object, read, with};

/// The objects in a file of `tests/cases`, such as `yaml-octal/1`.
fn case(name: &str) -> Objects {
    read(std::fs::read(format!("{}/tests/cases/{name}.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap())
}

fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(path: &str, content: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(content.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_body_form_gives_the_same_objects_with_their_places() {
    let a = config_map("a", "low").to_string();
    let b = "# second\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n";
    let list = json!({"manifests": [config_map("a", "low"), config_map("b", "low")]});
    for (body, file, line) in [
        (
            tar(&[("k8s/a.json", &a), ("k8s/more/b.yml", b), ("notes.txt", "x")]),
            "k8s/more/b.yml",
            2,
        ),
        (zip("k8s\\all.yaml", &format!("{a}\n---\n{b}")), "k8s/all.yaml", 4),
        (list.to_string().into(), "manifests", 1),
    ] {
        let manifests = read(body).manifests;
        let names = Vec::from_iter(manifests.iter().map(|each| &each.object["metadata"]["name"]));
        assert_eq!(names, ["a", "b"], "{file}");
        assert_eq!(json!(manifests[1].source), json!({"file": file, "line": line}));
    }
}

#[test]
fn a_variable_set_twice_keeps_its_last_value() {
    let env = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let containers = json!([{"name": "main", "image": "example.test/app:1", "env": env}]);
    let pod = read(with(object("v1", "Pod", "twice"), "spec.containers", containers).to_string());
    assert_has(&pod.warnings.join("\n"), "A is set twice");
    assert_eq!(
        pod.manifests[0].object["spec"]["containers"][0]["env"],
        json!([{"name": "A", "value": "2"}])
    );
}

#[test]
fn an_unquoted_yaml_1_1_boolean_is_a_boolean_and_what_only_looks_typed_is_text() {
    for (file, field, expected) in [
        (1, "automountServiceAccountToken", json!(false)),
        (4, "data", json!({"quoted": "off", "day": "2031-04-05", "clock": "12:30"})),
    ] {
        assert_eq!(case(&format!("yaml-booleans/{file}")).manifests[0].object[field], expected);
    }
}

#[test]
fn a_file_is_read_whatever_its_byte_order_marks_and_line_ends() {
    for (file, data) in [
        (1, json!({"text": "café\nquai\n"})),
        (2, json!({"text": "café\nquai\n"})),
        (4, json!({"tide": "low"})),
    ] {
        let manifests = case(&format!("yaml-encodings/{file}")).manifests;
        assert_eq!((manifests.len(), &manifests[0].object["data"]), (2, &data), "{file}");
    }
}

#[test]
fn a_merge_or_a_repeated_key_overwrites_an_earlier_value_with_a_warning() {
    for (file, data, warning) in [
        (1, json!({"fleet": "blue", "size": "large"}), ""),
        (2, json!({"fleet": "blue", "size": "small"}), "body:8: `<<` overwrites the key `size`"),
        (3, json!({"size": "large"}), "body:7: the key `size` is repeated"),
    ] {
        let objects = case(&format!("yaml-merge-keys/{file}"));
        let warnings = objects.warnings.join("\n");
        assert!(
            warnings.starts_with(warning) && warnings.is_empty() == warning.is_empty(),
            "{warnings}"
        );
        assert_eq!(objects.manifests[0].object["data"], data);
    }
}

#[test]
fn a_file_mode_may_be_written_in_octal() {
    let objects = case("yaml-octal/1");
    let volumes = objects.manifests[0].object["spec"]["template"]["spec"]["volumes"].as_array();
    let modes: Vec<&Value> =
        volumes.unwrap().iter().map(|volume| &volume["configMap"]["defaultMode"]).collect();
    assert_eq!(modes, [420, 256, 493, 420]);
}
