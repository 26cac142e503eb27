//! The `set` and `set_string` options, in [Helm's syntax](https://helm.sh/docs/intro/using_helm/#the-format-and-limitations-of---set).
//!
//! They are not passed to Helm as flags, since every user of a machine can read a command line.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Helm's own limit on depth, and a far lower one on a list's length.
const DEEPEST: usize = 30;
const LARGEST_INDEX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub key: Key,
    value: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Step {
    Field(String),
    Item(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Typing {
    /// `true`, `false`, `null` and whole numbers get their types, as with `--set`.
    Guessed,
    Text,
}

struct Reader<'a>(std::iter::Peekable<std::str::Chars<'a>>);

impl Reader<'_> {
    /// Reads up to the first unescaped character in `ends`. Returns the text and that character.
    fn until(&mut self, ends: &str) -> (String, Option<char>) {
        let mut text = String::new();
        while let Some(next) = self.0.next() {
            match next {
                '\\' => text.extend(self.0.next()),
                end if ends.contains(end) => return (text, Some(end)),
                other => text.push(other),
            }
        }
        (text, None)
    }

    fn key(&mut self) -> Result<Key, &'static str> {
        let mut steps = Vec::new();
        loop {
            let (name, mut end) = self.until("=[.,");
            if name.is_empty() || steps.len() >= DEEPEST {
                return Err("expected a key such as a.b[0].c, of at most 30 parts");
            }
            steps.push(Step::Field(name));
            while end == Some('[') && steps.len() <= DEEPEST {
                let index = self.until("]").0.parse().ok().filter(|index| *index <= LARGEST_INDEX);
                steps.push(Step::Item(index.ok_or("a list's index is a number from 0 to 1000")?));
                end = self.0.next();
            }
            match end {
                Some('=') => return Ok(Key(steps)),
                Some('.') => {}
                _ => {
                    return Err(
                        r"expected KEY=VALUE; a comma starts the next, so write one in a value as \,",
                    );
                }
            }
        }
    }

    fn value(&mut self, typing: Typing) -> Result<Value, &'static str> {
        if self.0.next_if_eq(&'{').is_none() {
            return Ok(typed(self.until(",").0, typing));
        }
        let mut items = Vec::new();
        loop {
            let (item, end) = self.until(",}");
            items.push(typed(item, typing));
            if end.ok_or("a list ends with }")? == '}' {
                self.0.next_if_eq(&',');
                return Ok(items.into());
            }
        }
    }
}

fn typed(text: String, typing: Typing) -> Value {
    match text.to_ascii_lowercase().as_str() {
        _ if typing == Typing::Text => text.into(),
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        "0" => 0.into(),
        digits if digits.starts_with('0') => text.into(),
        digits => digits.parse::<i64>().map_or_else(|_| text.into(), Value::from),
    }
}

impl Assignment {
    pub(super) fn parse(text: &str, typing: Typing) -> Result<Vec<Self>, &'static str> {
        let mut reader = Reader(text.chars().peekable());
        let mut assignments = Vec::new();
        while reader.0.peek().is_some() {
            assignments.push(Self { key: reader.key()?, value: reader.value(typing)? });
        }
        Ok(assignments)
    }

    /// Sets the value. Where the key needs a map or a list, a value of another type is replaced.
    pub fn apply(&self, mut values: &mut Value) {
        for step in &self.key.0 {
            values = match step {
                Step::Field(name) => {
                    if !values.is_object() {
                        *values = Map::new().into();
                    }
                    &mut values[name]
                }
                Step::Item(index) => {
                    let mut items =
                        if let Value::Array(items) = values.take() { items } else { Vec::new() };
                    items.resize(items.len().max(index + 1), Value::Null);
                    *values = items.into();
                    &mut values[index]
                }
            };
        }
        values.clone_from(&self.value);
    }

    /// An upper bound on the list items that applying it creates.
    pub fn items(&self) -> usize {
        self.key.0.iter().map(|step| if let Step::Item(index) = step { index + 1 } else { 1 }).sum()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Field(name) => {
                write!(f, "{}{}", if position == 0 { "" } else { "." }, name.replace('.', r"\."))
            }
            Step::Item(index) => write!(f, "[{index}]"),
        })
    }
}
