//! The image that `deploy/Dockerfile` builds, installed by `deploy/chart`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use tokio::net::{TcpListener, TcpStream};

use crate::disk::{EMPTY_DISK, GIT_HOST, OIDC_PROVIDER};
use crate::harness::gitea::{self, Gitea};
use crate::harness::process::Folder;
use crate::harness::provider::{CLIENT_SECRET, Provider, Registration};
use crate::harness::{https, tools};
use crate::scene::*;
use crate::tunnel::Tunnel;

scenarios! {
    essential: [],
    others: [an_arbitrary_user_deploys_from_git_with_sops],
}

/// As OpenShift would choose one. The image has never heard of it.
const USER: u32 = 1_000_680_000;
const PASSWORD: &str = "swordfish-and-chips";

const TEMPLATE: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ quote .Values.password }}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
    - name: app
      image: registry.test/app:1
      envFrom: [{secretRef: {name: db}}]
      readinessProbe: {exec: {command: [sh, -c, 'test -n "$password"']}, timeoutSeconds: 30}
"#;

pub fn archive() -> File {
    let remedy = "set LANDFALL_TEST_IMAGE to an OCI archive of the image; see CONTRIBUTING.md";
    let path = std::env::var("LANDFALL_TEST_IMAGE").expect(remedy);
    File::open(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}; {remedy}"))
}

async fn an_arbitrary_user_deploys_from_git_with_sops(s: &Scene) {
    NODE.registries.push_archive("built", env!("CARGO_PKG_VERSION"), archive()).await;
    let files = Folder::new();
    let _gitea = serve_repository(&files).await;
    prepare_namespace(s, &files).await;
    let (token, admin) = caller("admin");
    let config = format!(
        "[render]\ntimeout = '5m'\n\
         [sources.shop]\ngit = 'http://{GIT_HOST}/{}/shop.git'\ntoken_file = 'git-token'\n\
         [sops.shop]\nage_key_file = 'shop.agekey'\nnamespaces = ['shop']\n{admin}",
        gitea::USER
    );
    install(s, &files, &config);
    assert_has(&inside(s, "id"), &format!("uid={USER}"));
    assert_eq!(inside(s, "find /usr/local/bin -type f -perm /022"), "");
    // Without a name for the user, ssh stops before it reads its settings.
    assert_has(&inside(s, "ssh -G git.test"), "hostname git.test");

    let inner = Tunnel::open(s, &token).await;
    let from_git = "source=shop&namespace=shop&create_namespace=true&timeout=10m";
    for (options, secret) in [
        ("path=chart&values_file=secrets.yaml&release=chart", "db"),
        ("path=overlay&release=overlay", "prod-cache"),
    ] {
        let job = inner.submit(&format!("{from_git}&{options}"), "").await;
        let job = job.end_within("10m").await.succeeded();
        assert_eq!(job["verified"], true);
        assert!(!job.diff().await.contains(&BASE64.encode(PASSWORD)));
        let live = s.api.get(&format!("/api/v1/namespaces/shop/secrets/{secret}")).await.unwrap();
        assert_eq!(live["data"]["password"], BASE64.encode(PASSWORD));
    }

    let (pod, (later_token, later)) = (s.pods().await.remove(0), caller("later"));
    install(s, &files, &(config.clone() + &later));
    let newcomer = inner.with_token(&later_token);
    eventually("the reload", async || (newcomer.get("/v1/me").await.status == 200).then_some(()))
        .await;
    assert_eq!(s.pods().await[0]["metadata"]["uid"], pod["metadata"]["uid"]);

    helm(s, &["uninstall", "landfall"]);
    let path = format!("/api/v1/namespaces/{}/pods/{}", s.ns, text(&pod["metadata"]["name"]));
    eventually("the pod's end", async || s.api.get(&path).await.is_none().then_some(())).await;
    let registration = Registration::new();
    let people = registration.sign_in_table_with(Path::new("oidc-secret"))
        + &registration.caller("shop", "allow = ['read', 'deploy']\nnamespaces = ['shop']");
    install(s, &files, &(config + &people));
    let inner = Tunnel::open(s, &token).await;
    assert_eq!(inner.get("/v1/releases/default/shop/chart").await.is(200).json["revision"], 1);

    deploy_as_a_person(s, registration, &inner.url).await;
    let release = inner.get("/v1/releases/default/shop/chart").await.is(200).json;
    assert_eq!((&release["revision"], &release["verified"]), (&json!(2), &json!(true)));
    assert_eq!(
        (text(&release["created_by"]), text(&release["actor"])),
        ("shop", "ann@example.test")
    );
}

async fn deploy_as_a_person(s: &Scene, registration: Registration, url: &str) {
    // An issuer without TLS must be on loopback, so a second container puts it on the pod's.
    let port = registration.port;
    relay(NODE.provider_port, format!("127.0.0.1:{port}")).await;
    let pod = s.pods().await.remove(0);
    let mut debug = NODE.cluster.kubectl();
    debug.args(["debug", "--namespace", &s.ns, text(&pod["metadata"]["name"])]);
    debug.args(["--profile=restricted", "--image=registry.test/app:1", "--"]);
    run(debug.args(format!("busybox nc -ll -p {port} -e busybox nc {OIDC_PROVIDER} 80").split(' '))).unwrap();
    let people = json!({"ann": {"email": "ann@example.test", "groups": ["shop"]}});
    let provider = registration.start(url, &people).await;
    eventually("the provider to be reached", async || {
        https::client().get(format!("{url}/v1/sign-in")).send().await.ok()?.error_for_status().ok()
    })
    .await;

    // On another thread, since this one runs the relays.
    let url = url.to_owned();
    tokio::task::spawn_blocking(move || sign_in_and_deploy(&provider, &url)).await.unwrap();
}

fn sign_in_and_deploy(provider: &Provider, url: &str) {
    let home = Folder::new();
    let landfall = |arguments: &str| {
        let mut command = Command::new(PROGRAM);
        command.env_clear().env("HOME", home.join("")).args(arguments.split(' '));
        command
    };
    let mut login = landfall(&format!("login {url} --no-browser"));
    let mut login = login.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let link = said.find(|line| line.starts_with("  http")).unwrap();
    writeln!(login.stdin.take().unwrap(), "{}", provider.sign_in(link.trim(), "ann")).unwrap();
    assert!(login.wait().unwrap().success(), "{}", String::from_iter(said));
    let deploy =
        "deploy --source shop --path chart --values-file secrets.yaml -n shop --release chart";
    run(&mut landfall(deploy)).unwrap();
}

/// A token, and its table of the configuration.
fn caller(name: &str) -> (String, String) {
    let printed = run(Command::new(PROGRAM).arg("token")).unwrap();
    let (token, hash) = printed.split_once('\n').unwrap();
    (token.to_owned(), format!("[callers.{name}]\nallow = ['read', 'deploy']\n{hash}"))
}

/// Serves a chart and an overlay, each with a file that is encrypted for a new `shop.agekey`.
async fn serve_repository(files: &Folder) -> Gitea {
    let tool = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(tools::source_folder().join(program));
        command.args(arguments).env("SOPS_DISABLE_VERSION_CHECK", "1");
        run(command.current_dir(files.join(""))).unwrap()
    };
    tool("age-keygen", &["-o", "shop.agekey"]);
    let recipient = tool("age-keygen", &["-y", "shop.agekey"]);
    files.write("git/chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    files.write("git/chart/templates/all.yaml", TEMPLATE);
    files.write("git/overlay/kustomization.yaml", "{namePrefix: prod-, resources: [cache.yaml]}");
    let cache = object("v1", "Secret", "cache").with("stringData.password", PASSWORD);
    for (path, plain) in [
        ("git/chart/secrets.yaml", json!({"password": PASSWORD})),
        ("git/overlay/cache.yaml", cache),
    ] {
        files.write(path, plain.to_string());
        let only = "--encrypted-regex=^password$";
        tool("sops", &["encrypt", "--in-place", "--age", recipient.trim(), only, path]);
    }

    let gitea = Gitea::start().await;
    gitea.api(Method::POST, "/user/repos", json!({"name": "shop", "default_branch": "main"})).await;
    let login = format!("{}:{}", gitea::USER, gitea::PASSWORD);
    let push = format!("push http://{login}@{}/{}/shop.git main", gitea.address, gitea::USER);
    files.write("git-token", login);
    for arguments in ["init --initial-branch=main", "add .", "commit --message=first", &push] {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"]);
        git.args(arguments.split(' ')).env("GIT_CONFIG_GLOBAL", "/dev/null");
        run(git.current_dir(files.join("git"))).unwrap();
    }
    relay(NODE.git_port, gitea.address.clone()).await;
    gitea
}

/// The guest's ports are fixed when it boots, before a server has chosen its own.
async fn relay(port: u16, target: String) {
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut guest, _)) = listener.accept().await {
            let mut host = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut guest, &mut host).await });
        }
    });
}

async fn prepare_namespace(s: &Scene, files: &Folder) {
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    s.api.send(Method::PATCH, &format!("/api/v1/namespaces/{}", s.ns), &restricted).await;
    // Unlike a hostPath, a local volume is given to the pod's `fsGroup`.
    let anywhere =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let disk = json!({
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": EMPTY_DISK},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        "claimRef": {"namespace": "NS", "name": "landfall"},
    });
    s.deploy("", object("v1", "PersistentVolume", "NS").with("spec", disk)).await;
    let mut keys = object("v1", "Secret", "keys").with("stringData.oidc-secret", CLIENT_SECRET);
    for name in ["shop.agekey", "git-token"] {
        keys["stringData"][name] = std::fs::read_to_string(files.join(name)).unwrap().into();
    }
    s.api.send(Method::POST, &format!("/api/v1/namespaces/{}/secrets", s.ns), &keys).await;
}

fn install(s: &Scene, files: &Folder, config: &str) {
    let values = json!({
        "image": {"repository": "registry.test/built"},
        "config": config,
        "secretName": "keys",
        "podSecurityContext": {"runAsUser": USER, "runAsGroup": 0, "fsGroup": USER},
    });
    let values = format!("--values={}", files.write("values.json", values.to_string()).display());
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
    helm(s, &["upgrade", "--install", "landfall", chart, &values]);
}

fn helm(s: &Scene, arguments: &[&str]) {
    let mut helm = tools::command("helm");
    helm.env("KUBECONFIG", &NODE.cluster.kubeconfig).env("KUBECACHEDIR", NODE.cluster.cache());
    helm.args(arguments).args(["--namespace", &s.ns, "--wait", "--timeout=10m"]);
    if let Err(error) = run(&mut helm) {
        let described = run(NODE.cluster.kubectl().args(["describe", "pods", "-n", &s.ns]));
        panic!("{error}\n{}", described.unwrap());
    }
}

/// Runs a command in landfall's container.
fn inside(s: &Scene, command: &str) -> String {
    let mut exec = NODE.cluster.kubectl();
    exec.args(["exec", "--namespace", &s.ns, "deploy/landfall", "--"]);
    run(exec.args(command.split(' '))).unwrap()
}
