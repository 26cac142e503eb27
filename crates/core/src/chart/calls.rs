//! Rewrites a template's calls of the functions whose results are left to chance or the clock, so that
//! each goes through [`HELPER`], which asks landfall. Nothing else in the template changes.

use std::ops::Range;

use super::draws::Function;
use crate::object::json;

/// The templates that rewritten calls include.
pub const HELPER: &str = include_str!("calls.tpl");

/// Go gives their results in any order. The helper sorts them.
const UNORDERED: [&str; 2] = ["keys", "values"];
/// With literals for their other arguments, these make a random text into another that is as random.
const CONVERSIONS: [&str; 16] = [
    "lower",
    "upper",
    "title",
    "trunc",
    "substr",
    "nospace",
    "replace",
    "trim",
    "trimAll",
    "shuffle",
    "sha1sum",
    "sha256sum",
    "sha512sum",
    "adler32sum",
    "b32enc",
    "b64enc",
];
const BLOCKS: [&str; 5] = ["if", "with", "range", "define", "block"];

const MOST_CALLS: usize = 20_000;
const MOST_WORDS: usize = 2000;

/// For all the templates of one chart.
pub struct Rewriter {
    scope: Scope,
    calls: usize,
}

/// Each is a span of the text, and what takes its place.
type Edits = Vec<(Range<usize>, String)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Functions,
    /// `tpl` too, for a chart that may give it a text with such a call.
    FunctionsAndTpl,
}

#[derive(Clone, Copy, PartialEq)]
struct Word<'a> {
    start: usize,
    text: &'a str,
}

/// The words between `{{` and `}}`, with a literal or a punctuation mark as one word.
struct Action<'a>(Vec<Word<'a>>);

/// Whether `tpl` could find such a call in `text`, which is a value or a file. It may be quoted in
/// any way, so this errs towards yes.
pub fn mentions_call(text: &str) -> bool {
    let actions = text.split("{{").skip(1).map(|rest| rest.split("}}").next().unwrap_or(rest));
    let is_in_name = |c: char| c.is_alphanumeric() || "_$.".contains(c);
    actions.flat_map(|action| action.split(|c| !is_in_name(c))).any(is_intercepted)
}

/// Whether a template has a literal that [`mentions_call`].
pub fn quotes_call(text: &str) -> bool {
    let mut words = actions(text).flat_map(|action| action.0);
    words.any(|word| is_literal(word.text) && mentions_call(word.text))
}

impl Rewriter {
    pub fn new(scope: Scope) -> Self {
        Self { scope, calls: 0 }
    }

    /// `None` if nothing in it changes. Each line stays where it is.
    pub fn rewrite(&mut self, text: &str) -> Result<Option<String>, String> {
        let mut edits = Edits::new();
        let mut blocks: Vec<&str> = Vec::new();
        let mut name_of_text = None;
        for action in actions(text) {
            for (index, word) in action.0.iter().enumerate() {
                let is_tpl = word.text == "tpl" && self.scope == Scope::FunctionsAndTpl;
                if !is_intercepted(word.text) && !is_tpl && !action.is_release_time(index) {
                    continue;
                }
                self.calls += 1;
                if self.calls > MOST_CALLS || action.0.len() > MOST_WORDS {
                    return Err(format!(
                        "a chart may have {MOST_CALLS} calls that generate or list values, each in an action of at most {MOST_WORDS} words"
                    ));
                }
                let name_of_text = name_of_text.get_or_insert_with(|| json::fingerprint(&text));
                let site = format!("{}-{}", &name_of_text[..12], word.start);
                action.rewrite_call(index, &site, blocks.contains(&"range"), &mut edits);
            }
            match action.0.first().map(|word| word.text) {
                Some("end") => _ = blocks.pop(),
                first => blocks.extend(first.filter(|first| BLOCKS.contains(first))),
            }
        }
        // Of two edits at one place, the one for the later word belongs to the inner call.
        edits.reverse();
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut rewritten, mut copied) = (String::new(), 0);
        for (range, new) in &edits {
            rewritten.extend([&text[copied..range.start], new]);
            copied = range.end;
        }
        Ok((!edits.is_empty()).then(|| rewritten + &text[copied..]))
    }
}

/// `now` for `now.Unix`.
fn function_name(word: &str) -> &str {
    word.split('.').next().unwrap_or_default()
}

fn is_intercepted(word: &str) -> bool {
    let name = function_name(word);
    UNORDERED.contains(&name) || name.parse::<Function>().is_ok_and(|it| it != Function::Converted)
}

fn is_literal(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit() || "\"`'".contains(c))
}

/// What takes a list of arguments to the call's result. `include` can return only text, so the
/// helper puts the result into the map, and returns its key.
fn through_helper(function: &str, site: &str, is_in_loop: bool, conversions: &str) -> String {
    format!(
        r#" | set ($landfall := dict "function" "{function}" "site" "{site}" "loop" {is_in_loop} "conversions" "{conversions}") "arguments" | include "landfall.call" | get $landfall"#
    )
}

impl Word<'_> {
    fn end(self) -> usize {
        self.start + self.text.len()
    }
}

impl Action<'_> {
    /// Helm 3 has dropped `.Release.Time`, and `date` takes the nil in its place for the present.
    fn is_release_time(&self, index: usize) -> bool {
        let formats_date =
            |word: &Word<'_>| word.text.starts_with("date") || word.text.starts_with("htmlDate");
        self.0[index].text.ends_with(".Release.Time")
            && self.0.iter().take(MOST_WORDS).any(formats_date)
    }

    fn rewrite_call(&self, index: usize, site: &str, is_in_loop: bool, edits: &mut Edits) {
        let Word { start, text } = self.0[index];
        let (name, own) = match function_name(text) {
            _ if self.is_release_time(index) => ("now", start..start + text.len()),
            name => (name, start..start + name.len()),
        };
        let call = through_helper(name, site, is_in_loop, "");
        let function = name.parse::<Function>().ok();
        let mut last = index;
        if function.is_some_and(Function::takes_no_arguments) {
            // It can itself be an argument.
            edits.push((own, format!("(list{call})")));
        } else {
            last = self.last_of_command(index);
            let end = self.0[last].end();
            edits.extend([(own, "list".to_owned()), (end..end, call)]);
        }
        if function.is_some_and(Function::gives_random_text)
            && let Some((first, converted)) = self.conversions_around(index, last)
        {
            let around = self.0[first..index].iter().chain(&self.0[last + 1..=converted]);
            let conversions = json::fingerprint(&Vec::from_iter(around.map(|word| word.text)));
            let site = format!("{site}-converted");
            let call = through_helper(Function::Converted.into(), &site, is_in_loop, &conversions);
            let end = self.0[converted].end();
            edits.push((end..end, format!(" | list{call}")));
        }
    }

    fn last_of_command(&self, first: usize) -> usize {
        let mut depth = 0;
        let is_past = |word: &Word<'_>| {
            depth += i32::from(word.text == "(") - i32::from(word.text == ")");
            depth < 0 || depth == 0 && word.text == "|"
        };
        let length = self.0[first..].iter().position(is_past).unwrap_or(self.0.len() - first);
        first + length.max(1) - 1
    }

    /// The first and the last word of the [`CONVERSIONS`] that a call is piped through, or is the last
    /// argument of. Base64 at their end does not count, since a value is found inside that too.
    fn conversions_around(&self, mut first: usize, mut last: usize) -> Option<(usize, usize)> {
        let text =
            |index: Option<usize>| index.and_then(|it| self.0.get(it)).map_or("", |word| word.text);
        let begins_pipeline =
            |index: usize| ["", "(", "=", ":="].contains(&text(index.checked_sub(1)));
        let mut found = None;
        loop {
            let name = if !begins_pipeline(first) {
                first = (0..first).rfind(|it| !is_literal(self.0[*it].text)).unwrap_or_default();
                let is_last_argument = self.last_of_command(first) == last;
                if !is_last_argument || !begins_pipeline(first) {
                    return found;
                }
                self.0[first].text
            } else if text(Some(last + 1)) == "|" && CONVERSIONS.contains(&text(Some(last + 2))) {
                let name = last + 2;
                last = self.last_of_command(name);
                if !self.0[name + 1..=last].iter().all(|word| is_literal(word.text)) {
                    return found;
                }
                self.0[name].text
            } else if (text(first.checked_sub(1)), text(Some(last + 1))) == ("(", ")") {
                (first, last) = (first - 1, last + 1);
                continue;
            } else {
                return found;
            };
            if !CONVERSIONS.contains(&name) {
                return found;
            }
            found = (name != "b64enc").then_some((first, last)).or(found);
        }
    }
}

/// Ends at an action that is not closed, which Helm reports.
fn actions(text: &str) -> impl Iterator<Item = Action<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        at += text[at..].find("{{")? + 2;
        let mut words = Vec::new();
        loop {
            at = text.len() - text[at..].trim_start().len();
            let rest = &text[at..];
            if rest.starts_with("}}") {
                at += 2;
                return Some(Action(words));
            }
            let word = Word { start: at, text: &rest[..length_of_word(rest)?] };
            at = word.end();
            if word.text != "-" && !word.text.starts_with("/*") {
                words.push(word);
            }
        }
    })
}

fn length_of_word(text: &str) -> Option<usize> {
    match text.chars().next()? {
        '/' if text.starts_with("/*") => Some(text[2..].find("*/")? + 4),
        '`' => Some(text[1..].find('`')? + 2),
        quote @ ('"' | '\'') => {
            let mut is_escaped = false;
            let closes = |c: char| {
                let closes = c == quote && !is_escaped;
                is_escaped = c == '\\' && !is_escaped;
                closes
            };
            Some(text[1..].find(closes)? + 2)
        }
        ':' if text.starts_with(":=") => Some(2),
        first => {
            let ends = |c: char| c.is_whitespace() || "()|,:=}\"`'".contains(c);
            Some(text.find(ends).unwrap_or(text.len()).max(first.len_utf8()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(text: &str, scope: Scope) -> Option<String> {
        Rewriter::new(scope).rewrite(text).unwrap()
    }

    /// With `<NAME>` for the way through the helper, and `*` for one in a loop.
    fn short(text: &str) -> String {
        let rewritten = rewrite(text, Scope::FunctionsAndTpl).unwrap_or_else(|| text.to_owned());
        let mut pieces = rewritten.split(r#" | set ($landfall := dict "function" ""#);
        let first = pieces.next().unwrap().to_owned();
        pieces.fold(first, |short, piece| {
            let (call, rest) = piece.split_once("get $landfall").unwrap();
            let mark = if call.contains("\"loop\" true") { "*" } else { "" };
            format!("{short}<{}{mark}>{rest}", call.split('"').next().unwrap())
        })
    }

    #[test]
    fn each_call_is_rewritten_where_it_stands() {
        for (text, expected) in [
            ("{{randAlpha 5}}", "{{list 5<randAlpha>}}"),
            ("{{- $a:=randInt 1 (len .a) -}}", "{{- $a:=list 1 (len .a)<randInt> -}}"),
            ("{{ .p | htpasswd \"a|)\" | quote }}", "{{ .p | list \"a|)\"<htpasswd> | quote }}"),
            (
                "{{ date `2006` now }} {{ now.Unix }}",
                "{{ date `2006` (list<now>) }} {{ (list<now>).Unix }}",
            ),
            ("{{ bcrypt uuidv4 }}", "{{ list (list<uuidv4>)<bcrypt> }}"),
            ("{{ default (randAlpha 5) .a }}", "{{ default (list 5<randAlpha>) .a }}"),
            (
                "{{ lower (trunc 5 uuidv4) | quote }}",
                "{{ lower (trunc 5 (list<uuidv4>)) | list<converted> | quote }}",
            ),
            ("{{ trunc .a (randAlpha 5) }}", "{{ trunc .a (list 5<randAlpha>) }}"),
            (
                "{{ date `2006` $.Release.Time }} {{ .Release.Time }}",
                "{{ date `2006` (list<now>) }} {{ .Release.Time }}",
            ),
            ("{{ tpl .a $ }}", "{{ list .a $<tpl> }}"),
            (
                "{{ range keys .a }}{{ if 1 }}{{ end }}{{ uuidv4 }}{{ end }}{{ uuidv4 }}",
                "{{ range list .a<keys> }}{{ if 1 }}{{ end }}{{ (list<uuidv4*>) }}{{ end }}{{ (list<uuidv4>) }}",
            ),
            (
                "{{ randAlpha 9 | b64enc | trunc 5 | b64enc | quote }}",
                "{{ list 9<randAlpha> | b64enc | trunc 5 | list<converted> | b64enc | quote }}",
            ),
            (
                "{{ randAlpha 9 | shuffle | replace `a` .b }}",
                "{{ list 9<randAlpha> | list<shuffle> | list<converted> | replace `a` .b }}",
            ),
        ] {
            assert_eq!(short(text), expected);
        }
    }

    #[test]
    fn what_is_no_call_stays_as_it_is() {
        for text in [
            "now randAlpha 5",
            "{{ .now $now .Values.keys (.a).values nowhere }}",
            "{{/* now }} {{ now */}} {{- /* it's now */ -}}",
            r#"{{ "{{ now }} \" now" }} {{ `}} {{ now` }} {{ '"' }}"#,
            "{{ now",
        ] {
            assert_eq!(rewrite(text, Scope::FunctionsAndTpl), None, "{text}");
        }
        assert_eq!(rewrite("{{ tpl .a . }}", Scope::Functions), None);
        assert!(quotes_call(r#"{{ tpl "{{ now }}" . }}"#) && !quotes_call("{{ now }}"));
    }

    #[test]
    fn a_flood_of_calls_is_refused() {
        for text in [
            "{{ now }}".repeat(MOST_CALLS + 1),
            format!("{{{{ {} }}}}", "keys ".repeat(MOST_WORDS + 1)),
        ] {
            assert!(Rewriter::new(Scope::Functions).rewrite(&text).is_err());
        }
    }

    #[test]
    fn no_text_makes_it_panic_or_moves_a_line() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = [
            "{{",
            "}}",
            " ",
            "\n",
            "(",
            ")",
            "|",
            "\"",
            "`",
            "/*",
            "*/",
            "é",
            "-",
            ":",
            "now",
            "uuidv4",
            "randAlpha",
            "lower",
            "5",
        ];
        for _ in 0..50_000 {
            let text =
                String::from_iter((0..random.usize(..14)).map(|_| random.choice(parts).unwrap()));
            let rewritten = rewrite(&text, Scope::Functions).unwrap_or_else(|| text.clone());
            assert_eq!(rewritten.lines().count(), text.lines().count(), "{text}");
        }
    }
}
