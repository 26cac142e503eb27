//! The pod templates that a plan puts to use.

use serde_json::Value;

use super::{Finding, Hope};
use crate::forecast::outlook::{Outlook, Planned};
use crate::forecast::question::{Answer, Extent, Question};
use crate::forecast::revisions::pods_that_stay;
use crate::forecast::workload::Workload;
use crate::job::{Change, HookPhase};
use crate::object::{self, GroupKind, Object};

const PRIORITY_CLASS: GroupKind = ("scheduling.k8s.io", "PriorityClass");
const RUNTIME_CLASS: GroupKind = ("node.k8s.io", "RuntimeClass");

pub(super) struct Start<'a> {
    pub planned: &'a Planned<'a>,
    pub workload: Workload<'a>,
    pub admission: Option<Admission<'a>>,
    /// Whether it goes back to a template whose pods all still run.
    has_its_pods: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Admission<'a> {
    pub answer: &'a Answer,
    /// Whether the pod had to do without an account or a class that does not exist yet.
    pub is_altered: bool,
}

impl<'a> Start<'a> {
    pub fn all(outlook: &Outlook<'a>) -> Vec<Self> {
        let start = |planned: &'a Planned<'a>| {
            // A hook for a failure must not cause one.
            let is_due = planned.change.writes() && planned.hook != Some(HookPhase::OnFailure);
            let workload = Workload::of(planned.after).filter(|_| is_due)?;
            let start = Self { planned, workload, admission: None, has_its_pods: false };
            (start.is_new() || start.has_new_template() || start.gets_more_pods()).then(|| Self {
                admission: start.ask_admission(outlook, workload),
                has_its_pods: outlook.quietly(|| start.finds_its_pods(outlook)),
                ..start
            })
        };
        outlook.plan.iter().filter_map(start).collect()
    }

    fn finds_its_pods(&self, outlook: &Outlook<'_>) -> bool {
        let rolls =
            !self.is_new() && self.workload.rolls() && self.workload.kind() != object::ROLLOUT;
        self.before().filter(|before| rolls && !before.has_one_revision()).is_some_and(|before| {
            let wanted = self.workload.replicas().unwrap_or(before.pods().max(1));
            pods_that_stay(outlook, self.planned, self.workload).is_some_and(|pods| pods >= wanted)
        })
    }

    /// Its pod after defaults and mutating webhooks, if admission has accepted that.
    pub fn admitted(&self) -> Option<&'a Value> {
        match self.admission?.answer {
            Answer::Found(pods) => pods.first(),
            _ => None,
        }
    }

    pub fn namespace(&self) -> &'a str {
        self.planned.namespace()
    }

    pub fn before(&self) -> Option<Workload<'a>> {
        Workload::of(self.planned.before)
    }

    /// The spec of its pods, as far as that is known.
    pub fn final_spec(&self) -> &'a Value {
        self.admitted().map_or(self.workload.pod_spec(), |pod| &pod["spec"])
    }

    /// Whether it has no pod from before. A StatefulSet is replaced without its pods.
    pub fn is_new(&self) -> bool {
        self.planned.before.is_null()
            || self.planned.change == Change::Replace
                && self.workload.kind() != object::STATEFUL_SET
    }

    pub fn has_new_template(&self) -> bool {
        let is_changed = |before: Workload<'_>| {
            let is_behind = !before.has_one_revision() || before.replicas() > Some(before.pods());
            let is_resumed = before.is_paused() && !self.workload.is_paused();
            before.template != self.workload.template || is_resumed && is_behind
        };
        self.workload.kind() != object::POD && self.before().is_some_and(is_changed)
    }

    pub fn gets_more_pods(&self) -> bool {
        self.before().is_some_and(|before| before.replicas() < self.workload.replicas())
    }

    /// Why the deploy does not depend on a new pod of it, if it does not.
    pub fn why_not_needed(&self) -> Option<&'static str> {
        let Self { planned, workload, .. } = *self;
        let replaces_pods = workload.kind() == object::JOB
            || workload.rolls() && workload.replicas().is_none_or(|it| it > workload.partition());
        let is_queued = planned.after.has("spec.managedBy")
            || planned.after.label("kueue.x-k8s.io/queue-name").is_some();
        let gets_images = planned.after.annotation("image.openshift.io/triggers").is_some();
        if workload.kind() == object::CRON_JOB {
            Some("it runs only later")
        } else if planned.driver.is_some() || is_queued || gets_images {
            Some("another controller has a say in its pods")
        } else if !planned.is_awaited {
            Some("it is not waited for")
        } else if self.has_its_pods {
            Some("it has all of its pods already")
        } else if workload.is_paused()
            || workload.replicas() == Some(0)
            || !self.is_new() && !self.gets_more_pods() && !replaces_pods
        {
            Some("it gets no new pod yet")
        } else {
            None
        }
    }

    pub fn finding(&self, reason: &'static str, message: String, hope: Hope) -> Finding {
        Finding { index: self.planned.index, reason, message, hope }
    }

    /// Takes the certainty out of a finding about pods that may never be created.
    pub fn weigh(&self, outlook: &Outlook<'_>, finding: Finding) -> Finding {
        let may_have_no_node = || {
            let labels = self.workload.pod_spec().at("nodeSelector");
            let is_choosy = self.workload.pod_spec().has("affinity.nodeAffinity");
            let nodes = || outlook.quietly(|| outlook.live(object::NODE, "", labels, Extent::Some));
            self.before().is_none_or(|before| before.pods() == 0)
                && (is_choosy || nodes().is_none_or(<[Value]>::is_empty))
        };
        let is_idle = self.workload.kind() == object::DAEMON_SET && may_have_no_node();
        match self.why_not_needed().or(is_idle.then_some("it may run on no node")) {
            Some(why) => Finding { hope: Hope::Because(why.to_owned()), ..finding },
            None => finding,
        }
    }

    /// An object as it is when these pods are created. It is null if there is none by then.
    pub fn sees<'o>(
        &self,
        outlook: &Outlook<'o>,
        kind: GroupKind<'_>,
        namespace: &str,
        name: &str,
    ) -> Option<&'o Value> {
        match outlook.planned(kind, namespace, name) {
            Some(it) if it.wave > self.planned.wave || it.change == Change::Delete => {
                Some(it.before)
            }
            _ => outlook.object(kind, namespace, name),
        }
    }

    /// What admission says of a pod of this version of the workload.
    pub fn ask_admission<'o>(
        &self,
        outlook: &Outlook<'o>,
        version: Workload<'_>,
    ) -> Option<Admission<'o>> {
        // The plan's own dry run has asked about a Pod.
        if version.kind() == object::POD || outlook.creates_namespace(self.namespace()) {
            return None;
        }
        let mut pod = version.pod(self.namespace());
        let mut is_altered = false;
        for (kind, namespace, name, fields) in self.prerequisites(version) {
            let live = match outlook.planned(kind, namespace, name) {
                Some(planned) => Some(planned.before),
                None => outlook.quietly(|| outlook.object(kind, namespace, name)),
            };
            if live.is_some_and(Value::is_null) {
                fields.iter().for_each(|field| _ = object::remove(&mut pod, "spec", field));
                is_altered = true;
            }
        }
        Some(Admission { answer: outlook.ask(Question::Admission(pod))?, is_altered })
    }

    /// What must exist for a pod to be created: each kind, namespace and name, with the fields that
    /// follow from it.
    pub fn prerequisites<'v>(
        &'v self,
        version: Workload<'v>,
    ) -> impl Iterator<Item = (GroupKind<'static>, &'v str, &'v str, &'static [&'static str])> {
        let (spec, account) = (version.pod_spec(), version.service_account());
        let account = if account == "default" { "" } else { account };
        let all: [(_, _, _, &[&str]); 3] = [
            (
                object::SERVICE_ACCOUNT,
                self.namespace(),
                account,
                &["serviceAccountName", "serviceAccount"],
            ),
            (
                PRIORITY_CLASS,
                "",
                spec.text("priorityClassName"),
                &["priorityClassName", "priority", "preemptionPolicy"],
            ),
            (RUNTIME_CLASS, "", spec.text("runtimeClassName"), &["runtimeClassName", "overhead"]),
        ];
        all.into_iter().filter(|(_, _, name, _)| !name.is_empty())
    }
}
