//! Edits a chart's templates for the second render, so that comparing the renders reveals more.
//!
//! `now` is shifted, or the renders would differ only if a second happened to pass between them. A
//! bcrypt hash is replaced by its password, or a changed password could not be told from a new
//! salt.

const PASSWORD_MARK: &str = "bcrypt-";

/// The shift changes every part of a date and a time. Strings are in backticks, since the call may
/// be inside a quoted YAML value that the chart passes to `tpl`.
const REPLACEMENTS: [(&str, &str); 3] = [
    ("now", "(dateModify `9605h7m20s` now)"),
    ("htpasswd", "printf `%s:bcrypt-%x`"),
    ("bcrypt", "printf `bcrypt-%x`"),
];

/// The text with its template actions changed. `None` if none needs it.
pub fn apply(text: &str) -> Option<String> {
    let mut changed = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("{{") {
        let (action, tail) = after.split_at(after.find("}}").unwrap_or(after.len()));
        changed.extend([before, "{{"]);
        write_action(action, &mut changed);
        rest = tail;
    }
    changed.push_str(rest);
    (changed != text).then_some(changed)
}

/// Reverts [`apply`] in output where the chart has printed a template action as plain text.
pub fn undo(output: &str) -> String {
    REPLACEMENTS.iter().fold(output.to_owned(), |output, (name, call)| output.replace(call, name))
}

fn write_action(action: &str, changed: &mut String) {
    let ends_name = |c: char| !c.is_alphanumeric() && !"_$.".contains(c);
    let mut quote = None;
    for piece in action.split_inclusive(ends_name) {
        let name = piece.trim_end_matches(ends_name).split('.').next().unwrap_or_default();
        match REPLACEMENTS.iter().find(|(replaced, _)| *replaced == name) {
            Some((_, call)) if quote.is_none() => changed.extend([call, &piece[name.len()..]]),
            _ => changed.push_str(piece),
        }
        quote = match (quote, piece.chars().last()) {
            (None, Some(mark @ ('"' | '`'))) => Some(mark),
            (open, last) if open == last => None,
            (open, _) => open,
        };
    }
}

/// Decodes the password from the word that the second render has in place of a bcrypt hash.
pub(super) fn hashed_password(word: &str) -> Option<String> {
    String::from_utf8(hex::decode(word.strip_prefix(PASSWORD_MARK)?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_are_changed_and_the_change_can_be_undone() {
        let text =
            r#"now {{ now.Unix }} {{ .now $now "now" known | bcrypt }} {{- (htpasswd "u" .p) }}"#;
        let changed = apply(text).unwrap();
        assert_eq!(
            changed,
            r#"now {{ (dateModify `9605h7m20s` now).Unix }} {{ .now $now "now" known | printf `bcrypt-%x` }} {{- (printf `%s:bcrypt-%x` "u" .p) }}"#
        );
        assert_eq!(undo(&changed), text);
        assert_eq!(apply("now {{ .Values.now }} {{"), None);
    }
}
