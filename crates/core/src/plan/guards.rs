//! Every reason not to delete an object, whether a prune, a delete, a replace or a hook's policy
//! would do it. A new protection is one more function in [`GUARDS`]. A Namespace or a CRD must also
//! get past its [contents](super::contents).

use serde_json::Value;

use super::removal;
use crate::job::{Job, Role};
use crate::manifest::keep_mark;
use crate::object::{self, Object, ObjectRef};
use crate::options::{Action, RemovalSpec, Replace};
use crate::rights::Grant;

/// Says why the object must stay, if it must.
type Guard = fn(&Deletion<'_>) -> Option<String>;

/// The first guard that returns a reason decides.
const GUARDS: [Guard; 8] = [
    marked_to_keep,
    holds_data,
    replace_option_forbids,
    used_by_the_bundle,
    used_by_old_pods,
    predates_the_release,
    caller_may_not_delete,
    marked_not_to_replace,
];

/// A delete that is being considered, and all that the guards know of it.
pub struct Deletion<'a> {
    pub live: &'a Value,
    pub purpose: Purpose<'a>,
    pub permissions: Permissions,
    /// The data that would go with it, such as `its claims`. Needed only if [`Self::protects_data`].
    pub loss: Option<String>,
}

pub enum Purpose<'a> {
    /// A prune or a delete.
    Remove(Users<'a>),
    Replace {
        option: Replace,
        /// Whether the object's kind or annotations allow it to be replaced under `replace=jobs`.
        is_invited: bool,
    },
    HookPolicy {
        /// Whether this job has created it.
        is_new: bool,
    },
}

/// What a job may delete, by its options and its caller's rights.
#[derive(Clone, Copy)]
pub struct Permissions {
    action: Action,
    /// Whether an expired `ttl` started the job, so that no person has asked for these deletes.
    is_expiry: bool,
    allow_data_loss: bool,
    may_delete: bool,
}

/// Who else needs an object, as far as that is known yet.
#[derive(Default)]
pub struct Users<'a> {
    /// A workload of the bundle that goes on using it.
    pub workload: Option<&'a ObjectRef>,
    pub unfinished: Option<&'a UnfinishedRollouts>,
    /// Whether it was there before the release first applied it.
    pub predates_release: bool,
}

/// The workloads of a namespace that are held or were not waited for.
pub struct UnfinishedRollouts {
    pub workloads: Vec<ObjectRef>,
    /// The namespace's pods. `None` if they may not be listed.
    pub pods: Option<Vec<Value>>,
}

impl Permissions {
    pub fn new(job: &Job, spec: RemovalSpec, grant: &Grant) -> Self {
        Self {
            action: job.action,
            is_expiry: matches!(job.role(), Role::Expiry(_)),
            allow_data_loss: spec.allow_data_loss,
            may_delete: grant.may_delete_objects(),
        }
    }
}

impl Deletion<'_> {
    pub fn reason_to_keep(&self) -> Option<String> {
        GUARDS.iter().find_map(|guard| guard(self))
    }

    pub fn protects_data(&self) -> bool {
        // To be replaced, a StatefulSet is deleted without its pods and claims.
        if self.replaces() && self.live.group_kind() == object::STATEFUL_SET {
            return false;
        }
        !self.permissions.allow_data_loss || self.is_rollback()
    }

    fn replaces(&self) -> bool {
        matches!(self.purpose, Purpose::Replace { .. })
    }

    fn is_rollback(&self) -> bool {
        self.permissions.action == Action::Rollback
    }

    fn runs_once(&self) -> bool {
        object::runs_once(self.live.group_kind())
    }

    fn users(&self) -> Option<&Users<'_>> {
        match &self.purpose {
            Purpose::Remove(users) => Some(users),
            Purpose::Replace { .. } | Purpose::HookPolicy { .. } => None,
        }
    }
}

fn marked_to_keep(deletion: &Deletion<'_>) -> Option<String> {
    let mark = keep_mark(deletion.live)?;
    (!deletion.replaces()).then(|| format!("it is marked {mark}"))
}

/// A Job or Pod is replaced even if it is marked to be kept, since that is the only way to run it
/// again.
fn marked_not_to_replace(deletion: &Deletion<'_>) -> Option<String> {
    let mark = keep_mark(deletion.live)?;
    (deletion.replaces() && !deletion.runs_once())
        .then(|| format!("it is marked {mark}, so it is not deleted to be replaced"))
}

fn holds_data(deletion: &Deletion<'_>) -> Option<String> {
    let loss = deletion.loss.as_ref()?;
    let why = match (&deletion.purpose, deletion.permissions.action) {
        (Purpose::Replace { .. }, Action::Rollback) => {
            format!("replacing it would delete {loss}, which no rollback does")
        }
        (Purpose::Replace { .. }, _) => format!(
            "replacing it would delete {loss}, which takes replace=any and allow_data_loss=true"
        ),
        (_, Action::Rollback) => format!(
            "deleting it would delete {loss}; no rollback does that, but a prune or a delete with allow_data_loss=true does"
        ),
        _ => format!("deleting it would delete {loss}; pass allow_data_loss=true to allow that"),
    };
    deletion.protects_data().then_some(why)
}

fn replace_option_forbids(deletion: &Deletion<'_>) -> Option<String> {
    let Purpose::Replace { option, is_invited } = deletion.purpose else { return None };
    let needed = match option {
        Replace::Never | Replace::Jobs if !is_invited => "any",
        Replace::Never => "jobs",
        Replace::Jobs | Replace::Any => return None,
    };
    Some(format!("pass replace={needed} to delete it and create it again"))
}

fn used_by_the_bundle(deletion: &Deletion<'_>) -> Option<String> {
    let workload = deletion.users()?.workload?;
    Some(format!("{workload} still uses it"))
}

fn used_by_old_pods(deletion: &Deletion<'_>) -> Option<String> {
    let UnfinishedRollouts { workloads, pods } = deletion.users()?.unfinished?;
    let names: Vec<(&str, &str)> =
        workloads.iter().map(|workload| (workload.kind.as_str(), workload.name.as_str())).collect();
    removal::in_use(&ObjectRef::of(deletion.live), &names, pods.as_deref())
}

fn predates_the_release(deletion: &Deletion<'_>) -> Option<String> {
    let is_unasked = deletion.is_rollback() || deletion.permissions.is_expiry;
    (deletion.users()?.predates_release && is_unasked)
        .then(|| "it was there before the release took it up".to_owned())
}

fn caller_may_not_delete(deletion: &Deletion<'_>) -> Option<String> {
    let (needs_right, doing) = match deletion.purpose {
        // Only a rollback gets here without the right. It keeps the object, since the rest of the
        // rollback is still worth doing.
        Purpose::Remove(_) => (deletion.permissions.action.writes(), "deleting"),
        Purpose::Replace { .. } => (!deletion.runs_once(), "replacing"),
        // Otherwise a caller could delete any object by applying it as a hook.
        Purpose::HookPolicy { is_new } => (!is_new && !deletion.runs_once(), "deleting"),
    };
    (needs_right && !deletion.permissions.may_delete)
        .then(|| format!("{doing} it takes the right `delete`"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ORDINARY: Permissions = Permissions {
        action: Action::Deploy,
        is_expiry: false,
        allow_data_loss: false,
        may_delete: true,
    };
    const DATA_LOSS: Permissions = Permissions { allow_data_loss: true, ..ORDINARY };
    const REPLACE_ANY: Purpose<'_> = Purpose::Replace { option: Replace::Any, is_invited: false };

    fn object(api_version: &str, kind: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "shop", "namespace": "shop"}})
    }

    fn remove() -> Purpose<'static> {
        Purpose::Remove(Users::default())
    }

    /// The reason to keep it, or `deleted`.
    fn fate(live: &Value, purpose: Purpose<'_>, permissions: Permissions) -> String {
        let loss = removal::data_at_stake(live).map(str::to_owned);
        Deletion { live, purpose, permissions, loss }.reason_to_keep().unwrap_or("deleted".into())
    }

    #[test]
    fn data_goes_only_with_allow_data_loss_and_never_in_a_rollback() {
        let claim = object("v1", "PersistentVolumeClaim");
        let rollback = Permissions { action: Action::Rollback, ..DATA_LOSS };
        for purpose in [remove, || REPLACE_ANY, || Purpose::HookPolicy { is_new: true }] {
            assert!(fate(&claim, purpose(), ORDINARY).contains("allow_data_loss=true"));
            assert_eq!(fate(&claim, purpose(), DATA_LOSS), "deleted");
            assert!(fate(&claim, purpose(), rollback).contains("no rollback does"));
        }
    }

    #[test]
    fn a_stateful_set_that_deletes_its_claims_may_be_replaced_but_not_pruned() {
        let mut set = object("apps/v1", "StatefulSet");
        set["spec"] = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
        assert_eq!(fate(&set, REPLACE_ANY, ORDINARY), "deleted");
        assert!(fate(&set, remove(), ORDINARY).starts_with("deleting it would delete its claims"));
    }

    #[test]
    fn a_keep_mark_holds_against_all_but_running_a_job_again() {
        let marked = |mut live: Value| {
            live["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
            live
        };
        let job = marked(object("batch/v1", "Job"));
        assert!(fate(&job, remove(), DATA_LOSS).starts_with("it is marked"));
        assert_eq!(fate(&job, REPLACE_ANY, ORDINARY), "deleted");
        assert!(
            fate(&marked(object("v1", "Service")), REPLACE_ANY, ORDINARY)
                .ends_with("not deleted to be replaced")
        );
    }

    #[test]
    fn a_refused_replace_names_the_mildest_option_that_allows_it() {
        let service = object("v1", "Service");
        for (option, is_invited, expected) in [
            (Replace::Never, true, "pass replace=jobs"),
            (Replace::Never, false, "pass replace=any"),
            (Replace::Jobs, false, "pass replace=any"),
            (Replace::Jobs, true, "deleted"),
        ] {
            assert!(
                fate(&service, Purpose::Replace { option, is_invited }, ORDINARY)
                    .starts_with(expected)
            );
        }
    }

    #[test]
    fn a_hook_policy_deletes_what_was_there_only_with_the_right_to_delete() {
        let secret = object("v1", "Secret");
        let deploy_only = Permissions { may_delete: false, ..ORDINARY };
        assert_eq!(fate(&secret, Purpose::HookPolicy { is_new: true }, deploy_only), "deleted");
        assert_eq!(
            fate(&secret, Purpose::HookPolicy { is_new: false }, deploy_only),
            "deleting it takes the right `delete`"
        );
    }

    #[test]
    fn only_a_rollback_spares_what_was_there_before_the_release() {
        let purpose = || Purpose::Remove(Users { predates_release: true, ..Users::default() });
        let settings = object("v1", "ConfigMap");
        assert_eq!(fate(&settings, purpose(), ORDINARY), "deleted");
        assert!(
            fate(&settings, purpose(), Permissions { action: Action::Rollback, ..ORDINARY })
                .starts_with("it was there before")
        );
    }
}
