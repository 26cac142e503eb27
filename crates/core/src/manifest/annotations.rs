//! The annotations with which Argo CD, Helm, Flux, kapp, kpt and werf steer a deploy.

use serde_json::Value;

use crate::job::HookPhase;
use crate::object::{self, Key, Object};

const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const FLUX_SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
const FLUX_EXCLUSIONS: [(&str, &str); 2] =
    [(FLUX_SSA, "Ignore"), ("kustomize.toolkit.fluxcd.io/reconcile", "disabled")];

/// What an object's annotations ask for.
#[derive(Clone, Debug, Default)]
pub struct Annotations {
    pub wave: i32,
    pub depends_on: Vec<Key>,
    pub hook: Option<Hook>,
    pub apply_policy: ApplyPolicy,
    pub recreate: Recreate,
    pub no_wait: bool,
    /// Something in the bundle will register the kind once it runs.
    pub kind_comes_later: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ApplyPolicy {
    #[default]
    Apply,
    /// Create it if it is absent, and never change it.
    CreateOnly,
    /// Leave it alone, because of this annotation.
    Skip(&'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recreate {
    /// As the `replace` option says.
    #[default]
    ByOption,
    IfImmutable,
    IfChanged,
}

/// The phases in which a hook runs, in order, for each thing that can be done to a release.
#[derive(Clone, Debug, Default)]
pub struct Hook {
    pub on_install: Vec<HookPhase>,
    pub on_upgrade: Vec<HookPhase>,
    pub on_rollback: Vec<HookPhase>,
    pub on_delete: Vec<HookPhase>,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
    /// Helm runs hooks of equal weight one at a time, by name.
    pub serial: bool,
}

impl Hook {
    /// Whether a deploy runs it, apart from its tests and what it does after a failure.
    pub fn is_part_of_a_deploy(&self) -> bool {
        let mut phases =
            [&self.on_install, &self.on_upgrade, &self.on_rollback].into_iter().flatten();
        phases.any(|phase| !matches!(phase, HookPhase::Test | HookPhase::OnFailure))
    }

    /// Whether the hook `object` is meant to outlast the deploy, as a Secret that pods read is.
    pub fn stays(object: &Value) -> bool {
        let hook = Annotations::of(object).ok().and_then(|annotations| annotations.hook);
        hook.is_some_and(|hook| hook.is_part_of_a_deploy() && !hook.delete_on_success)
            && !object::runs_once(object.group_kind())
            && !object::is_named_as_a_run(object.group_kind())
    }
}

impl Annotations {
    pub fn of(object: &Value) -> Result<Self, String> {
        // Fast path: most objects have no annotations.
        let mut labels = object.at("metadata.labels").as_object().into_iter().flatten();
        if !object.has("metadata.annotations") && !labels.any(|(key, _)| may_be_label(key)) {
            return Ok(Self::default());
        }
        let mut warnings = Vec::new();
        let hook = argo_hook(object, &mut warnings).or_else(|| helm_hook(object, &mut warnings));
        let mut annotations = object.at("metadata.annotations").as_object().into_iter().flatten();
        let unsupported = ["kapp.k14s.io/change-rule", "werf.io/deploy-dependency-"];
        if let Some((key, _)) =
            annotations.find(|(key, _)| unsupported.iter().any(|prefix| key.starts_with(prefix)))
        {
            warnings.push(format!(
                "{key} has no effect; order objects with config.kubernetes.io/depends-on"
            ));
        }
        let dependencies = list(object, "config.kubernetes.io/depends-on");
        Ok(Self {
            wave: wave(object, hook.is_some(), &mut warnings),
            depends_on: dependencies.map(dependency).collect::<Result<_, _>>()?,
            hook,
            apply_policy: apply_policy(object),
            recreate: recreate(object),
            no_wait: object.annotation("kapp.k14s.io/disable-wait").is_some()
                || says(object, "werf.io/track-termination-mode", "NonBlocking"),
            kind_comes_later: says(object, ARGO_OPTIONS, "SkipDryRunOnMissingResource=true"),
            warnings,
        })
    }
}

/// The annotation or label, of any tool, that asks for an object never to be deleted.
pub fn keep_mark(object: &Value) -> Option<String> {
    const MARKS: [(&str, &str); 12] = [
        (ARGO_OPTIONS, "Prune=false"),
        (ARGO_OPTIONS, "Prune=confirm"),
        (ARGO_OPTIONS, "Delete=false"),
        (ARGO_OPTIONS, "Delete=confirm"),
        ("helm.sh/resource-policy", "keep"),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ("kapp.k14s.io/delete-strategy", "orphan"),
        ("cli-utils.sigs.k8s.io/on-remove", "keep"),
        ("client.lifecycle.config.k8s.io/deletion", "detach"),
        ("kluctl.io/skip-delete", "true"),
        ("werf.io/resource-policy", "keep"),
        ("werf.io/resource-policy", "skip-delete"),
    ];
    first_mark(object, &MARKS).or_else(|| exclusion_mark(object))
}

/// The annotation or label with which Flux's users suspend one live object.
pub fn exclusion_mark(live: &Value) -> Option<String> {
    first_mark(live, &FLUX_EXCLUSIONS)
}

fn first_mark(object: &Value, marks: &[(&str, &str)]) -> Option<String> {
    let (key, value) = marks.iter().find(|(key, value)| says(object, key, value))?;
    Some(format!("{key}: {value}"))
}

/// Flux also accepts its annotation keys as labels.
fn may_be_label(key: &str) -> bool {
    key.starts_with("kustomize.toolkit.fluxcd.io/")
}

/// The comma-separated values under a key.
fn list<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let label = || may_be_label(key).then(|| object.label(key))?;
    let text = object.annotation(key).or_else(label).unwrap_or_default();
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn says(object: &Value, key: &str, value: &str) -> bool {
    list(object, key).any(|item| item.eq_ignore_ascii_case(value))
}

fn wave(object: &Value, is_hook: bool, warnings: &mut Vec<String>) -> i32 {
    let keys = ["argocd.argoproj.io/sync-wave", "werf.io/weight"].into_iter();
    let mut keys = keys.chain(is_hook.then_some("helm.sh/hook-weight"));
    let number = |key| {
        let parsed = object.annotation(key)?.trim().parse();
        parsed
            .inspect_err(|_| warnings.push(format!("{key} is not a whole number, and is ignored")))
            .ok()
    };
    keys.find_map(number).unwrap_or_default()
}

fn dependency(text: &str) -> Result<Key, String> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [group, kind, name] => Ok(Key::new((group, kind), "", name)),
        [group, "namespaces", namespace, kind, name] => {
            Ok(Key::new((group, kind), namespace, name))
        }
        _ => Err("config.kubernetes.io/depends-on takes group/Kind/name or \
                  group/namespaces/NAMESPACE/Kind/name, with an empty group for core kinds"
            .into()),
    }
}

fn apply_policy(object: &Value) -> ApplyPolicy {
    let by_value = [("argocd.argoproj.io/hook", "Skip")].into_iter().chain(FLUX_EXCLUSIONS);
    let by_presence =
        ["kapp.k14s.io/noop", "kapp.k14s.io/exists", "config.kubernetes.io/local-config"];
    let skip =
        by_value.into_iter().find(|(key, value)| says(object, key, value)).map(|(key, _)| key);
    let present = |key: &&str| object.annotation(key).is_some_and(|value| value != "false");
    if let Some(key) = skip.or_else(|| by_presence.into_iter().find(present)) {
        ApplyPolicy::Skip(key)
    } else if says(object, FLUX_SSA, "IfNotPresent")
        || says(object, "kapp.k14s.io/update-strategy", "skip")
    {
        ApplyPolicy::CreateOnly
    } else {
        ApplyPolicy::Apply
    }
}

impl Recreate {
    /// Flux honours its `force` annotation on the live object too.
    pub fn allowed_by_live(live: &Value) -> bool {
        says(live, "kustomize.toolkit.fluxcd.io/force", "enabled")
    }
}

fn recreate(object: &Value) -> Recreate {
    // Argo CD's `Replace=true` alone only avoids the size limit of the last-applied annotation. It
    // does not permit a delete.
    let argo =
        says(object, ARGO_OPTIONS, "Force=true") && says(object, ARGO_OPTIONS, "Replace=true");
    let kapp = |strategy| says(object, "kapp.k14s.io/update-strategy", strategy);
    if argo || kapp("always-replace") {
        Recreate::IfChanged
    } else if kapp("fallback-on-replace") || Recreate::allowed_by_live(object) {
        Recreate::IfImmutable
    } else {
        Recreate::ByOption
    }
}

fn argo_hook(object: &Value, warnings: &mut Vec<String>) -> Option<Hook> {
    const KEY: &str = "argocd.argoproj.io/hook";
    object.annotation(KEY)?;
    let mut hook = Hook::default();
    for name in list(object, KEY) {
        match name {
            "PreSync" => hook.on_install.push(HookPhase::Before),
            "Sync" => hook.on_install.push(HookPhase::During),
            "PostSync" => hook.on_install.push(HookPhase::After),
            "SyncFail" => hook.on_install.push(HookPhase::OnFailure),
            "PreDelete" => hook.on_delete.push(HookPhase::Before),
            "PostDelete" => hook.on_delete.push(HookPhase::After),
            "Skip" => {}
            other => warnings.push(format!("{KEY}: {other} is not known, so it never runs")),
        }
    }
    hook.on_upgrade = hook.on_install.clone();
    Some(with_delete_policy(object, hook))
}

fn helm_hook(object: &Value, warnings: &mut Vec<String>) -> Option<Hook> {
    const KEY: &str = "helm.sh/hook";
    // Helm 2's way to ship a CRD, which is an ordinary object here.
    if object.annotation(KEY).is_none() || says(object, KEY, "crd-install") {
        return None;
    }
    let mut hook = Hook { serial: true, ..Hook::default() };
    for name in list(object, KEY) {
        match name.to_ascii_lowercase().as_str() {
            "pre-install" => hook.on_install.push(HookPhase::Before),
            "post-install" => hook.on_install.push(HookPhase::After),
            "pre-upgrade" => hook.on_upgrade.push(HookPhase::Before),
            "post-upgrade" => hook.on_upgrade.push(HookPhase::After),
            "pre-rollback" => hook.on_rollback.push(HookPhase::Before),
            "post-rollback" => hook.on_rollback.push(HookPhase::After),
            "pre-delete" => hook.on_delete.push(HookPhase::Before),
            "post-delete" => hook.on_delete.push(HookPhase::After),
            "test" | "test-success" => {
                hook.on_install.push(HookPhase::Test);
                hook.on_upgrade.push(HookPhase::Test);
            }
            // Helm has not run these since version 2.
            "test-failure" => {}
            other => warnings.push(format!("{KEY}: {other} is not known, so it never runs")),
        }
    }
    Some(with_delete_policy(object, hook))
}

fn with_delete_policy(object: &Value, mut hook: Hook) -> Hook {
    for phases in
        [&mut hook.on_install, &mut hook.on_upgrade, &mut hook.on_rollback, &mut hook.on_delete]
    {
        phases.sort();
        phases.dedup();
    }
    let deletes = |argo, helm| {
        says(object, "argocd.argoproj.io/hook-delete-policy", argo)
            || says(object, "helm.sh/hook-delete-policy", helm)
    };
    Hook {
        delete_on_success: deletes("HookSucceeded", "hook-succeeded"),
        delete_on_failure: deletes("HookFailed", "hook-failed"),
        ..hook
    }
}
