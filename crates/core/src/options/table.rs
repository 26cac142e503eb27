//! Every option of a job, declared once.

use serde::{Deserialize, Serialize};
use strum::VariantNames;
use utoipa::{IntoParams, ToSchema};

use super::Action::{Apply, Delete, Deploy, Diff, Restore, Rollback, Wait};
use super::{Action, Replace, Restart, checks};
use crate::duration::GoDuration;

/// What an option takes, and where it may be used.
pub struct Declaration {
    pub name: &'static str,
    pub shape: Shape,
    pub actions: &'static [Action],
    pub needs_release: bool,
    /// Whether an automatic rollback gets it from the failed deploy.
    is_inherited: bool,
    /// Whether it is about a job as a whole, so that no entry of a stack can have it.
    pub is_for_whole_job: bool,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Flag,
    FlagOnByDefault,
    Number {
        least: u32,
    },
    Choice {
        choices: &'static [&'static str],
        default: &'static str,
    },
    /// The string is the value's placeholder in the client's help.
    Text(&'static str, Check),
    /// Text that may be given several times.
    List(&'static str, Check),
}

type Check = fn(&str) -> Result<(), String>;

const fn option(shape: Shape, actions: &'static [Action]) -> Declaration {
    Declaration {
        name: "",
        shape,
        actions,
        needs_release: false,
        is_inherited: false,
        is_for_whole_job: false,
    }
}

const fn choice<T: VariantNames>(default: &'static str) -> Shape {
    Shape::Choice { choices: T::VARIANTS, default }
}

impl Declaration {
    const fn needs_release(self) -> Self {
        Self { needs_release: true, ..self }
    }

    const fn for_whole_job(self) -> Self {
        Self { is_for_whole_job: true, ..self }
    }

    const fn inherited_by_rollback(self) -> Self {
        Self { is_inherited: true, ..self }
    }
}

const ANY: &[Action] = &[Deploy, Diff, Apply, Wait, Delete, Rollback, Action::Restart, Restore];
const IN_RINGS: &[Action] = &[Deploy, Diff, Apply, Delete, Rollback, Action::Restart];
const WITH_BUNDLE: &[Action] = &[Deploy, Diff, Apply, Wait, Delete];
const APPLYING: &[Action] = &[Deploy, Diff, Apply];
const PLANNING: &[Action] = &[Deploy, Diff, Apply, Rollback];
const CHANGING: &[Action] = &[Deploy, Diff, Apply, Delete, Rollback, Restore];
const WITH_PLAN: &[Action] = &[Deploy, Diff, Apply, Delete, Rollback, Action::Restart, Restore];
const WRITING: &[Action] = &[Deploy, Apply, Delete, Rollback, Action::Restart, Restore];
const WAITING: &[Action] = &[Deploy, Apply, Wait, Rollback, Action::Restart, Restore];
const OF_A_STACK: &[Action] = &[Deploy, Diff, Delete, Rollback];
const SELECTING: &[Action] = &[Wait, Delete, Action::Restart];

/// Makes [`Options`] and [`DECLARATIONS`] from entries of the form `name: Type = declaration;`.
/// A name that Rust reserves is written `field as "name"`.
macro_rules! options {
    ($(
        $(#[$($attribute:tt)*])*
        $field:ident $(as $name:tt)?: $outer:ident $(<$inner:ident>)? = $declaration:expr;
    )*) => {
        /// A job's options. Durations are Go style (`90s`, `1m30s`), days (`3d`) or bare seconds.
        #[serde_with::skip_serializing_none]
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, IntoParams)]
        #[into_params(parameter_in = Query)]
        pub struct Options {
            $(
                $(#[$($attribute)*])*
                $(#[serde(rename = $name)])?
                pub $field: Option<$outer $(<$inner>)?>,
            )*
        }

        pub const DECLARATIONS: &[Declaration] = &[$(
            Declaration { name: [stringify!($field), $($name)?].last().unwrap(), ..$declaration }
        ),*];

        impl Options {
            pub(super) fn inherited(&self) -> Self {
                self.filtered(|option| option.is_inherited)
            }

            pub(super) fn filtered(&self, keeps: impl Fn(&Declaration) -> bool) -> Self {
                Self { $($field: if keeps(&$declaration) { self.$field.clone() } else { None }),* }
            }

            /// These options, and those of `other` that are not given here.
            pub fn over(self, other: Self) -> Self {
                Self { $($field: self.$field.or(other.$field)),* }
            }
        }
    };
}

options! {
    /// `deploy` (the default) is diff, apply and wait; `apply` leaves out the final wait.
    action: Action = option(choice::<Action>("deploy"), ANY).for_whole_job();

    /// A cluster that the server has configured; `default` by default.
    cluster: String =
        option(Shape::Text("NAME", checks::anything), ANY).inherited_by_rollback().for_whole_job();

    /// In place of `cluster`, and in order: a cluster's name, `label=value`, or `*` for the rest. A
    /// ring opens when the one before is verified.
    ring: Vec<String> = option(Shape::List("CLUSTERS", checks::anything), IN_RINGS).for_whole_job();

    /// To how many clusters of a ring a release is written at once; 5 by default.
    parallel: u32 = option(Shape::Number { least: 1 }, IN_RINGS).for_whole_job();

    /// In how many clusters a release may fail before it is started in no further one; 0 by default.
    max_failures: u32 = option(Shape::Number { least: 0 }, IN_RINGS).for_whole_job();

    /// A ring. Those before it go at once, and the job then awaits approval.
    approval_from: String = option(Shape::Text("RING", checks::anything), &[Deploy, Delete, Rollback, Action::Restart]).for_whole_job();
    /// A file in the archive or the source that lists releases. Those that are behind are deployed, in order.
    stack: String = option(Shape::Text("FILE", checks::anything), OF_A_STACK).for_whole_job();
    /// Some releases of a stack or a restore, as `NAME` or `NAMESPACE/NAME`. What they need must be deployed already.
    only: Vec<String> = option(Shape::List("RELEASE", checks::anything), &[Deploy, Diff, Delete, Rollback, Restore]).for_whole_job();
    /// Also deploy a stack's releases whose input has not changed, which undoes a rollback.
    force: bool = option(Shape::Flag, &[Deploy, Diff]).for_whole_job();
    /// The namespace of objects that name none; the context's by default.
    namespace: String = option(Shape::Text("NAME", checks::namespace), ANY);

    /// Create the namespace if it is absent. It is never changed.
    create_namespace: bool = option(Shape::Flag, APPLYING);

    /// The name that groups deploys, for their queue, revisions, prune and rollback. With `stack`, the stack's name.
    release: String =
        option(Shape::Text("NAME", checks::release), ANY).inherited_by_rollback();

    /// The job's running time. By default `5m`, or `30s` for `wait`, plus `settle` if that is
    /// given. For `wait`, `0` checks once and a negative value is a week.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>)]
    timeout: GoDuration =
        option(Shape::Text("DURATION", checks::duration), ANY).inherited_by_rollback();

    /// How long a definite fault must last before it fails the job (`20s` by default), or `off`.
    fail_fast: String =
        option(Shape::Text("DURATION", checks::duration_or_off), WAITING).inherited_by_rollback();

    /// How long every container must have run without a restart; `0` turns that off. By default
    /// `10s`, and only for containers with no readiness probe.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>)]
    settle: GoDuration = option(Shape::Text("DURATION", checks::length_of_time), WAITING)
        .inherited_by_rollback();

    /// `Kind` or `Kind/name` to leave out of the wait.
    no_wait: Vec<String> =
        option(Shape::List("KIND[/NAME]", checks::kind_or_object), WAITING).inherited_by_rollback();

    /// Take fields from other managers (the default). `false` fails with `conflict`.
    force_conflicts: bool =
        option(Shape::FlagOnByDefault, PLANNING).inherited_by_rollback();

    /// What may be deleted and created again on an immutable change; `jobs` by default.
    replace: Replace =
        option(choice::<Replace>("jobs"), PLANNING).inherited_by_rollback();

    /// Create Jobs and Pods again even when they are unchanged.
    rerun: bool = option(Shape::Flag, APPLYING);

    /// `needed` (the default) rolls the workloads that would otherwise never see a changed ConfigMap
    /// or Secret, `changed` all that use one, and `all` every one. With `never` they are held.
    restart: Restart = option(choice::<Restart>("needed"), PLANNING);

    /// Check before any write that the plan's pods can start (the default). `false` skips that.
    preflight: bool = option(Shape::FlagOnByDefault, WITH_PLAN).inherited_by_rollback();

    /// Run the chart's tests after the rollout, and before a prune.
    test: bool = option(Shape::Flag, &[Deploy, Diff]);

    /// Run hooks (the default). `false` skips them all.
    hooks: bool = option(Shape::FlagOnByDefault, CHANGING).inherited_by_rollback();

    /// The tool whose fields become landfall's: `helm`, `argocd`, `flux`, `kubectl`, or a field
    /// manager's name. `helm` also continues from Helm's record of the release.
    take_over: Vec<String> = option(Shape::List("TOOL", checks::field_manager), APPLYING);

    /// Delete what the release has dropped. A diff shows what would be deleted.
    prune: bool = option(Shape::Flag, &[Deploy, Diff]).needs_release();

    /// Select every object of a kind, or delete a whole release.
    all: bool = option(Shape::Flag, SELECTING);

    /// Take objects from another release, move a release to another cluster of the same name, or keep a chart's generated values that cannot be checked.
    adopt: bool = option(Shape::Flag, CHANGING);

    /// Let prune, replace and delete remove Namespaces, CRDs, PersistentVolumeClaims and
    /// PersistentVolumes.
    allow_data_loss: bool = option(Shape::Flag, CHANGING);

    /// Stop after the diff until someone approves.
    approval: bool = option(Shape::Flag, WRITING).for_whole_job();

    /// Stop for approval only if the plan has an effect of this kind: `restart`, `downtime`,
    /// `data_loss`, `rights`, `exposure`, `irreversible`, `unknown`, or `any`.
    approval_for: Vec<String> = option(Shape::List("EFFECT", checks::effect), WRITING).for_whole_job();

    /// If the deploy fails, restore the revision that was serving.
    rollback_on_failure: bool =
        option(Shape::Flag, &[Deploy]).needs_release();

    /// Cancel the release's older unfinished jobs, and do not queue behind them.
    supersede: bool = option(Shape::Flag, WRITING).needs_release().for_whole_job();

    /// Delete the release this long after its last deploy. Only a release that began with it can
    /// have it, and it takes the right `delete`.
    #[schema(value_type = Option<String>)]
    #[param(value_type = Option<String>)]
    ttl: GoDuration = option(Shape::Text("DURATION", checks::time_to_live), APPLYING).needs_release().for_whole_job();

    /// Write despite the freezes that are in force now, for this reason. It takes the right `freeze`.
    override_freeze: String = option(Shape::Text("REASON", checks::anything), WRITING).for_whole_job();

    /// The revision that a rollback restores; by default the last succeeded one that differs from
    /// the present.
    revision: u32 = option(Shape::Number { least: 1 }, &[Rollback]);

    /// The job that a rollback undoes, in the clusters where it wrote. Over rings or a stack it is by
    /// default the newest that has written.
    job: String = option(Shape::Text("ID", checks::job), &[Rollback]);

    /// For `wait`, `delete` and `restart`, with no bundle: `deploy/web`, or `pods` with `selector` or `all`.
    resource: Vec<String> =
        option(Shape::List("KIND[/NAME]", checks::kind_or_object), SELECTING);

    /// A label selector, for a kind that is given with no name.
    selector: String = option(Shape::Text("SELECTOR", checks::anything), SELECTING);

    /// What to wait for; all must hold: `ready` (the default), `create`, `delete`,
    /// `condition=TYPE[=VALUE]`, `jsonpath={.path}[=VALUE]`.
    conditions as "for": Vec<String> = option(Shape::List("CONDITION", checks::condition), &[Wait]);

    /// A source that the server has configured: `NAME`, or `NAME/CHART` in a Helm repository or a
    /// registry.
    source: String = option(Shape::Text("NAME", checks::source), &[Deploy, Diff, Apply, Wait, Delete, Rollback]);

    /// The source's branch, tag, commit, version, range or digest; by default its default branch, or
    /// its highest version.
    reference as "ref": String = option(Shape::Text("REF", checks::reference), WITH_BUNDLE);

    /// Reuse stored inputs: `current`, a job's id, or `CLUSTER/NAMESPACE/RELEASE[@REVISION]`.
    from: String = option(Shape::Text("WHAT", checks::reuse), WITH_BUNDLE).for_whole_job();

    /// Change an image: `NAME:TAG`, `NAME@DIGEST` or `OLD=NEW`. One that matches nothing is an error.
    image: Vec<String> = option(Shape::List("NAME:TAG", checks::image), APPLYING);

    /// A chart's value, as for Helm's `--set`. The job shows only its key.
    set: Vec<String> = option(Shape::List("KEY=VALUE", checks::assignments), WITH_BUNDLE);

    /// The same, with the value always taken as text.
    set_string: Vec<String> = option(Shape::List("KEY=VALUE", checks::assignments), WITH_BUNDLE);

    /// A file of values inside the archive or the source, from the chart's folder or from the top.
    values_file: Vec<String> = option(Shape::List("FILE", checks::anything), WITH_BUNDLE);

    /// A file of Kustomize `patches` entries inside the archive or the source, which are applied after rendering. One that matches nothing is an error.
    patch: Vec<String> = option(Shape::List("FILE", checks::anything), WITH_BUNDLE);

    /// A folder inside the archive or the source.
    path: String = option(Shape::Text("DIR", checks::anything), WITH_BUNDLE);

    /// A label for the job, such as `commit=9f2c1e7` or the pipeline's URL.
    label: Vec<String> = option(Shape::List("KEY=VALUE", checks::label), ANY);

    /// A receiver that the server has configured, to tell when the job awaits approval and when
    /// it ends.
    callback: Vec<String> = option(Shape::List("NAME", checks::anything), ANY).for_whole_job();
}
