//! Two image registries on loopback over one folder, the second behind a password.
//!
//! | The node's name for it | Is |
//! |---|---|
//! | `registry.test/app:1`, `:2`, `:3` | busybox as root, which idles until SIGTERM |
//! | `private.test/app:1` | The same, for the user `lab` with the password `lab-password` |
//! | `127.0.0.1:PORT/…` | The first, by its address on the host, as through a mirror |
//! | `down.test/…` | A registry that refuses connections |

use std::fs::File;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::client::{items, text};
use crate::debian;
use crate::harness::process::{Folder, Process, free_port};
use crate::harness::{https, until};
use crate::manifests::{Manifest, gzip};
use crate::tree::Tree;

/// The registry takes only bcrypt.
const HTPASSWD: &str = "lab:$2b$04$jqHwXEe5q15ddmC5lCcU/uIAxvTEuxsu/zqrAnTiETb3kw1Lb6qe.\n";

pub struct Registries {
    pub public_port: u16,
    pub private_port: u16,
    _processes: [Process; 2],
    _folder: Folder,
}

impl Registries {
    pub async fn start() -> Self {
        let (folder, public_port, private_port) = (Folder::new(), free_port(), free_port());
        let settings = |port: u16| {
            json!({
                "version": "0.1",
                "storage": {"filesystem": {"rootdirectory": folder.join("images")}},
                "http": {"addr": format!("127.0.0.1:{port}"), "relativeurls": true},
            })
        };
        let password = json!({"realm": "lab", "path": folder.write("htpasswd", HTPASSWD)});
        let private = settings(private_port).with("auth.htpasswd", password);
        let serve = |(name, settings): (&str, Value)| {
            let mut serve = debian::command(debian::path("usr/bin/docker-registry"));
            serve.arg("serve").arg(folder.write(name, settings.to_string()));
            Process::spawn(&mut serve, &folder.join(&format!("{name}.log")))
        };
        let _processes = [("public", settings(public_port)), ("private", private)].map(serve);
        let registries = Self { public_port, private_port, _processes, _folder: folder };
        until("the registry", async || {
            https::client().get(registries.url("/v2/")).send().await.ok()
        })
        .await;

        let busybox = Tree::with_busybox().tar();
        let idle = ["sh", "-c", "trap 'exit 0' TERM; sleep 2147483647 & wait"];
        for tag in ["1", "2", "3"] {
            let config = json!({"Env": ["PATH=/bin"], "Cmd": idle, "Labels": {"version": tag}});
            registries.push("app", tag, &busybox, config).await;
        }
        let pause = json!({"Entrypoint": ["/bin/sleep", "2147483647"]});
        registries.push("pause", "1", &busybox, pause).await;
        registries
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.public_port)
    }

    /// Pushes an image of one layer.
    pub async fn push(&self, repository: &str, tag: &str, layer: &[u8], config: Value) {
        self.push_for("amd64", repository, tag, layer, config).await;
    }

    /// The same for two architectures. Returns the digest of their index.
    pub async fn push_index(
        &self,
        repository: &str,
        tag: &str,
        layer: &[u8],
        config: Value,
    ) -> String {
        let mut parts = Vec::new();
        for architecture in ["amd64", "arm64"] {
            let part =
                self.push_for(architecture, repository, architecture, layer, config.clone()).await;
            parts.push(part.with("platform", json!({"architecture": architecture, "os": "linux"})));
        }
        let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": parts});
        text(&self.put_manifest(repository, tag, index).await["digest"]).to_owned()
    }

    /// Pushes the first image of an archive in the OCI layout.
    pub async fn push_archive(&self, repository: &str, tag: &str, archive: File) {
        let folder = Folder::new();
        tar::Archive::new(archive).unpack(folder.join("")).expect("the image is no tar archive");
        let read = |path: &str| {
            std::fs::read(folder.join(path)).unwrap_or_else(|error| {
                panic!("the image is not in the OCI layout: {path}: {error}")
            })
        };
        let blob =
            |part: &Value| read(&format!("blobs/{}", text(&part["digest"]).replace(':', "/")));
        let mut manifest: Value = serde_json::from_slice(&read("index.json")).unwrap();
        while let Some(first) = manifest["manifests"].get(0) {
            manifest = serde_json::from_slice(&blob(first)).unwrap();
        }
        self.upload(repository, "config.v1+json", blob(&manifest["config"])).await;
        for layer in items(&manifest["layers"]) {
            self.upload(repository, "layer.v1.tar+gzip", blob(layer)).await;
        }
        self.put_manifest(repository, tag, manifest).await;
    }

    async fn push_for(
        &self,
        architecture: &str,
        repository: &str,
        tag: &str,
        layer: &[u8],
        config: Value,
    ) -> Value {
        let rootfs = json!({"type": "layers", "diff_ids": [sha256(layer)]});
        let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.upload(repository, "config.v1+json", config.to_string().into()).await,
            "layers": [self.upload(repository, "layer.v1.tar+gzip", gzip(layer)).await],
        });
        self.put_manifest(repository, tag, manifest).await
    }

    /// Returns its descriptor.
    async fn put_manifest(&self, repository: &str, tag: &str, manifest: Value) -> Value {
        let (media_type, body) = (text(&manifest["mediaType"]), manifest.to_string());
        let descriptor =
            json!({"mediaType": media_type, "digest": sha256(body.as_bytes()), "size": body.len()});
        let put = https::client().put(self.url(&format!("/v2/{repository}/manifests/{tag}")));
        put.header("content-type", media_type)
            .body(body)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        descriptor
    }

    /// Returns the blob's descriptor.
    async fn upload(&self, repository: &str, kind: &str, blob: Vec<u8>) -> Value {
        let (http, digest, size) = (https::client(), sha256(&blob), blob.len());
        let begun = http.post(self.url(&format!("/v2/{repository}/blobs/uploads/")));
        let begun = begun.send().await.unwrap();
        let location = begun.headers()["location"].to_str().unwrap();
        let put = http.put(self.url(&format!("{location}&digest={digest}"))).body(blob);
        put.send().await.unwrap().error_for_status().unwrap();
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size})
    }
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}
