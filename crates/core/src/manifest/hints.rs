//! Recognises the usual ways in which a bundle arrives mangled.

/// What went wrong with a whole file that gave no objects.
pub(super) fn of_file(text: &str) -> Option<&'static str> {
    let text = text.trim();
    if text.contains('\n') {
        return None;
    }
    if text.contains("apiVersion:") && text.contains("kind:") && !text.starts_with('{') {
        return Some(
            "the YAML is all on one line: `curl -d` strips newlines, so use `curl --data-binary`",
        );
    }
    let endings = [".yaml", ".yml", ".json", ".tar", ".tgz", ".gz", ".zip"];
    (!text.contains(": ") && endings.iter().any(|ending| text.ends_with(ending))).then_some(
        "this is a file's name, not its content; put `@` before it: `--data-binary @app.yaml`",
    )
}

/// What is likely wrong with a line that YAML refuses.
pub(super) fn of_line(line: &str) -> Option<&'static str> {
    if is_template(line) {
        Some(TEMPLATE)
    } else if line.trim_start_matches(' ').starts_with('\t') {
        Some("indent with spaces, not tabs")
    } else if ["<<<<<<< ", "=======", ">>>>>>> "].iter().any(|marker| line.starts_with(marker)) {
        Some("the file holds an unresolved merge conflict")
    } else if line.starts_with("```") {
        Some("remove the Markdown fence")
    } else if line.contains('\u{a0}') {
        Some("the line holds a no-break space (U+00A0); type a plain space")
    } else {
        None
    }
}

pub(super) const TEMPLATE: &str = "this looks like an unrendered template; render it first, or upload the whole chart as an archive";

pub(super) fn is_template(text: &str) -> bool {
    ["{{", "{%", "${"].iter().any(|opening| text.contains(opening))
}
