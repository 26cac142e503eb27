//! kubectl's JSONPath, as far as it selects values.
//!
//! The libraries implement RFC 9535, which refuses `app\.kubernetes\.io/name` and `.pod-hash`.
//! This dialect is defined by <https://github.com/kubernetes/client-go/blob/master/util/jsonpath/parser.go>.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath {
    text: String,
    steps: Vec<PathStep>,
}

#[derive(Clone, Debug, PartialEq)]
enum PathStep {
    Field(String),
    Children,
    /// The value itself and everything nested in it.
    Descendants,
    Index(i64),
    Slice(Option<i64>, Option<i64>),
    /// List items in which the path exists, and passes the comparison if there is one.
    Filter(Vec<PathStep>, Option<Comparison>),
}

#[derive(Clone, Debug, PartialEq)]
struct Comparison {
    /// The orders that its operator accepts: `Less` and `Equal` for `<=`.
    accepted: &'static [Ordering],
    literal: Value,
}

impl JsonPath {
    /// Reads a path from the start of `input`, and returns the rest.
    pub fn parse(input: &str) -> Result<(Self, &str), String> {
        let mut parser = Parser { rest: input, in_filter: false };
        let braced = parser.eat("{");
        let start = parser.rest;
        parser.eat("$");
        let steps = parser.steps()?;
        let text = start[..start.len() - parser.rest.len()].to_owned();
        if steps.is_empty() {
            return Err("the jsonpath is empty (curl needs -g to send braces)".into());
        }
        if braced {
            parser.expect("}")?;
        }
        Ok((Self { text, steps }, parser.rest))
    }

    pub fn starts_with(&self, field: &str) -> bool {
        matches!(self.steps.first(), Some(PathStep::Field(first)) if first == field)
    }

    pub fn select<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        select(&self.steps, object)
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.text)
    }
}

fn select<'a>(steps: &[PathStep], root: &'a Value) -> Vec<&'a Value> {
    let mut found = vec![root];
    for step in steps {
        found = match step {
            PathStep::Descendants => descendants(found),
            _ => found.into_iter().flat_map(|value| step.select(value)).collect(),
        };
    }
    found.retain(|value| !value.is_null());
    found
}

/// Each value is visited once, so that repeating `..` cannot multiply the work.
fn descendants(mut pending: Vec<&Value>) -> Vec<&Value> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    while let Some(value) = pending.pop() {
        if seen.insert(std::ptr::from_ref(value)) {
            found.push(value);
            pending.extend(PathStep::Children.select(value));
        }
    }
    found
}

impl PathStep {
    fn select<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        let position = |index: i64| match usize::try_from(index) {
            Ok(index) => Some(index),
            Err(_) => items.len().checked_sub(usize::try_from(index.unsigned_abs()).ok()?),
        };
        match self {
            Self::Field(name) => value.get(name).into_iter().collect(),
            Self::Children | Self::Descendants => match value {
                Value::Object(map) => map.values().collect(),
                _ => items.iter().collect(),
            },
            Self::Index(index) => {
                position(*index).and_then(|at| items.get(at)).into_iter().collect()
            }
            Self::Slice(from, to) => {
                let from = from.and_then(position).unwrap_or(0);
                let to = to.map_or(items.len(), |to| position(to).unwrap_or(0));
                items.iter().take(to).skip(from).collect()
            }
            Self::Filter(path, test) => {
                let passes = |item: &&Value| match (select(path, item).first(), test) {
                    (None, _) => false,
                    (Some(_), None) => true,
                    (Some(found), Some(Comparison { accepted, literal })) => {
                        compare(found, literal).is_some_and(|order| accepted.contains(&order))
                    }
                };
                items.iter().filter(passes).collect()
            }
        }
    }
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

struct Parser<'a> {
    rest: &'a str,
    in_filter: bool,
}

impl<'a> Parser<'a> {
    /// Consumes `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("the jsonpath ends where {what} was expected"),
            rest => format!(
                "the jsonpath has `{}` where {what} was expected",
                crate::text::shorten(rest, 20)
            ),
        }
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches(' ');
    }

    fn steps(&mut self) -> Result<Vec<PathStep>, String> {
        let mut steps = Vec::new();
        // As in kubectl, the first dot may be left out.
        if !self.in_filter {
            steps.extend(self.field());
        }
        loop {
            if self.eat("..") {
                steps.push(PathStep::Descendants);
                steps.extend(self.field());
            } else if self.eat(".") {
                match self.field() {
                    Some(field) => steps.push(field),
                    None if self.rest.starts_with('[') => {}
                    None => return Err(self.expected("a field name")),
                }
            } else if self.eat("[") {
                steps.push(self.subscript()?);
                self.expect("]")?;
            } else {
                return Ok(steps);
            }
        }
    }

    fn field(&mut self) -> Option<PathStep> {
        if self.eat("*") {
            return Some(PathStep::Children);
        }
        let mut name = String::new();
        loop {
            name.push_str(self.take_while(|c| !".[]{}()=!<>,\\ ".contains(c)));
            let mut escaped = self.rest.strip_prefix('\\').unwrap_or_default().chars();
            let Some(character) = escaped.next() else {
                return (!name.is_empty()).then_some(PathStep::Field(name));
            };
            name.push(character);
            self.rest = escaped.as_str();
        }
    }

    fn subscript(&mut self) -> Result<PathStep, String> {
        if self.eat("*") {
            return Ok(PathStep::Children);
        }
        if !self.in_filter && self.eat("?(") {
            return self.filter();
        }
        if let Some(name) = self.quoted()? {
            return Ok(PathStep::Field(name.replace("\\.", ".")));
        }
        let from = self.integer();
        match (from, self.eat(":")) {
            (_, true) => Ok(PathStep::Slice(from, self.integer())),
            (Some(index), false) => Ok(PathStep::Index(index)),
            (None, false) => Err(self.expected("an index, `*`, a quoted name or a filter")),
        }
    }

    fn integer(&mut self) -> Option<i64> {
        self.take_while(|c| c == '-' || c.is_ascii_digit()).parse().ok()
    }

    fn quoted(&mut self) -> Result<Option<&'a str>, String> {
        let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) else {
            return Ok(None);
        };
        let text = self.take_while(|c| !quote.contains(c));
        self.expect(quote)?;
        Ok(Some(text))
    }

    fn filter(&mut self) -> Result<PathStep, String> {
        use Ordering::{Equal, Greater, Less};
        const OPERATORS: [(&str, &[Ordering]); 6] = [
            ("==", &[Equal]),
            ("!=", &[Less, Greater]),
            ("<=", &[Less, Equal]),
            (">=", &[Greater, Equal]),
            ("<", &[Less]),
            (">", &[Greater]),
        ];
        self.skip_spaces();
        self.expect("@")?;
        self.in_filter = true;
        let path = self.steps()?;
        self.in_filter = false;
        self.skip_spaces();
        let test = match OPERATORS.into_iter().find(|(operator, _)| self.eat(operator)) {
            Some((_, accepted)) => Some(Comparison { accepted, literal: self.literal()? }),
            None => None,
        };
        self.skip_spaces();
        self.expect(")")?;
        Ok(PathStep::Filter(path, test))
    }

    fn literal(&mut self) -> Result<Value, String> {
        self.skip_spaces();
        if let Some(text) = self.quoted()? {
            return Ok(text.into());
        }
        let complaint = self.expected("a quoted string, a number, true or false");
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        serde_json::from_str(word).map_err(|_| complaint)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn selected(path: &str, object: &Value) -> Value {
        let (path, rest) = JsonPath::parse(path).unwrap();
        assert_eq!(rest, "");
        path.select(object).into_iter().cloned().collect()
    }

    #[test]
    fn paths_select_what_they_name() {
        let object = json!({"a": {"pod-hash": 1, "x.y/z": 2}, "list": [{"n": 1, "t": "p"}, {"n": 2}, {"n": 3, "t": "q"}]});
        for (path, expected) in [
            ("{.a.pod-hash}", json!([1])),
            ("a.pod-hash", json!([1])),
            ("{$.a.x\\.y/z}", json!([2])),
            ("{.a['x.y/z']}", json!([2])),
            ("{..pod-hash}", json!([1])),
            ("{.list[-1].n}", json!([3])),
            ("{.list[9].n}", json!([])),
            ("{.list[1:].n}", json!([2, 3])),
            ("{.list[*].t}", json!(["p", "q"])),
            ("{.list[?(@.t)].n}", json!([1, 3])),
            ("{.list[?(@.t == 'q')].n}", json!([3])),
            ("{.list[?(@.t!=\"q\")].n}", json!([1])),
            ("{.list[?(@.n>=2)].n}", json!([2, 3])),
        ] {
            assert_eq!(selected(path, &object), expected, "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_key_is_reached_once_escaped(keys in prop::collection::vec("\\PC{1,8}", 1..5)) {
            let object = keys.iter().rev().fold(json!(7), |inner, key| json!({ key: inner }));
            let escape = |key: &String| key.chars().flat_map(|c| ['\\', c]).collect::<String>();
            let path = format!("{{.{}}}", keys.iter().map(escape).collect::<Vec<_>>().join("."));
            prop_assert_eq!(selected(&path, &object), json!([7]));
        }

        #[test]
        fn a_path_that_parses_reads_the_same_when_shown(text in r#"[{]?([.ab*$@é\\:=<'"0-]|\[|\]|\[\?\(@|\)\]){0,12}[}]?"#) {
            if let Ok((path, _)) = JsonPath::parse(&text) && !path.text.ends_with('\\') {
                let object = json!({"a": [{"b": 0}, [1], "é"], "b": {"a": true}});
                let again = JsonPath::parse(&path.to_string()).unwrap().0;
                prop_assert_eq!(path.select(&object), again.select(&object));
            }
        }
    }
}
