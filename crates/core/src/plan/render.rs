//! A plan as a unified diff, as changed paths, and as a pull-request comment.

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;
use utoipa::ToSchema;

use super::diff::differences;
use crate::effect::Effect;
use crate::job::{Change, Child, Diff, HookPhase, Job, Resource, Summary, Takeover};
use crate::object::{ObjectRef, json};
use crate::text::{count, one_line, some_of};

/// GitHub refuses a comment of more than 65,536 characters.
const COMMENT_BYTES: usize = 60_000;
/// What a release gets of that at least, while there is room. Less would hold no change.
const SMALLEST_SHARE: usize = 2000;

/// What the plan does to one object. Secret values are masked.
#[derive(Serialize, ToSchema)]
pub struct ObjectChange {
    #[serde(flatten)]
    object: ObjectRef,
    change: Option<Change>,
    validated: bool,
    /// The release that the object is taken from.
    adopted_from: Option<String>,
    /// For a hook: when it runs.
    hook: Option<HookPhase>,
    /// The changed fields; for a creation or deletion, all of them.
    changes: Vec<FieldChange>,
    /// Fields that were not compared, since a caller without `deploy` may not read Secrets.
    uncompared: Vec<String>,
    /// Fields that the apply takes from other managers.
    taken: Vec<Takeover>,
    /// Why the object is replaced or kept, and what else may become of it.
    note: Option<String>,
    /// For a stack or a restore: its release, as `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    release: Option<String>,
    /// For a parent: the clusters that this is planned for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    clusters: Vec<String>,
}

impl ObjectChange {
    pub fn of_group(self, release: Option<&str>, clusters: &[String]) -> Self {
        Self { release: release.map(str::to_owned), clusters: clusters.to_vec(), ..self }
    }
}

#[derive(Serialize, ToSchema)]
pub struct FieldChange {
    #[schema(example = r#".spec.template.spec.containers[name="web"].image"#)]
    path: String,
    /// Null if the field is added.
    #[schema(example = "web:1.8")]
    old: Value,
    /// Null if the field is removed.
    #[schema(example = "web:1.9")]
    new: Value,
}

pub fn paths((resource, diff): &(Resource, Diff)) -> ObjectChange {
    let nothing = Value::Object(serde_json::Map::new());
    let found = differences(
        diff.before.as_ref().unwrap_or(&nothing),
        diff.after.as_ref().unwrap_or(&nothing),
    );
    let changes = found.into_iter().map(|found| FieldChange {
        path: found.path.to_string(),
        old: found.old.cloned().unwrap_or_default(),
        new: found.new.cloned().unwrap_or_default(),
    });
    ObjectChange {
        object: resource.object.clone(),
        change: resource.change,
        validated: resource.validated,
        adopted_from: resource.adopted_from.clone(),
        hook: resource.hook,
        changes: changes.collect(),
        uncompared: diff.uncompared.clone(),
        taken: diff.taken.clone(),
        note: diff.note.clone(),
        release: None,
        clusters: Vec::new(),
    }
}

/// Equal for the same change in two clusters, whatever else differs in the object there.
pub fn digest(change: &(Resource, Diff)) -> [u8; 16] {
    let mut planned = paths(change);
    if planned.change == Some(Change::Delete) {
        planned.changes.clear();
    }
    json::digest(&planned)
}

/// One object's part of a unified diff. Lines of `#` say what the hunks cannot.
pub fn unified((resource, diff): &(Resource, Diff)) -> String {
    let change = resource.change.unwrap_or(Change::Unchanged);
    let mut text = format!("# {change} {}\n", resource.object);
    let note_says_why = diff.note.as_ref().is_some_and(|note| note.contains("not validated"));
    if change.writes() && change != Change::Delete && !resource.validated && !note_says_why {
        text.push_str("# not validated by the server: it needs something that this bundle makes\n");
    }
    if let Some(note) = &diff.note {
        _ = writeln!(text, "# {}", one_line(note));
    }
    for path in &diff.uncompared {
        _ = writeln!(text, "# could not compare {}", one_line(path));
    }
    if let Some(release) = &resource.adopted_from {
        _ = writeln!(text, "# adopted from the release {release}");
    }
    for takeover in &diff.taken {
        _ = writeln!(text, "# takes {}", one_line(&takeover.to_string()));
    }
    let ObjectRef { kind, namespace, name, .. } = &resource.object;
    let path = [namespace.as_ref(), Some(kind), Some(name)]
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join("/");
    let header = |side: &Option<Value>, prefix| {
        side.as_ref().map_or("/dev/null".to_owned(), |_| format!("{prefix}/{path}"))
    };
    let before = yaml(diff.before.as_ref());
    let after = yaml(diff.after.as_ref());
    // Past the timeout the diff is still right, only not the shortest.
    let hunks = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&before, &after);
    _ = write!(
        text,
        "{}",
        hunks.unified_diff().header(&header(&diff.before, "live"), &header(&diff.after, "planned"))
    );
    text
}

/// An object's line in a summary.
pub fn line((resource, diff): &(Resource, Diff)) -> String {
    let note = diff.note.as_ref().map(|note| format!(": {}", one_line(note))).unwrap_or_default();
    format!("{} {}{note}\n", resource.change.unwrap_or(Change::Unchanged), resource.object)
}

pub fn yaml(object: Option<&Value>) -> String {
    object.map_or_else(String::new, |object| {
        serde_saphyr::to_string(object).unwrap_or_else(|_| json::text(object) + "\n")
    })
}

pub fn headline(summary: &Summary) -> String {
    if summary.has_changes() { summary.planned() } else { "no differences".to_owned() }
}

/// A pull-request comment in Markdown, which has as many of the changes as fit.
pub struct Comment {
    text: String,
    hooks: Vec<String>,
    left_out: usize,
    /// Of a stack: the groups that have yet to get their share of the room.
    groups_left: usize,
    /// How long the text may get with the current group.
    limit: usize,
    link: String,
}

impl Comment {
    pub fn new(job: &Job) -> Self {
        let (clusters, namespace) = (count(job.clusters().len(), "cluster"), code(&job.namespace));
        let releases = HashSet::<String>::from_iter(job.children.iter().map(Child::entry));
        let place = match (job.has_many_releases(), job.is_parent()) {
            (true, _) => format!("{}, {clusters}", count(releases.len(), "release")),
            (false, true) => format!("{clusters}, namespace {namespace}"),
            (false, false) => format!("Cluster {}, namespace {namespace}", code(&job.cluster)),
        };
        let plan = headline(&job.summary);
        let mut text = match &job.error {
            None => format!("### landfall: {plan}\n\n{place}\n"),
            Some(error) => format!(
                "### landfall: {}\n\n{}\n\n{place}. Planned so far: {plan}\n",
                job.state(),
                code(&crate::text::shorten(&error.message, 1000))
            ),
        };
        add_effects(&mut text, job.effects());
        for warning in job.warnings.iter().take(10) {
            _ = write!(text, "\n> **Warning:** {}\n", code(&crate::text::shorten(warning, 500)));
        }
        let link = code(&job.links.diff);
        Self { text, hooks: Vec::new(), left_out: 0, groups_left: 0, limit: COMMENT_BYTES, link }
    }

    /// Lists each group's heading before any change, so that all are named however long the changes are.
    pub fn add_overview(&mut self, headings: impl ExactSizeIterator<Item = String>) {
        let mut left = headings.len();
        self.groups_left = left;
        self.text.push('\n');
        for heading in headings {
            if self.text.len() > COMMENT_BYTES / 2 {
                _ = writeln!(self.text, "- And {left} more");
                break;
            }
            _ = writeln!(self.text, "- {}", code(&heading));
            left -= 1;
        }
    }

    pub fn add_heading(&mut self, heading: &str) {
        let line = format!("\n#### {}\n", code(heading));
        // Without this heading, later changes would seem to belong to the clusters above.
        let Some(room) = COMMENT_BYTES.checked_sub(self.text.len() + line.len()) else {
            self.limit = 0;
            return;
        };
        self.text.push_str(&line);
        let share = (room / self.groups_left.max(1)).max(SMALLEST_SHARE);
        self.limit = self.text.len() + share.min(room);
        self.groups_left = self.groups_left.saturating_sub(1);
    }

    pub fn add(&mut self, change: &(Resource, Diff)) {
        let (resource, diff) = change;
        let name = code(&resource.object.to_string());
        if diff.is_unchanged_hook {
            return self.hooks.push(name);
        }
        let body = unified(change);
        let title = format!("{} {name}", resource.change.unwrap_or(Change::Unchanged));
        // A fence longer than any run of backticks inside cannot be closed from inside.
        let fence =
            "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        let open = if body.len() < 4000 { " open" } else { "" };
        let whole = format!(
            "\n<details{open}><summary>{title}</summary>\n\n{fence}diff\n{body}{fence}\n\n</details>\n"
        );
        let brief = format!("\n- {title} (too long to show)\n");
        match [whole, brief]
            .into_iter()
            .find(|section| self.text.len() + section.len() <= self.limit)
        {
            Some(section) => self.text.push_str(&section),
            None => self.left_out += 1,
        }
    }

    pub fn finish(self) -> String {
        let Self { mut text, mut hooks, left_out, link, .. } = self;
        if !hooks.is_empty() {
            hooks.dedup();
            _ = write!(
                text,
                "\nHooks that are unchanged, and run with each deploy: {}\n",
                some_of(hooks, 5)
            );
        }
        if left_out > 0 {
            _ = write!(text, "\nAnd {}: see {link}.\n", count(left_out, "more change"));
        }
        text
    }
}

/// They get a quarter of the comment at most.
fn add_effects(text: &mut String, effects: &[Effect]) {
    if !effects.is_empty() {
        text.push('\n');
    }
    for (shown, Effect { kind, message, .. }) in effects.iter().enumerate() {
        if text.len() > COMMENT_BYTES / 4 {
            let left: usize = effects[shown..].iter().map(Effect::count).sum();
            _ = writeln!(text, "- And {}", count(left, "more effect"));
            break;
        }
        _ = writeln!(text, "- **{kind}:** {}", code(&crate::text::shorten(message, 300)));
    }
}

/// Text as inline code in which neither HTML nor Markdown has any effect.
fn code(text: &str) -> String {
    let escaped = one_line(text).chars().fold(String::new(), |mut escaped, c| {
        if c.is_ascii_punctuation() && !"-./:,;'=".contains(c) {
            _ = write!(escaped, "&#{};", u32::from(c));
        } else {
            escaped.push(c);
        }
        escaped
    });
    format!("<code>{escaped}</code>")
}
