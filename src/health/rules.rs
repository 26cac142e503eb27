//! The operator's own readiness rules, in CEL.

use std::collections::HashMap;
use std::sync::Arc;

use kube_cel::KubeCelExt;
use kube_cel::cel::{self, Context, ExecutionError, Program};
use serde::Deserialize;
use serde_json::Value;

use super::Verdict;
use crate::object::GroupKind;

/// cel recurses once per operator, and overflowing the stack aborts the process. These two bounds
/// keep the longest expression within the stack.
const LONGEST_EXPRESSION: usize = 1024;
const STACK_BYTES: usize = 128 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Rules(Vec<Rule>);

/// One `[[health]]` entry.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// `Kind.group`, or just `Kind` in the core group.
    kind: String,
    ready: Expression,
    failed: Option<Expression>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Expression {
    source: String,
    program: Arc<Program>,
}

impl Rules {
    pub fn cover(&self, kind: GroupKind<'_>) -> bool {
        self.find(kind).is_some()
    }

    pub(super) fn find(&self, (group, kind): GroupKind<'_>) -> Option<&Rule> {
        self.0
            .iter()
            .find(|rule| rule.kind.split_once('.').unwrap_or((&rule.kind, "")) == (kind, group))
    }
}

impl Rule {
    pub(super) fn judge(&self, object: &Value) -> Verdict {
        let judge = || {
            let context = context(object);
            if let Some(failed) =
                self.failed.as_ref().filter(|failed| failed.holds(&context) == Ok(true))
            {
                return Verdict::Failed(format!(
                    "its health rule says it has failed: {}",
                    failed.source
                ));
            }
            let source = &self.ready.source;
            match self.ready.holds(&context) {
                Ok(true) => Verdict::Ready("its health rule holds".into()),
                Ok(false) => Verdict::Progressing(format!("waiting for its health rule: {source}")),
                Err(why) => {
                    Verdict::Progressing(format!("waiting for its health rule ({why}): {source}"))
                }
            }
        };
        on_large_stack(judge).unwrap_or_else(|| {
            Verdict::Progressing("its health rule could not be evaluated".into())
        })
    }
}

impl Expression {
    /// cel's own errors quote the values involved, so only their kind is passed on.
    fn holds(&self, context: &Context<'_>) -> Result<bool, String> {
        match self.program.execute(context) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("it gives no boolean".into()),
            Err(ExecutionError::NoSuchKey(name) | ExecutionError::UndeclaredReference(name)) => {
                Err(format!("there is no `{name}` yet"))
            }
            Err(_) => Err("its types do not fit this object".into()),
        }
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        if source.len() > LONGEST_EXPRESSION {
            return Err(format!("a health rule may have {LONGEST_EXPRESSION} bytes at most"));
        }
        let compiled = on_large_stack(|| {
            Program::compile(&source).map_err(|error| format!("invalid CEL: {error}"))
        });
        let program = compiled.unwrap_or_else(|| Err("invalid CEL".into()))?;
        Ok(Self { source, program: Arc::new(program) })
    }
}

/// `None` if the work panics, or no thread can be had.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.ok()?.join().ok()
    })
}

/// The object is `self`, and its top-level fields are variables too.
fn context(object: &Value) -> Context<'static> {
    let mut context = Context::default().with_all();
    context.add_variable_from_value("status", convert(&serde_json::Map::new().into()));
    for (name, value) in object.as_object().into_iter().flatten() {
        context.add_variable_from_value(name, convert(value));
    }
    context.add_variable_from_value("self", convert(object));
    context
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
