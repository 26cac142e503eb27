//! A forecast over a cluster that is a list of objects, for the tables of effects and preflight.

use landfall_core::api_error::ApiError;
use landfall_core::forecast::*;
use landfall_core::job::{Change, HookPhase};
use landfall_core::kinds::Discovery;
use landfall_core::object::{Object, ObjectRef};
use serde_json::{Value, json};

pub use crate::objects::{assert_has, config_map, deployment, object, with};

/// Everything is in the namespace `shop`, unless its kind has none.
#[derive(Default, Clone)]
pub struct Scene {
    /// Each object before and after.
    pub plan: Vec<(Value, Value)>,
    pub others: Vec<Value>,
    /// The status code and the message with which admission refuses pods of the image `web:2`.
    pub refusal: Option<(u16, String)>,
    /// The kind that may not be read.
    pub hidden: &'static str,
    pub siblings: Siblings,
}

pub fn creates(object: Value) -> Scene {
    Scene::default().creates(object)
}

pub fn changes(before: Value, after: Value) -> Scene {
    Scene::default().changes(before, after)
}

pub fn deletes(object: Value) -> Scene {
    changes(object, Value::Null)
}

/// A workload whose pods all run its template.
pub fn running(workload: Value, pods: i64) -> Value {
    let status = json!({"replicas": pods, "updatedReplicas": pods});
    with(with(workload, "spec.replicas", pods), "status", status)
}

pub fn of_kind(workload: Value, kind: &str) -> Value {
    with(workload, "kind", kind)
}

pub fn in_pod(workload: Value, field: &str, value: impl Into<Value>) -> Value {
    with(workload, &format!("spec.template.spec.{field}"), value)
}

pub fn in_container(mut workload: Value, field: &str, value: impl Into<Value>) -> Value {
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    *container = with(container.take(), field, value);
    workload
}

pub fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

pub fn job(name: &str) -> Value {
    let job = with(of_kind(deployment(name, "task:1"), "Job"), "apiVersion", "batch/v1");
    in_pod(job, "restartPolicy", "Never")
}

pub fn pod_of(workload: &Value) -> Value {
    let owner = json!([{"kind": workload["kind"], "name": workload.name(), "controller": true}]);
    let pod = with(object("v1", "Pod", "pod-0"), "spec", workload.at("spec.template.spec").clone());
    let pod = with(pod, "metadata.labels", workload.at("spec.template.metadata.labels").clone());
    with(pod, "metadata.ownerReferences", owner)
}

fn placed(object: &Value) -> Value {
    let kind = object.text("kind");
    let is_global = ["", "Node", "Namespace", "PersistentVolume", "CustomResourceDefinition"]
        .contains(&kind)
        || kind.starts_with("ClusterRole")
        || kind.starts_with("Validating")
        || kind.ends_with("Class");
    if is_global || object.has("metadata.namespace") {
        return object.clone();
    }
    with(object.clone(), "metadata.namespace", "shop")
}

impl Scene {
    /// The annotations `wave` and `change` say in which wave it is written, and that it is replaced.
    pub fn changes(mut self, before: Value, after: Value) -> Self {
        self.plan.push((placed(&before), placed(&after)));
        self
    }

    pub fn creates(self, object: Value) -> Self {
        self.changes(Value::Null, object)
    }

    pub fn beside(mut self, other: Value) -> Self {
        self.others.push(placed(&other));
        self
    }

    fn answer(&self, question: &Question) -> Answer {
        let live = self.plan.iter().map(|(before, _)| before).chain(&self.others);
        let (collection, name, labels) = match question {
            Question::Admission(pod) => {
                let is_new = pod["spec"]["containers"][0].text("image").ends_with("web:2");
                return match self.refusal.as_ref().filter(|_| is_new) {
                    Some((code, message)) => {
                        Answer::Refused(ApiError::new(*code, message.as_bytes()))
                    }
                    None => Answer::Found(vec![pod.clone()]),
                };
            }
            Question::Image(image) if image.ends_with(":1.20") => {
                return Answer::OtherTags(vec!["1.2.0".to_owned()]);
            }
            Question::Image(_) => return Answer::Found(Vec::new()),
            Question::Object(key) => (&key.collection, Some(&key.name), ""),
            Question::Objects { collection, labels, .. } => (collection, None, labels.as_str()),
        };
        if collection.kind == self.hidden {
            return Answer::Withheld("it may not be read".to_owned());
        }
        let fits = |object: &&Value| {
            let mut labels = labels.split(',').filter_map(|label| label.split_once('='));
            ObjectRef::of(object).key().collection == *collection
                && name.is_none_or(|name| name == object.name())
                && labels.all(|(key, value)| object.label(key) == Some(value))
        };
        Answer::Found(live.filter(fits).cloned().map(essence).collect())
    }

    /// With the number of rounds of questions that it took.
    pub fn forecast(&self) -> (Forecast, usize) {
        let either =
            |(before, after): &(Value, Value)| if after.is_null() { before } else { after }.clone();
        let objects = Vec::from_iter(self.plan.iter().map(either));
        let names = Vec::from_iter(objects.iter().map(ObjectRef::of));
        let plan = self.plan.iter().enumerate().map(|(index, (before, after))| Planned {
            index,
            object: &names[index],
            change: match (before.is_null(), after.is_null()) {
                (true, _) => Change::Create,
                (_, true) => Change::Delete,
                _ if before == after => Change::Unchanged,
                _ if after.annotation("change").is_some() => Change::Replace,
                _ => Change::Update,
            },
            before,
            after,
            uid: before.uid(),
            wave: after.annotation("wave").map_or(0, |wave| wave.parse().unwrap()),
            hook: after.annotation("helm.sh/hook").map(|_| HookPhase::Test),
            is_awaited: true,
            is_in_inventory: !before.is_null() && before.annotation("stranger").is_none(),
            driver: None,
        });
        let circumstances = Circumstances {
            preflight: true,
            discovery: &Discovery::default(),
            siblings: self.siblings,
            has_past: true,
            allows_data_loss: true,
            sees_whole_cluster: true,
        };
        let (plan, mut answers, mut rounds) = (Vec::from_iter(plan), Answers::new(), 0);
        loop {
            match of(&plan, &circumstances, &answers) {
                Ok(forecast) => return (forecast, rounds),
                Err(open) => answers.extend(open.iter().map(|it| (it.clone(), self.answer(it)))),
            }
            rounds += 1;
        }
    }
}

/// `expected` has some words of each line, in order, divided by ` | `.
#[track_caller]
pub fn assert_lines(lines: &[String], expected: &str) {
    let words = Vec::from_iter(expected.split_terminator(" | "));
    assert_eq!(lines.len(), words.len(), "{expected:?}: {lines:#?}");
    lines.iter().zip(words).for_each(|(line, words)| assert_has(line, words));
}
