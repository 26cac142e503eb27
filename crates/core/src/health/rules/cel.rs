//! CEL expressions about an object, and the threads that evaluate them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use kube_cel::KubeCelExt;
use kube_cel::cel::extractors::This;
use kube_cel::cel::objects::Key;
use kube_cel::cel::{self, Context, ExecutionError, Program};
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::object::Object;

/// The `cel` crate recurses once per operator, and overflowing the stack aborts the process. These
/// two bounds keep the longest expression within the stack.
const LONGEST_EXPRESSION: usize = 1024;
const STACK_BYTES: usize = 128 << 20;
const MOST_THREADS: usize = 4;

/// Runs work that parses or evaluates expressions. `None` if it panics.
pub(super) async fn on_large_stack<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    // Only its pool of blocking threads is used.
    static THREADS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
        let mut builder = Builder::new_current_thread();
        builder.thread_name("health-rules").thread_stack_size(STACK_BYTES);
        builder.max_blocking_threads(MOST_THREADS).thread_keep_alive(Duration::from_mins(10));
        builder.build().ok()
    });
    THREADS.as_ref()?.spawn_blocking(work).await.ok()
}

/// An expression that is parsed at its first use, since a server uses little of the catalog.
#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub(super) struct Expression {
    pub text: String,
    parsed: OnceLock<Result<Program, String>>,
}

impl From<String> for Expression {
    fn from(text: String) -> Self {
        Self { text, parsed: OnceLock::new() }
    }
}

/// An expression that is parsed as it is read, so that a mistake is reported at its line.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Parsed(pub Expression);

impl TryFrom<String> for Parsed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let expression = Expression::from(text);
        let parsed = on_large_stack(|| expression.parse().map(drop).map(|()| Self(expression)));
        futures::executor::block_on(tokio::task::coop::unconstrained(parsed))
            .unwrap_or_else(|| Err("invalid CEL".into()))
    }
}

/// These need a large stack: see [`on_large_stack`].
impl Expression {
    pub fn parse(&self) -> Result<&Program, String> {
        let parsed = self.parsed.get_or_init(|| {
            if self.text.len() > LONGEST_EXPRESSION {
                return Err(format!("a health rule may have {LONGEST_EXPRESSION} bytes at most"));
            }
            Program::compile(&self.text).map_err(|error| format!("invalid CEL: {error}"))
        });
        parsed.as_ref().map_err(String::clone)
    }

    pub fn reads_status(&self) -> bool {
        self.parse().is_ok_and(|parsed| {
            ["status", "self"].iter().any(|name| parsed.references().has_variable(name))
        })
    }

    pub fn holds(&self, context: &Context<'_>) -> Result<bool, String> {
        match self.evaluate(context)? {
            cel::Value::Bool(holds) => Ok(holds),
            _ => Err("it gives no boolean".into()),
        }
    }

    /// What it evaluates to, if that is a string and not empty.
    pub fn string(&self, context: &Context<'_>) -> Option<String> {
        match self.evaluate(context) {
            Ok(cel::Value::String(text)) if !text.is_empty() => Some(text.to_string()),
            _ => None,
        }
    }

    /// cel's own errors quote the values involved, so only their kind is passed on.
    fn evaluate(&self, context: &Context<'_>) -> Result<cel::Value, String> {
        self.parse()?.execute(context).map_err(|error| match error {
            ExecutionError::NoSuchKey(name) | ExecutionError::UndeclaredReference(name) => {
                format!("there is no `{name}` yet")
            }
            _ => "its types do not fit this object".into(),
        })
    }
}

/// The object is `self`, and its top-level fields are variables too.
pub(super) fn context(object: &Value, is_hook: bool) -> Context<'static> {
    let mut context = Context::default().with_all();
    context.add_variable_from_value("hook", is_hook);
    for name in ["spec", "status"] {
        context.add_variable_from_value(name, convert(&serde_json::Map::new().into()));
    }
    for (name, value) in object.as_object().into_iter().flatten() {
        context.add_variable_from_value(name, convert(value));
    }
    context.add_variable_from_value("self", convert(object));

    let generation = object.generation();
    for (function, status) in [("isTrue", "True"), ("isFalse", "False")] {
        context.add_function(function, move |This(holder): This<cel::Value>, name: Arc<String>| {
            *of_condition(&holder, &name, generation, "status") == status
        });
    }
    for (function, key) in [("reasonOf", "reason"), ("messageOf", "message")] {
        context.add_function(function, move |This(holder): This<cel::Value>, name: Arc<String>| {
            of_condition(&holder, &name, generation, key)
        });
    }
    // A substitute for the `.?` operator, which the `cel` crate gets wrong for an absent field.
    context.add_function("fieldOr", field_or);
    context.add_function("annotation", annotation);
    context
}

fn annotation(This(object): This<cel::Value>, key: Arc<String>) -> Arc<String> {
    match ["metadata", "annotations", &key].into_iter().try_fold(&object, field) {
        Some(cel::Value::String(text)) => Arc::clone(text),
        _ => Arc::default(),
    }
}

fn field_or(
    This(holder): This<cel::Value>,
    path: Arc<String>,
    default: cel::Value,
) -> cel::ResolveResult {
    let found = path.split('.').try_fold(&holder, field);
    Ok(found.filter(|found| **found != cel::Value::Null).cloned().unwrap_or(default))
}

/// One field of a condition in `holder.conditions`. Empty if the condition is absent or out of date.
fn of_condition(holder: &cel::Value, name: &str, generation: i64, key: &str) -> Arc<String> {
    let Some(cel::Value::List(conditions)) = field(holder, "conditions") else {
        return Arc::default();
    };
    let text = |condition, key| match field(condition, key) {
        Some(cel::Value::String(text)) => Arc::clone(text),
        _ => Arc::default(),
    };
    // Some operators only ever append conditions, so the last of a type counts.
    let condition = conditions.iter().rfind(|condition| *text(condition, "type") == name);
    let is_current = |condition: &&cel::Value| match field(condition, "observedGeneration") {
        Some(cel::Value::Int(observed)) => *observed >= generation,
        _ => true,
    };
    condition.filter(is_current).map(|condition| text(condition, key)).unwrap_or_default()
}

fn field<'a>(value: &'a cel::Value, key: &str) -> Option<&'a cel::Value> {
    match value {
        cel::Value::Map(map) => map.map.get(&Key::from(key)),
        _ => None,
    }
}

/// cel's own conversion makes integers unsigned, so that `ready - 1` would fail.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), cel::Value::Int),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), convert(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
