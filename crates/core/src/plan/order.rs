//! The order in which objects are applied.
//!
//! Objects are sorted by hook phase, then wave, then depth of `depends-on`, then the stage of their
//! kind. A wave starts once the previous wave is ready, and a stage once the previous stage is
//! written.

use std::collections::{BTreeMap, HashMap};

use crate::job::{ErrorCode, Failure, HookPhase};
use crate::manifest::Annotations;
use crate::object::{self, GroupKind, Key, ObjectRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CRDs.
    Definitions,
    /// Accounts, roles, classes and configuration.
    Config,
    /// Bindings need their roles, and pods get variables for the Services that precede them.
    BindingsAndServices,
    Workloads,
    /// These come late, since they would intercept requests before their own backend runs.
    Webhooks,
    Custom,
}

impl Stage {
    pub fn of((group, kind): GroupKind<'_>) -> Self {
        match (group, kind) {
            object::NAMESPACE | object::CRD => Self::Definitions,
            _ if !object::is_built_in(group) => Self::Custom,
            (object::ADMISSION | "apiregistration.k8s.io", _) => Self::Webhooks,
            (
                _,
                "ServiceAccount" | "Role" | "ClusterRole" | "ConfigMap" | "ResourceQuota"
                | "LimitRange" | "NetworkPolicy" | "PersistentVolume" | "CSIDriver",
            ) => Self::Config,
            _ if kind.ends_with("Class") => Self::Config,
            // A token Secret is deleted again if its ServiceAccount is not there yet.
            (
                _,
                "RoleBinding"
                | "ClusterRoleBinding"
                | "Secret"
                | "Service"
                | "PersistentVolumeClaim",
            ) => Self::BindingsAndServices,
            _ => Self::Workloads,
        }
    }
}

pub struct Item<'a> {
    /// Its position in the job.
    pub index: usize,
    pub object: &'a ObjectRef,
    pub annotations: &'a Annotations,
    pub hook_phase: HookPhase,
    /// The name that its kind's CRD would have.
    pub crd_name: String,
}

/// Objects that are written concurrently.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub members: Vec<usize>,
    /// What must be ready first.
    pub awaits: Vec<usize>,
    pub hook_phase: HookPhase,
    /// Its place in the order, comparable between bundles.
    pub rank: i64,
}

fn rank((hook_phase, wave, _): Wave<'_>, depth: usize, stage: Stage) -> i64 {
    let depth = i64::try_from(depth).unwrap_or_default().min(0xf_ffff);
    (hook_phase as i64) << 56
        | (i64::from(wave) - i64::from(i32::MIN)) << 24
        | depth << 4
        | stage as i64
}

/// Orders the waves, with their hook phases, as `rank` orders the batches.
pub fn wave_of(rank: i64) -> i64 {
    rank >> 24
}

/// The rank of an object that has no annotations.
pub fn plain_rank(kind: GroupKind<'_>) -> i64 {
    rank((HookPhase::During, 0, None), 0, Stage::of(kind))
}

/// The hook phase, the wave's number, and the name of a hook that runs alone. Such hooks run in
/// order of name.
type Wave<'a> = (HookPhase, i32, Option<&'a str>);

/// Each wave's batches, by their depth of `depends-on` and their stage.
type BatchesByWave<'a> = BTreeMap<Wave<'a>, BTreeMap<(usize, Stage), Batch>>;

/// `inert` are objects of the bundle that are not applied, so that depending on them is no error.
pub fn batches(items: &[Item<'_>], inert: &[Key]) -> Result<Vec<Batch>, Failure> {
    let mut by_key: HashMap<Key, usize> = HashMap::new();
    for (at, item) in items.iter().enumerate() {
        by_key.entry(item.object.key()).or_insert(at);
    }
    let find = |kind, name: &str| by_key.get(&Key::new(kind, "", name)).copied();
    let namespace_of = |item: &Item<'_>| find(object::NAMESPACE, item.object.namespace.as_ref()?);
    let crd_of = |item: &Item<'_>| find(object::CRD, &item.crd_name);

    // A Namespace or CRD moves to the earliest wave that needs it.
    let mut waves: Vec<Wave<'_>> = items.iter().map(wave).collect();
    for (at, item) in items.iter().enumerate() {
        for definition in [namespace_of(item), crd_of(item)].into_iter().flatten() {
            waves[definition] = waves[definition].min(waves[at]);
        }
    }

    let dependencies = resolve_depends_on(items, &by_key, &waves, inert)?;
    let edges = items.iter().enumerate().flat_map(|(at, item)| {
        let explicit = dependencies[at].iter().map(move |&on| (on, at, 1));
        explicit.chain(
            [namespace_of(item), crd_of(item)].into_iter().flatten().map(move |on| (on, at, 0)),
        )
    });
    let depths =
        depths(items.len(), edges.filter(|&(on, at, _)| waves[on] == waves[at])).map_err(|at| {
            Failure::new(ErrorCode::InvalidManifest, "its depends-on annotations lead into a cycle")
                .about(items[at].object)
        })?;

    let mut grouped = BatchesByWave::new();
    for (at, item) in items.iter().enumerate() {
        let stage = Stage::of(item.object.group_kind());
        let batch = grouped.entry(waves[at]).or_default().entry((depths[at], stage)).or_default();
        batch.members.push(at);
        batch.rank = rank(waves[at], depths[at], stage);
        batch.awaits.extend(dependencies[at].iter().copied().chain(crd_of(item)));
        batch.hook_phase = waves[at].0;
    }
    Ok(chain_waves(grouped, items, &waves))
}

/// For each item, the positions in `items` of the objects that its `depends-on` annotation names.
fn resolve_depends_on(
    items: &[Item<'_>],
    by_key: &HashMap<Key, usize>,
    waves: &[Wave<'_>],
    inert: &[Key],
) -> Result<Vec<Vec<usize>>, Failure> {
    let mut dependencies = Vec::new();
    for (at, item) in items.iter().enumerate() {
        let wrong =
            |problem: String| Failure::new(ErrorCode::InvalidManifest, problem).about(item.object);
        let named = item
            .annotations
            .depends_on
            .iter()
            .filter(|key| by_key.contains_key(key) || !inert.contains(key));
        let resolve = |key: &Key| match by_key.get(key) {
            Some(&other) if waves[other] <= waves[at] => Ok(other),
            Some(&other) => Err(wrong(format!(
                "it depends on {}, which is in a later wave",
                items[other].object
            ))),
            None => Err(wrong(format!(
                "it depends on {}/{}, which is not in the bundle",
                key.collection.to_string().trim_end_matches('/'),
                key.name
            ))),
        };
        dependencies.push(named.map(resolve).collect::<Result<Vec<usize>, _>>()?);
    }
    Ok(dependencies)
}

/// Makes the first batch of each wave wait for the whole wave before it, and turns positions in
/// `items` into positions in the job.
fn chain_waves(grouped: BatchesByWave<'_>, items: &[Item<'_>], waves: &[Wave<'_>]) -> Vec<Batch> {
    let mut batches = Vec::new();
    let mut previous_wave = Vec::new();
    for wave in grouped.into_values() {
        let members = wave.values().flat_map(|batch| batch.members.clone()).collect();
        let mut earlier = std::mem::replace(&mut previous_wave, members);
        for mut batch in wave.into_values() {
            batch.awaits.append(&mut earlier);
            batch.awaits.sort_unstable();
            batch.awaits.dedup();
            // Do not wait for a PersistentVolumeClaim, which may bind only once a pod uses it.
            // On-failure hooks wait only for each other, since little else is ready after a
            // failure.
            batch.awaits.retain(|&at| {
                items[at].object.group_kind() != object::PVC
                    && (batch.hook_phase == HookPhase::OnFailure)
                        == (waves[at].0 == HookPhase::OnFailure)
            });
            batch.members.iter_mut().chain(&mut batch.awaits).for_each(|at| *at = items[*at].index);
            batches.push(batch);
        }
    }
    batches
}

fn wave<'a>(item: &Item<'a>) -> Wave<'a> {
    let runs = object::runs_once(item.object.group_kind());
    let serial = runs && item.annotations.hook.as_ref().is_some_and(|hook| hook.serial);
    (item.hook_phase, item.annotations.wave, serial.then_some(item.object.name.as_str()))
}

/// The length of the longest path to each node, given edges of (from, to, length). The error is a
/// node that is in a cycle or depends on one.
fn depths(
    nodes: usize,
    edges: impl Iterator<Item = (usize, usize, usize)>,
) -> Result<Vec<usize>, usize> {
    let mut outgoing = vec![Vec::new(); nodes];
    let mut waiting = vec![0_usize; nodes];
    for (from, to, length) in edges {
        outgoing[from].push((to, length));
        waiting[to] += 1;
    }
    let mut depths = vec![0; nodes];
    let mut free: Vec<usize> = (0..nodes).filter(|&node| waiting[node] == 0).collect();
    while let Some(from) = free.pop() {
        for &(to, length) in &outgoing[from] {
            depths[to] = depths[to].max(depths[from] + length);
            waiting[to] -= 1;
            if waiting[to] == 0 {
                free.push(to);
            }
        }
    }
    waiting.iter().position(|&count| count > 0).map_or(Ok(depths), Err)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each object is `apiVersion kind namespace/name annotation=value`; what a batch awaits is in brackets.
    fn schedule(objects: &[&str]) -> Result<String, String> {
        let parse = |text: &&str| {
            let words: Vec<&str> = text.split(' ').collect();
            let (namespace, name) = words[2].split_once('/').unwrap();
            let annotations: serde_json::Value =
                words[3..].iter().map(|pair| pair.split_once('=').unwrap()).collect();
            let object = json!({"apiVersion": words[0], "kind": words[1], "metadata": {"name": name, "namespace": namespace, "annotations": annotations}});
            (ObjectRef::of(&object), Annotations::of(&object).unwrap())
        };
        let parsed: Vec<_> = objects.iter().map(parse).collect();
        let items = parsed.iter().enumerate().map(|(index, (object, annotations))| Item {
            index,
            object,
            annotations,
            hook_phase: annotations
                .hook
                .as_ref()
                .map_or(HookPhase::During, |hook| hook.on_install[0]),
            crd_name: format!("{}s.{}", object.kind.to_lowercase(), object.group_kind().0),
        });
        let names = |indices: &[usize]| {
            indices.iter().map(|&at| parsed[at].0.name.as_str()).collect::<Vec<_>>().join(",")
        };
        let batches =
            batches(&items.collect::<Vec<_>>(), &[]).map_err(|failure| failure.message)?;
        Ok(batches
            .iter()
            .map(|batch| {
                format!("[{}]{}", names(&batch.awaits), names(&batch.members)).replace("[]", "")
            })
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn kinds_go_in_stages_and_custom_resources_wait_for_their_definition() {
        let objects = [
            "x.test/v1 Buoy n/cr",
            "admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration /hook",
            "apps/v1 Deployment n/web",
            "v1 Service n/svc",
            "v1 ConfigMap n/map",
            "apiextensions.k8s.io/v1 CustomResourceDefinition /buoys.x.test",
            "v1 Namespace /n",
        ];
        assert_eq!(schedule(&objects).unwrap(), "buoys.x.test,n map svc web hook [buoys.x.test]cr");
    }

    #[test]
    fn waves_and_hooks_wait_for_what_precedes_them_but_never_for_a_claim() {
        let objects = [
            "v1 Namespace /n",
            "batch/v1 Job n/b helm.sh/hook=pre-install",
            "batch/v1 Job n/a helm.sh/hook=pre-install",
            "v1 PersistentVolumeClaim n/claim argocd.argoproj.io/sync-wave=-1",
            "apps/v1 Deployment n/web",
            "batch/v1 Job n/smoke argocd.argoproj.io/hook=PostSync",
            "batch/v1 Job n/alarm argocd.argoproj.io/hook=SyncFail",
        ];
        assert_eq!(schedule(&objects).unwrap(), "n a [n,a]b [b]claim web [web]smoke alarm");
    }

    #[test]
    fn dependencies_override_stages_and_must_be_satisfiable() {
        let needs = |name: &str, other: &str| {
            format!("v1 ConfigMap n/{name} config.kubernetes.io/depends-on={other}")
        };
        let after_db = needs("map", "apps/namespaces/n/Deployment/db");
        assert_eq!(schedule(&[&after_db, "apps/v1 Deployment n/db"]).unwrap(), "db [db]map");
        assert!(schedule(&[&after_db]).unwrap_err().contains("not in the bundle"));
        assert!(
            schedule(&[&after_db, "apps/v1 Deployment n/db argocd.argoproj.io/sync-wave=1"])
                .unwrap_err()
                .contains("later wave")
        );
        let cycle =
            [needs("a", "/namespaces/n/ConfigMap/b"), needs("b", "/namespaces/n/ConfigMap/a")];
        assert!(schedule(&[&cycle[0], &cycle[1]]).unwrap_err().contains("cycle"));
    }
}
