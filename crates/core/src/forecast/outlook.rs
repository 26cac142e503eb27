//! All that the rules know: the plan, and what has been asked of the cluster so far.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::question::{Answer, Answers, Extent, Question};
use super::workload::{Workload, selects};
use crate::job::{Change, HookPhase};
use crate::kinds::Discovery;
use crate::object::{self, GroupKind, Key, Object, ObjectRef};
use crate::text::did_you_mean;

/// An object that a plan writes, deletes or finds unchanged.
pub struct Planned<'a> {
    /// Its position in the job.
    pub index: usize,
    pub object: &'a ObjectRef,
    pub change: Change,
    /// Null if it does not exist. One that is deleted has no status and no uid.
    pub before: &'a Value,
    /// Null if it is deleted. One that is created or replaced lacks the server's defaults.
    pub after: &'a Value,
    pub uid: &'a str,
    /// It is written once all of the lower waves are ready.
    pub wave: i64,
    pub hook: Option<HookPhase>,
    pub is_awaited: bool,
    pub is_in_inventory: bool,
    /// The kind of the Rollout or Canary that runs its pods.
    pub driver: Option<&'a str>,
}

impl<'a> Planned<'a> {
    pub(super) fn kind(&self) -> GroupKind<'a> {
        self.object.group_kind()
    }

    pub(super) fn name(&self) -> &'a str {
        &self.object.name
    }

    /// Empty for a cluster-scoped object.
    pub(super) fn namespace(&self) -> &'a str {
        self.object.namespace.as_deref().unwrap_or_default()
    }

    /// `Service web`.
    pub(super) fn title(&self) -> String {
        format!("{} {}", self.object.kind, self.object.name)
    }

    pub(super) fn is_custom(&self) -> bool {
        !object::is_built_in(self.kind().0)
    }

    /// Whether it is a custom resource for which a controller may make Secrets, pods or nodes. Those
    /// that only watch, scale or route to pods make none.
    pub(super) fn may_bring_objects(&self) -> bool {
        const ENDINGS: [&str; 8] = [
            "Monitor",
            "Rule",
            "Route",
            "VirtualService",
            "Middleware",
            "Autoscaler",
            "ScaledObject",
            "NetworkPolicy",
        ];
        self.is_custom()
            && !self.after.is_null()
            && self.kind() != object::ROLLOUT
            && !ENDINGS.iter().any(|ending| self.object.kind.ends_with(ending))
    }

    pub(super) fn changes(&self, path: &str) -> bool {
        self.before.at(path) != self.after.at(path)
    }

    /// Whether the live object goes, to be replaced or not.
    pub(super) fn is_deleted(&self) -> bool {
        matches!(self.change, Change::Delete | Change::Replace) && !self.before.is_null()
    }
}

pub struct Circumstances<'a> {
    pub preflight: bool,
    pub discovery: &'a Discovery,
    pub siblings: Siblings,
    /// Whether there is an earlier revision to roll back to.
    pub has_past: bool,
    pub allows_data_loss: bool,
    /// Whether the caller may read cluster-scoped objects, and so be told what is in them.
    pub sees_whole_cluster: bool,
}

/// The other releases that the same parent deploys.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Siblings {
    #[default]
    None,
    /// None of them has written yet.
    ToCome,
    /// Those that it needs have succeeded. Others may be yet to write.
    AtWork,
}

/// A method that asks returns `None` if there is no answer, or none yet.
pub(super) struct Outlook<'a> {
    pub plan: &'a [Planned<'a>],
    pub circumstances: &'a Circumstances<'a>,
    /// Whether any object [may bring others](Planned::may_bring_objects).
    pub has_operators: bool,
    /// The workloads that the plan leaves, by namespace.
    templates: HashMap<&'a str, Vec<Workload<'a>>>,
    /// Their pods' labels, by the namespace and by each key with its value.
    by_label: HashMap<(&'a str, &'a str, &'a Value), Vec<&'a Value>>,
    by_name: HashMap<(GroupKind<'a>, &'a str, &'a str), &'a Planned<'a>>,
    by_kind: HashMap<(GroupKind<'a>, &'a str), Vec<&'a Planned<'a>>>,
    answers: &'a Answers,
    open: RefCell<HashSet<Question>>,
    withheld: RefCell<Vec<&'a str>>,
    hints: Cell<usize>,
}

impl<'a> Outlook<'a> {
    pub fn new(
        plan: &'a [Planned<'a>],
        circumstances: &'a Circumstances<'a>,
        answers: &'a Answers,
    ) -> Self {
        let (mut by_name, mut by_kind) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        let mut templates = HashMap::<_, Vec<_>>::new();
        let mut by_label = HashMap::<_, Vec<_>>::new();
        for planned in plan {
            if let Some(workload) = Workload::of(planned.after) {
                templates.entry(planned.namespace()).or_default().push(workload);
                for (key, value) in workload.labels().as_object().into_iter().flatten() {
                    let label = (planned.namespace(), key.as_str(), value);
                    by_label.entry(label).or_default().push(workload.labels());
                }
            }
            by_name.entry((planned.kind(), planned.namespace(), planned.name())).or_insert(planned);
            by_kind.entry((planned.kind(), planned.namespace())).or_default().push(planned);
        }
        Self {
            plan,
            circumstances,
            has_operators: plan.iter().any(Planned::may_bring_objects),
            templates,
            by_label,
            by_name,
            by_kind,
            answers,
            open: RefCell::default(),
            withheld: RefCell::default(),
            hints: Cell::default(),
        }
    }

    pub fn open_questions(&self) -> Vec<Question> {
        Vec::from_iter(self.open.take())
    }

    /// What a rule gives, and why those of its questions that got no answer did not.
    pub fn noting_gaps<T>(&self, rule: impl FnOnce() -> T) -> (T, Vec<&'a str>) {
        let earlier = self.withheld.take();
        let outcome = rule();
        (outcome, self.withheld.replace(earlier))
    }

    /// For questions that a rule can do without.
    pub fn quietly<T>(&self, ask: impl FnOnce() -> T) -> T {
        self.noting_gaps(ask).0
    }

    pub fn planned(&self, kind: GroupKind, namespace: &str, name: &str) -> Option<&'a Planned<'a>> {
        let by_name: &HashMap<(GroupKind, &str, &str), _> = &self.by_name;
        by_name.get(&(kind, namespace, name)).copied()
    }

    pub fn all_planned(&self, kind: GroupKind, namespace: &str) -> Vec<&'a Planned<'a>> {
        let by_kind: &HashMap<(GroupKind, &str), Vec<_>> = &self.by_kind;
        by_kind.get(&(kind, namespace)).cloned().unwrap_or_default()
    }

    pub fn templates_in(&self, namespace: &str) -> &[Workload<'a>] {
        self.templates.get(namespace).map_or(&[], Vec::as_slice)
    }

    /// Whether a plain selector fits the pods of a workload that the plan leaves.
    pub fn has_template_for(&self, namespace: &str, selector: &Value) -> bool {
        let by_label: &HashMap<(&str, &str, &Value), Vec<_>> = &self.by_label;
        let wanted = selector.as_object().into_iter().flatten();
        let candidates = wanted.map(|(key, value)| by_label.get(&(namespace, key, value)));
        let fewest = candidates.min_by_key(|it| it.map(Vec::len)).flatten();
        fewest.is_some_and(|all| all.iter().any(|labels| selects(selector, labels)))
    }

    pub fn creates_namespace(&self, name: &str) -> bool {
        self.planned(object::NAMESPACE, "", name).is_some_and(|it| it.change == Change::Create)
    }

    pub fn ask(&self, question: Question) -> Option<&'a Answer> {
        match self.answers.get(&question) {
            Some(Answer::Withheld(why)) => self.withheld.borrow_mut().push(why),
            Some(answer) => return Some(answer),
            None => _ = self.open.borrow_mut().insert(question),
        }
        None
    }

    fn found(&self, namespace: &str, question: Question) -> Option<&'a [Value]> {
        if self.creates_namespace(namespace) {
            return Some(&[]);
        }
        match self.ask(question)? {
            Answer::Found(objects) => Some(objects),
            _ => None,
        }
    }

    /// An object as the plan leaves it. It is null if there will be none.
    pub fn object(&self, kind: GroupKind, namespace: &str, name: &str) -> Option<&'a Value> {
        if let Some(planned) = self.planned(kind, namespace, name) {
            return Some(planned.after);
        }
        if !object::is_addressable(name) {
            return Some(&Value::Null);
        }
        let found = self.found(namespace, Question::Object(Key::new(kind, namespace, name)))?;
        Some(found.first().unwrap_or(&Value::Null))
    }

    /// The objects that exist now, and that have all of `labels`, which is a map or null.
    pub fn live(
        &self,
        kind: GroupKind,
        namespace: &str,
        labels: &Value,
        extent: Extent,
    ) -> Option<&'a [Value]> {
        let pairs = labels.as_object().into_iter().flatten();
        let pairs = pairs.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
        let labels = Vec::from_iter(pairs).join(",");
        let collection = Key::new(kind, namespace, Key::ANY).collection;
        self.found(namespace, Question::Objects { collection, labels, extent })
    }

    pub fn all_live(&self, kind: GroupKind, namespace: &str) -> Option<&'a [Value]> {
        self.live(kind, namespace, &Value::Null, Extent::All)
    }

    /// The objects of a kind as the plan leaves them.
    pub fn objects(&self, kind: GroupKind, namespace: &str) -> Option<Vec<&'a Value>> {
        let live = self.all_live(kind, namespace)?.iter();
        let untouched = live.filter(|it| self.planned(kind, namespace, it.name()).is_none());
        let planned = self.all_planned(kind, namespace).into_iter().map(|it| it.after);
        Some(untouched.chain(planned.filter(|it| !it.is_null())).collect())
    }

    /// For the end of a message about an object that is missing.
    pub fn did_you_mean(&self, kind: GroupKind, namespace: &str, name: &str) -> String {
        let live = self.live(kind, namespace, &Value::Null, Extent::Names).unwrap_or_default();
        let planned = self.all_planned(kind, namespace).into_iter().map(Planned::name);
        let names = planned.chain(live.iter().map(Object::name));
        self.hint(name, names.filter(|other| *other != name))
    }

    /// [`did_you_mean`], for only the first few findings, since each compares all candidates.
    pub fn hint<'c>(&self, word: &str, candidates: impl Iterator<Item = &'c str>) -> String {
        const MOST_HINTS: usize = 30;
        let given = self.hints.replace(self.hints.get() + 1);
        if given < MOST_HINTS { did_you_mean(word, candidates) } else { String::new() }
    }
}
