//! Writes a plan in one of its four formats, an object at a time.

use landfall_core::job::{Diff, Job, Resource};
use landfall_core::object::json;
use landfall_core::plan::render::{self, Comment};

use super::plan_groups::PlanGroup;

pub struct DiffWriter {
    format: Format,
    /// What has been written, and not yet taken.
    pub text: String,
    /// For a parent: all its groups, and the one that is being written.
    groups: Vec<PlanGroup>,
    group: Option<PlanGroup>,
    /// An empty unified diff means no differences anywhere.
    has_news: bool,
}

enum Format {
    Unified,
    Summary,
    /// As [`super::diff::PlanDiff`] describes it.
    Json {
        has_items: bool,
        hooks: Vec<render::ObjectChange>,
    },
    Markdown(Comment),
}

impl DiffWriter {
    pub fn new(job: &Job, format: Option<&str>, groups: Vec<PlanGroup>) -> Self {
        let effects = job.effects().iter();
        let (format, text) = match format {
            Some("json") => {
                let (changed, summary) = (job.changed == Some(true), json::text(&job.summary));
                let effects = json::text(&job.effects());
                (
                    Format::Json { has_items: false, hooks: Vec::new() },
                    format!(
                        r#"{{"changed":{changed},"summary":{summary},"effects":{effects},"items":["#
                    ),
                )
            }
            Some("markdown") => {
                let mut comment = Comment::new(job);
                if job.has_many_releases() {
                    let news =
                        Vec::from_iter(groups.iter().filter(|group| group.changed != Some(false)));
                    comment.add_overview(news.iter().map(|group| group.heading(5)));
                }
                (Format::Markdown(comment), String::new())
            }
            Some("summary") => (Format::Summary, effects.map(|it| format!("{it}\n")).collect()),
            _ => (Format::Unified, effects.map(|it| format!("# {it}\n")).collect()),
        };
        let has_news = groups.iter().any(|group| group.changed != Some(false));
        Self { format, text, groups, group: None, has_news }
    }

    pub fn begin_group(&mut self, group: &PlanGroup) {
        self.group = Some(group.clone());
        // Of a stack, only what changes or has no plan is worth a heading.
        if group.release.is_some() && group.changed == Some(false) {
            return;
        }
        match &mut self.format {
            Format::Unified | Format::Summary if self.has_news => {
                self.text += &format!("## {}\n", group.heading(usize::MAX))
            }
            Format::Markdown(comment) => comment.add_heading(&group.heading(20)),
            Format::Unified | Format::Summary | Format::Json { .. } => {}
        }
    }

    pub fn media_type(&self) -> &'static str {
        match self.format {
            Format::Unified | Format::Summary => "text/plain; charset=utf-8",
            Format::Json { .. } => "application/json",
            Format::Markdown(_) => "text/markdown; charset=utf-8",
        }
    }

    /// Slow: not for the async runtime's own threads.
    pub fn add(&mut self, change: &(Resource, Diff)) {
        let (release, clusters) =
            self.group.as_ref().map_or((None, &[][..]), |it| (it.release.as_deref(), &it.clusters));
        let is_apart = change.1.is_unchanged_hook;
        match &mut self.format {
            Format::Unified | Format::Summary if is_apart => {}
            Format::Summary => self.text += &render::line(change),
            Format::Unified => self.text += &render::unified(change),
            Format::Json { hooks, .. } if is_apart => {
                hooks.push(render::paths(change).of_group(release, clusters))
            }
            Format::Json { has_items, .. } => {
                if std::mem::replace(has_items, true) {
                    self.text.push(',');
                }
                self.text += &json::text(&render::paths(change).of_group(release, clusters));
            }
            Format::Markdown(comment) => comment.add(change),
        }
    }

    /// The rest of the text.
    pub fn finish(self) -> String {
        match self.format {
            Format::Unified | Format::Summary => self.text,
            Format::Json { hooks, .. } => {
                let groups = if self.groups.is_empty() {
                    String::new()
                } else {
                    format!(r#","groups":{}"#, json::text(&self.groups))
                };
                format!("{}],\"hooks\":{}{groups}}}\n", self.text, json::text(&hooks))
            }
            Format::Markdown(comment) => comment.finish(),
        }
    }
}
