//! A server in a cloud's pod, and what the stubs of the clouds share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, STANDARD};

use crate::chart::{secret_value, settings};
use crate::harness::https::IDENTITY;
use crate::harness::process::free_port;
use crate::harness::tools::source_folder;
use crate::sops::{Key, assert_hidden};
use crate::world::*;

pub const PASSWORD: &str = "swordfish-and-chips";
pub const HOUR: Duration = Duration::from_hours(1);
/// Long enough that a busy machine still renews it in time.
pub const SHORT_LIFE: Duration = Duration::from_secs(16);

/// What a stub answers.
pub type Reply = Result<Json<Value>, (StatusCode, Json<Value>)>;

/// Restarts the server with this configuration. Each endpoint that `variables` do not give is a
/// closed port on loopback, and so is the way to every other host.
pub async fn run_in_pod(w: &mut World, config: &str, variables: &[(&str, &str)]) {
    let closed = format!("127.0.0.1:{}", free_port());
    let endpoints = [
        "AWS_ENDPOINT_URL",
        "AZURE_AUTHORITY_HOST",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS",
        "HTTPS_PROXY",
    ];
    w.server
        .command
        .envs(endpoints.map(|name| (name, format!("http://{closed}"))))
        .envs([("GCE_METADATA_HOST", &*closed), ("AWS_EC2_METADATA_DISABLED", "true")])
        .envs([("NO_PROXY", "127.0.0.1"), ("LANDFALL_LOG", "trace")])
        .envs(variables.iter().copied());
    let sops = source_folder().join("sops");
    let config = format!("[render]\nsops = '{}'\n{config}", sops.display());
    w.server.process.kill();
    w.server.folder.write("landfall.toml", config.in_namespace(&w.ns));
    w.server.restart().await;
}

/// Writes a file of the pod, and returns its path.
pub fn mounted(w: &World, name: &str, content: &str) -> String {
    let new = w.files.write(&format!("{name}.new"), content);
    std::fs::rename(new, w.files.join(name)).unwrap();
    w.files.join(name).display().to_string()
}

/// The table of the test's cluster.
pub fn cluster_table(w: &World, settings: &str) -> String {
    w.server.folder.write("ca.pem", IDENTITY.cert.pem());
    format!("[clusters.default]\nserver = '{}'\nca_file = 'ca.pem'\n{settings}\n", w.proxy.url)
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
}

pub fn authorization(headers: &HeaderMap) -> &str {
    headers.get("authorization").map_or("", |value| value.to_str().unwrap())
}

pub fn bearer(headers: &HeaderMap) -> &str {
    authorization(headers).strip_prefix("Bearer ").unwrap_or_default()
}

pub fn refusal(status: u16, body: Value) -> Reply {
    Err((StatusCode::from_u16(status).unwrap(), Json(body)))
}

/// The tokens that a stub has issued.
#[derive(Clone, Default)]
pub struct Tokens(Arc<Mutex<Vec<Issued>>>);

struct Issued {
    token: String,
    audience: String,
    at: Instant,
    end: Instant,
}

impl Tokens {
    pub fn issue(&self, audience: &str, life: Duration) -> String {
        let token = format!("issued-{}", fastrand::u128(..));
        self.note(&token, audience, life);
        token
    }

    pub fn note(&self, token: &str, audience: &str, life: Duration) {
        let (token, audience, at) = (token.to_owned(), audience.to_owned(), Instant::now());
        self.0.lock().unwrap().push(Issued { token, audience, at, end: at + life });
    }

    pub fn holds(&self, token: &str, audience: &str) -> bool {
        let all = self.0.lock().unwrap();
        all.iter().any(|it| it.token == token && it.audience == audience && Instant::now() < it.end)
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Lets the test's cluster take the tokens for this audience.
    pub fn open_cluster(&self, w: &World, audience: &str) {
        let (tokens, audience) = (self.clone(), audience.to_owned());
        w.proxy.sign_in(&w.cluster.token, move |token| tokens.holds(token, &audience));
    }

    /// Deploys until there is a second token, and asserts that it came while the first one held.
    pub async fn assert_renewed_in_time(&self, w: &World, query: &str, manifest: &str) {
        until("a second token", async || {
            w.deploy(query, manifest).await;
            (self.count() > 1).then_some(())
        })
        .await;
        w.deploy(query, manifest).await;
        let all = self.0.lock().unwrap();
        let life = all[0].end - all[0].at;
        assert!((all[0].at + life / 4..all[0].end).contains(&all[1].at), "{:?}", all[1].at);
    }

    pub async fn assert_hidden(&self, w: &World, job: &Job) {
        let tokens = Vec::from_iter(self.0.lock().unwrap().iter().map(|it| it.token.clone()));
        assert_hidden(w, job, &Vec::from_iter(tokens.iter().map(String::as_str))).await;
    }
}

/// By the key that has wrapped them, and their ciphertext.
type DataKeys = HashMap<(String, String), Vec<u8>>;

/// What a stub's KMS can unwrap.
#[derive(Clone, Default)]
pub struct Vault(Arc<Mutex<DataKeys>>);

impl Vault {
    /// A Secret that the real `sops` has encrypted, with `entry` as its only key in the list `list`.
    /// `sops` cannot be made to encrypt with a stub, so it uses age, whose entry is then replaced.
    pub fn encrypt(&self, key: &str, list: &str, entry: Value) -> Value {
        let age = Key::new();
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": PASSWORD}});
        let mut file: Value =
            serde_json::from_str(&age.encrypt("db.json", "^stringData$", secret)).unwrap();
        let wrapped = file["sops"].as_object_mut().unwrap().remove("age").unwrap();
        let ciphertext = format!("{:032x}", fastrand::u128(..));
        let data_key = age.unwrap(text(&wrapped[0]["enc"]));
        self.0.lock().unwrap().insert((key.to_owned(), ciphertext.clone()), data_key);
        file["sops"][list] =
            json!([entry.with("enc", ciphertext).with("created_at", "2026-01-01T00:00:00Z")]);
        file
    }

    pub fn unwrap(&self, key: &str, ciphertext: &Value, base64: GeneralPurpose) -> Option<String> {
        let all = self.0.lock().unwrap();
        all.get(&(key.to_owned(), text(ciphertext).to_owned())).map(|plain| base64.encode(plain))
    }
}

/// A body in which `NS` is not replaced, since a ciphertext can have that word.
pub fn verbatim(file: &str) -> Vec<u8> {
    file.into()
}

/// Asserts that the file is decrypted for the test's namespace, and for no other.
pub async fn assert_decrypted_only_here(w: &World, file: &str) -> Job {
    let job = w.deploy("release=app", verbatim(file)).await;
    assert_eq!(secret_value(&w.live("secret/db").await, "password"), PASSWORD);
    assert_hidden(w, &job, &[PASSWORD]).await;
    w.run("namespace=default", verbatim(file))
        .await
        .failed("invalid_manifest", "the namespace default");
    job
}

#[tokio::test]
async fn a_pod_with_no_identity_is_told_what_it_lacks() {
    let mut w = World::new().await;
    let eks = "identity = 'aws'\neks_arn = 'arn:aws:eks:eu-west-1:111122223333:cluster/prod'";
    for (settings, remedy) in
        [(eks, "eks.amazonaws.com/role-arn"), ("identity = 'azure'", "azure.workload.identity/use")]
    {
        let config = cluster_table(&w, settings);
        run_in_pod(&mut w, &config, &[]).await;
        let job = w.run("", config_map("a", "low")).await.failed("cluster_auth", remedy);
        assert_eq!(job.warnings(), "");
    }
    w.server.command.arg("--check");
    assert_has(&w.server.failed_start().await, "cluster default: landfall's pod has no Azure");

    w.server.folder.write("ca.pem", STANDARD.encode(IDENTITY.cert.pem()));
    assert_has(&w.server.failed_start().await, "its certificate authority is not PEM");
}

#[tokio::test]
async fn a_renderer_gets_no_variable_token_file_or_metadata_server_of_the_pod() {
    let (mut w, metadata) = (World::new().await, crate::stub::Stub::start().await);
    let token = mounted(&w, "token", "the-pods-own-token");
    let host = metadata.url.trim_start_matches("http://");
    let script = format!(
        "#!/bin/bash\nenv >&2\ncat {token} >&2\necho GET / >/dev/tcp/{} && echo connected >&2\nexit 1\n",
        host.replace(':', "/")
    );
    let program = mounted(&w, "renderer", &script);
    crate::shell::exits(&w, 0, "chmod +x renderer").await;
    let variables = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &*token),
        ("AZURE_FEDERATED_TOKEN_FILE", &token),
        ("GCE_METADATA_HOST", host),
    ];
    run_in_pod(&mut w, &format!("helm = '{program}'\nkustomize = '{program}'"), &variables).await;

    let chart = Chart::of(settings("ConfigMap", "a", "tide: low"));
    let overlay = tar(&[("kustomization.yaml", "resources: [a.yaml]"), ("a.yaml", "{}")]);
    for job in [chart.run(&w, "", "").await, w.run("", overlay).await] {
        let job = job.failed("render_failed", "token: Permission denied");
        assert_has(job.error(), "TMPDIR=");
        for word in ["the-pods-own-token", "AWS_", "AZURE_", "GCE_", "connected"] {
            assert!(!job.error().contains(word), "{}", job.error());
        }
    }
}
