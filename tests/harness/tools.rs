//! Gets the control plane's programs, and the other servers and tools, from conda-forge, once.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

fn kubernetes_version() -> String {
    std::env::var("LANDFALL_TEST_KUBERNETES").unwrap_or_else(|_| "1.34".to_owned())
}

pub fn kubernetes_minor() -> u32 {
    kubernetes_version().split('.').nth(1).unwrap().parse().unwrap()
}

fn packages() -> [String; 6] {
    let version = kubernetes_version();
    [
        &format!("kubernetes-server={version}"),
        &format!("kubernetes-client={version}"),
        "etcd",
        "kustomize",
        "kubernetes-helm",
        "postgresql=18",
    ]
    .map(str::to_owned)
}

const MISSING: &str = "The tests and the demo run a real Kubernetes control plane, which they get from conda-forge. \
    Install micromamba (https://mamba.readthedocs.io), mamba, conda or pixi, and run this again. Or set \
    LANDFALL_TEST_TOOLS to a folder that has etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl, \
    kustomize, helm, initdb, postgres, gitea, sops, age, age-keygen, node, npm, moto_server and its python.";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| given_or_installed(&packages()));
    &FOLDER
}

/// Gitea, sops and age. They are kept apart, since the demo needs none of them.
pub fn source_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        given_or_installed(&["gitea=1.25", "go-sops=3", "age"].map(str::to_owned))
    });
    &FOLDER
}

/// For the OIDC provider.
pub fn node_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| given_or_installed(&["nodejs=22".into()]));
    &FOLDER
}

/// moto, and the Python that has boto3.
pub fn moto_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| given_or_installed(&["moto=5".into()]));
    &FOLDER
}

/// Only the benchmark needs them.
pub fn argo_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        given_or_installed(&["argocd-cli=3.4", "redis-server"].map(str::to_owned))
    });
    &FOLDER
}

fn given_or_installed(packages: &[String]) -> PathBuf {
    let given = std::env::var_os("LANDFALL_TEST_TOOLS");
    given.map_or_else(|| install(packages), |folder| Ok(folder.into())).unwrap_or_else(|message| {
        // Every test would fail alike, so say it once, bypassing the test runner's capture.
        _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("\nerror: {message}\n").as_bytes(),
        );
        std::process::exit(1)
    })
}

pub fn command(program: &str) -> Command {
    Command::new(folder().join(program))
}

/// A folder that outlasts the tests, and the lock that keeps other runs out of it.
pub fn cache(name: &str) -> Result<(PathBuf, std::fs::File), String> {
    let own_cache = || {
        let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        named.or_else(|| Some(std::env::home_dir()?.join(".cache")))
    };
    // Under root, PostgreSQL runs as another user, who cannot read root's home.
    let cache = if is_root() { Some("/var/cache".into()) } else { own_cache() };
    let root = cache.unwrap_or_else(std::env::temp_dir).join("landfall").join(name);
    std::fs::create_dir_all(&root)
        .map_err(|error| format!("cannot make {}: {error}", root.display()))?;
    let lock = std::fs::File::create(root.join("lock")).unwrap();
    lock.lock().unwrap();
    Ok((root, lock))
}

fn install(packages: &[String]) -> Result<PathBuf, String> {
    let (root, _lock) = cache(&packages.join("+").replace('=', "-"))?;
    let prefix = root.join(".pixi/envs/default");
    let done = root.join("installed");
    if !done.exists() {
        let is_installed = |manager: &&str| {
            Command::new(manager)
                .arg("--version")
                .output()
                .is_ok_and(|output| output.status.success())
        };
        let manager = ["micromamba", "mamba", "conda", "pixi"]
            .into_iter()
            .find(is_installed)
            .ok_or(MISSING)?;
        eprintln!("Getting {} with {manager}, into {}", packages.join(", "), root.display());
        _ = std::fs::remove_dir_all(root.join(".pixi"));
        if manager == "pixi" {
            _ = std::fs::remove_file(root.join("pixi.toml"));
            run(Command::new(manager)
                .args(["init", "--channel", "conda-forge"])
                .current_dir(&root))?;
            run(Command::new(manager).arg("add").args(packages).current_dir(&root))?;
        } else {
            let options = [
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "--prefix",
            ];
            run(Command::new(manager).args(options).arg(&prefix).args(packages))?;
        }
        std::fs::write(done, "").unwrap();
    }
    Ok(prefix.join("bin"))
}

/// Runs a program to its end, and returns its output.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)))
    }
}
