//! Splits a file's text into documents, and parses each as JSON or YAML.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::encoding::line_at;
use super::parsing::{Document, ParseContext, Unreadable};
use super::{LineMessage, UnpackLimit, yaml};
use crate::object::{json, size};

/// Counted against the size limit for each document, so that a flood of empty ones is bounded too.
const DOCUMENT_COST: usize = 256;

/// The text between two `---` lines.
pub(super) struct Chunk<'a> {
    pub text: &'a str,
    pub line: usize,
}

/// Splits before parsing, as kubectl does: an alias cannot reach across documents.
pub(super) fn split<'a>(
    text: &'a str,
    budget: &mut UnpackLimit,
) -> Result<Vec<Chunk<'a>>, Unreadable> {
    let mut chunks = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    let mut offset = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        // Files joined with `cat` keep their byte order marks.
        if let Some(rest) = line.trim_start_matches('\u{feff}').strip_prefix("---") {
            if !matches!(rest.trim().chars().next(), None | Some('#')) {
                return Err(LineMessage::new(
                    index + 1,
                    "only a comment may follow `---` on its line",
                )
                .into());
            }
            if start < offset {
                budget.spend(DOCUMENT_COST).map_err(|_| Unreadable::OverBudget)?;
                chunks.push(Chunk { text: &text[start..offset], line: first_line });
            }
            start = offset + line.len();
            first_line = index + 2;
        }
        offset += line.len();
    }
    chunks.push(Chunk { text: &text[start..], line: first_line });
    Ok(chunks)
}

pub(super) fn parse(
    chunk: &Chunk<'_>,
    context: &mut ParseContext<'_>,
) -> Result<Vec<Document>, Unreadable> {
    let text = chunk.text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with(['{', '[']) {
        return Ok(yaml::parse(text, chunk.line, context)?.into_iter().collect());
    }
    let most = context.budget.left / DOCUMENT_COST;
    let stream: Result<Vec<&RawValue>, _> =
        serde_json::Deserializer::from_str(text).into_iter().take(most + 1).collect();
    match stream {
        Ok(values) if values.len() > most => Err(Unreadable::OverBudget),
        Ok(values) => {
            let mut lines = Lines { text, offset: 0, line: chunk.line };
            values.into_iter().map(|raw| json_document(raw, &mut lines, context)).collect()
        }
        Err(not_json) => match yaml::parse(text, chunk.line, context) {
            // Text that opens with a quoted key was meant as JSON, so that error is the useful one.
            Err(Unreadable::Syntax(_))
                if text.trim_start_matches(['{', '[', ' ', '\t', '\n']).starts_with('"') =>
            {
                Err(invalid_json(&not_json, chunk.line).into())
            }
            outcome => Ok(outcome?.into_iter().collect()),
        },
    }
}

fn invalid_json(error: &serde_json::Error, first_line: usize) -> LineMessage {
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    let line = first_line + error.line().saturating_sub(1);
    LineMessage::new(line, format!("invalid JSON at column {}: {problem}", error.column()))
}

fn json_document(
    raw: &RawValue,
    lines: &mut Lines<'_>,
    context: &mut ParseContext<'_>,
) -> Result<Document, Unreadable> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }

    let text = raw.get();
    let line = lines.of(text);
    if json::depth(text.as_bytes()) > context.max_depth {
        return Err(context.too_deep(line).into());
    }
    context
        .budget
        .spend(DOCUMENT_COST + size::of_json(text))
        .map_err(|_| Unreadable::OverBudget)?;
    let mut value: Value =
        json::parse(text.as_bytes()).map_err(|error| invalid_json(&error, line))?;
    read_numbers_as_go_does(&mut value);
    let items: Vec<&RawValue> = match &value {
        Value::Array(_) => serde_json::from_str(text).unwrap_or_default(),
        _ if value["items"].is_array() => {
            serde_json::from_str::<List>(text).map(|list| list.items).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let item_lines = items.into_iter().map(|item| lines.of(item.get())).collect();
    Ok(Document { value, line, item_lines })
}

fn read_numbers_as_go_does(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => {
            *value = number.as_f64().map(yaml::number).unwrap_or_default();
        }
        Value::Array(items) => items.iter_mut().for_each(read_numbers_as_go_does),
        Value::Object(map) => map.values_mut().for_each(read_numbers_as_go_does),
        _ => {}
    }
}

/// Finds the line numbers of slices of `text` in one pass. They must be asked for in order.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    fn of(&mut self, slice: &str) -> usize {
        let offset =
            slice.as_ptr().addr().saturating_sub(self.text.as_ptr().addr()).max(self.offset);
        self.line += line_at(&self.text.as_bytes()[self.offset..], offset - self.offset) - 1;
        self.offset = offset;
        self.line
    }
}
