//! Charts for tests to send.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::multipart::{Form, Part};

use crate::world::*;

/// Its files, by their paths.
#[derive(Clone)]
pub struct Chart(BTreeMap<String, Vec<u8>>);

impl Chart {
    /// With one template. `NS` is not replaced in it.
    pub fn of(template: impl ToString) -> Self {
        Self(BTreeMap::new())
            .with("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")
            .with("templates/main.yaml", template)
    }

    /// A folder of `tests/cases`, such as `chart-revision/chart`.
    pub fn case(name: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name);
        let mut files = BTreeMap::new();
        let mut pending = vec![root.clone()];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else {
                files.insert(
                    path.strip_prefix(&root).unwrap().display().to_string(),
                    std::fs::read(&path).unwrap(),
                );
            }
        }
        Self(files)
    }

    pub fn with(mut self, path: &str, text: impl ToString) -> Self {
        self.0.insert(path.to_owned(), text.to_string().into());
        self
    }

    pub fn with_packaged(mut self, subchart: &Self) -> Self {
        self.0.insert("charts/packaged.tgz".to_owned(), subchart.packed());
        self
    }

    pub fn packed(&self) -> Vec<u8> {
        self.packed_as("chart")
    }

    pub fn packed_as(&self, folder: &str) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, bytes) in &self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, format!("{folder}/{path}"), &bytes[..]).unwrap();
        }
        gzip(&archive.into_inner().unwrap())
    }

    /// As the release `app`, unless the query names one.
    pub async fn submit(&self, client: &Client, query: &str, values: &str) -> Job {
        let mut form = Form::new().part("chart", Part::bytes(self.packed()).file_name("chart.tgz"));
        if !values.is_empty() {
            form = form.part("values", Part::text(values.to_owned()).file_name("values.yaml"));
        }
        let release = if query.contains("release=") { "" } else { "release=app&" };
        let settle = if query.contains("action=") { "" } else { "settle=0&" };
        client.job(
            Answer::of(client.submission(&format!("{release}{settle}{query}")).multipart(form))
                .await
                .is(202)
                .json,
        )
    }

    pub async fn run(&self, client: &Client, query: &str, values: &str) -> Job {
        self.submit(client, query, values).await.end().await
    }

    pub async fn deploy(&self, client: &Client, query: &str, values: &str) -> Job {
        self.run(client, query, values).await.succeeded()
    }

    /// Asserts that neither a diff nor a deploy finds anything to change.
    pub async fn is_stable(&self, client: &Client, values: &str) -> Job {
        let diff = self.deploy(client, "action=diff", values).await;
        assert_eq!((diff.diff().await.as_str(), &diff["exit_code"]), ("", &json!(0)));
        let again = self.deploy(client, "", values).await;
        assert_eq!(again["changed"], false, "{}", again.diff().await);
        again
    }
}

/// A template of these documents, in which template actions may stand as YAML values.
pub fn documents<const N: usize>(documents: [&str; N]) -> String {
    documents.join("\n---\n")
}

/// A template of a Secret or ConfigMap. `entries` are lines of `key: value`.
pub fn settings(kind: &str, name: &str, entries: &str) -> String {
    let map = if kind == "Secret" { "stringData" } else { "data" };
    format!(
        "apiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n{map}:\n  {}\n",
        entries.replace('\n', "\n  ")
    )
}

/// A template of a Deployment that reads a Secret, and has one annotation on its pods.
pub fn reader(name: &str, secret: &str, annotation: &str) -> String {
    deployment(name, "web:{{ .Values.tag | default 1 }}")
        .with("spec.template.spec.containers.0.envFrom", json!([{"secretRef": {"name": secret}}]))
        .with("spec.template.metadata.annotations.checksum", "ANNOTATION")
        .to_string()
        .replace("ANNOTATION", annotation)
}

/// The decoded value of a Secret's key.
pub fn secret_value(secret: &Value, key: &str) -> String {
    use base64::Engine;
    String::from_utf8(
        base64::engine::general_purpose::STANDARD.decode(text(&secret["data"][key])).unwrap(),
    )
    .unwrap()
}
