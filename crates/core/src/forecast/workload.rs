//! What has a pod template, and how its controller replaces pods.

use serde_json::{Value, json};

use crate::object::{self, GroupKind, Object};

#[derive(Clone, Copy)]
pub(super) struct Workload<'a> {
    pub object: &'a Value,
    /// A Pod is its own.
    pub template: &'a Value,
}

/// How many pods a rollout may add, and how many it may take away, before it waits for a new one.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub surge: i64,
    pub unavailable: i64,
}

impl<'a> Workload<'a> {
    pub fn of(object: &'a Value) -> Option<Self> {
        let path = object::pod_spec_path(object.group_kind())?;
        let template = path.strip_suffix(".spec").map_or(object, |path| object.at(path));
        template.has("spec").then_some(Self { object, template })
    }

    pub fn kind(self) -> GroupKind<'a> {
        self.object.group_kind()
    }

    pub fn pod_spec(self) -> &'a Value {
        &self.template["spec"]
    }

    pub fn labels(self) -> &'a Value {
        self.template.at("metadata.labels")
    }

    /// `None` for a DaemonSet, whose nodes decide that.
    pub fn replicas(self) -> Option<i64> {
        let path = match self.kind() {
            object::DAEMON_SET => return None,
            object::JOB => "spec.parallelism",
            _ => "spec.replicas",
        };
        Some(self.object.at(path).as_i64().unwrap_or(1))
    }

    /// How many pods it has, by its status.
    pub fn pods(self) -> i64 {
        match self.kind() {
            object::DAEMON_SET => self.object.int("status.currentNumberScheduled"),
            object::POD => 1,
            _ => self.object.int("status.replicas"),
        }
    }

    /// Whether its status shows that all of its pods run its template.
    pub fn has_one_revision(self) -> bool {
        let updated = match self.kind() {
            object::DAEMON_SET => "status.updatedNumberScheduled",
            _ => "status.updatedReplicas",
        };
        self.object.int("status.observedGeneration") >= self.object.generation()
            && self.object.int(updated) == self.pods()
    }

    pub fn is_paused(self) -> bool {
        self.object.flag("spec.paused") || self.object.flag("spec.suspend")
    }

    /// Whether its controller replaces the pods of an earlier template.
    pub fn rolls(self) -> bool {
        let can_roll = matches!(
            self.kind(),
            object::DEPLOYMENT | object::STATEFUL_SET | object::DAEMON_SET | object::ROLLOUT
        );
        can_roll && !self.is_paused() && self.object.text("spec.updateStrategy.type") != "OnDelete"
    }

    /// How many of a StatefulSet's first pods keep their template.
    pub fn partition(self) -> i64 {
        self.object.int("spec.updateStrategy.rollingUpdate.partition")
    }

    /// For a rollout to this many pods. `None` if it is up to an Argo Rollout's steps.
    pub fn pace(self, pods: i64) -> Option<Pace> {
        let share = |path: &str, default: Value, round: fn(f64) -> f64| {
            let given = Some(self.object.at(path)).filter(|it| !it.is_null()).unwrap_or(&default);
            let percent = given.as_str().and_then(|it| it.strip_suffix('%')?.parse::<f64>().ok());
            percent.map_or(given.as_i64().unwrap_or_default(), |percent| {
                round(percent * pods as f64 / 100.0) as i64
            })
        };
        let (surge, unavailable) = match self.kind() {
            object::DEPLOYMENT if self.object.text("spec.strategy.type") == "Recreate" => (0, pods),
            object::DEPLOYMENT => (
                share("spec.strategy.rollingUpdate.maxSurge", "25%".into(), f64::ceil),
                share("spec.strategy.rollingUpdate.maxUnavailable", "25%".into(), f64::floor),
            ),
            object::STATEFUL_SET => {
                (0, share("spec.updateStrategy.rollingUpdate.maxUnavailable", 1.into(), f64::floor))
            }
            object::DAEMON_SET => (
                share("spec.updateStrategy.rollingUpdate.maxSurge", 0.into(), f64::ceil),
                share("spec.updateStrategy.rollingUpdate.maxUnavailable", 1.into(), f64::ceil),
            ),
            _ => return None,
        };
        Some(Pace { surge, unavailable: unavailable.max(i64::from(surge == 0)) })
    }

    pub fn service_account(self) -> &'a str {
        let names = ["serviceAccountName", "serviceAccount"].map(|it| self.pod_spec().text(it));
        names.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
    }

    /// A Pod like those that its controller makes.
    pub fn pod(self, namespace: &str) -> Value {
        let name = self.object.name();
        let (api_version, owner) = match self.kind() {
            object::DEPLOYMENT | object::ROLLOUT => ("apps/v1", "ReplicaSet"),
            object::CRON_JOB => ("batch/v1", "Job"),
            (_, kind) => (self.object.text("apiVersion"), kind),
        };
        let mut spec = self.pod_spec().clone();
        let claims = self.object.items("spec.volumeClaimTemplates");
        if !claims.is_empty() {
            let others = self.pod_spec().items("volumes").iter();
            let others = others.filter(|it| claims.iter().all(|claim| claim.name() != it["name"]));
            let of_claims = claims.iter().map(Object::name).map(|claim| {
                json!({"name": claim, "persistentVolumeClaim": {"claimName": format!("{claim}-{name}-0")}})
            });
            object::set(&mut spec, "", "volumes", Vec::from_iter(of_claims.chain(others.cloned())));
        }
        let metadata = json!({
            "generateName": format!("{name}-"),
            "namespace": namespace,
            "labels": self.labels(),
            "annotations": self.template.at("metadata.annotations"),
            "ownerReferences": [
                {"apiVersion": api_version, "kind": owner, "name": name, "uid": "dry-run", "controller": true},
            ],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }
}

/// Whether a pod runs or is yet to, and is not being deleted.
pub(super) fn is_active(pod: &Value) -> bool {
    !pod.is_terminating() && !matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

/// Whether `labels` has all that a plain selector asks for.
pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
    selector.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

/// The kind of a pod's workload, from the name that [`object::uses::workload_of`] gives.
pub(super) fn kind_named(kind: &str) -> Option<GroupKind<'static>> {
    object::WORKLOADS.into_iter().find(|(_, known)| *known == kind)
}
