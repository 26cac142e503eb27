//! Workloads of busybox, which a shell script makes behave.

use crate::scene::*;

const POD: &str = "spec.template.spec";
const CONTAINER: &str = "spec.template.spec.containers.0";

/// Answers `/ok` until SIGTERM.
pub const SERVE: &str = "trap 'exit 0' TERM; echo ok >/tmp/ok; httpd -f -p 8080 -h /tmp & wait";
pub const CRASH: &str = "echo 'fatal: DATABASE_URL is not set' >&2; exit 1";

pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "registry.test/app:1", "command": ["sh", "-c", script]})
}

/// A Deployment, StatefulSet or DaemonSet named `web`, with no probe.
pub fn workload(kind: &str, script: &str) -> Value {
    let pod =
        json!({"automountServiceAccountToken": false, "containers": [container("app", script)]});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod});
    object("apps/v1", kind, "web")
        .with("spec", json!({"selector": {"matchLabels": {"app": "web"}}, "template": template}))
}

pub fn app(script: &str) -> Value {
    workload("Deployment", script)
}

pub fn crash_after(seconds: u32) -> String {
    format!("sleep {seconds}; {CRASH}")
}

pub fn probe(path: &str) -> Value {
    json!({"httpGet": {"path": path, "port": 8080}, "periodSeconds": 2, "timeoutSeconds": 3})
}

pub trait Workload: Sized {
    /// The same, with a field of its first container set.
    fn set(self, field: &str, value: impl serde::Serialize) -> Value;
    /// The same, with a field of its pods' spec set.
    fn set_in_pod(self, field: &str, value: impl serde::Serialize) -> Value;

    /// The same, ready once it answers as [`SERVE`] does.
    fn probed(self) -> Value {
        self.set("readinessProbe", probe("/ok"))
    }

    /// The same, with this volume at `/mnt`.
    fn mounting(self, volume: Value) -> Value {
        self.set("volumeMounts", json!([{"name": "files", "mountPath": "/mnt"}]))
            .set_in_pod("volumes", [volume.with("name", "files")])
    }
}

impl Workload for Value {
    fn set(self, field: &str, value: impl serde::Serialize) -> Value {
        self.with(&format!("{CONTAINER}.{field}"), value)
    }

    fn set_in_pod(self, field: &str, value: impl serde::Serialize) -> Value {
        self.with(&format!("{POD}.{field}"), value)
    }
}

/// A script that fails its first runs, which it counts in `/mnt`.
pub fn failing_at_first(times: u32, then: &str) -> String {
    format!("echo run >>/mnt/runs; [ $(wc -l </mnt/runs) -gt {times} ] || exit 1; {then}")
}

/// An app whose image needs the password in [`pull_secret`].
pub fn private_app() -> Value {
    app(SERVE).probed().set("image", "private.test/app:1").set("imagePullPolicy", "Always")
}

pub fn with_pull_secret(workload: Value) -> Value {
    workload.set_in_pod("imagePullSecrets", json!([{"name": "regcred"}]))
}

pub fn pull_secret(password: &str) -> Value {
    let config = json!({"auths": {"private.test": {"username": "lab", "password": password}}});
    object("v1", "Secret", "regcred")
        .with("type", "kubernetes.io/dockerconfigjson")
        .with("stringData", json!({".dockerconfigjson": config.to_string()}))
}
