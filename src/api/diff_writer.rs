//! Writes a plan in one of its three formats, an object at a time.

use landfall_core::job::{Diff, Job, Resource};
use landfall_core::object::json;
use landfall_core::plan::render::{self, Comment};

use super::plan_groups::PlanGroup;

pub struct DiffWriter {
    format: Format,
    /// What has been written, and not yet taken.
    pub text: String,
    /// For a job with `ring`: all its groups, and the clusters of the one that is being written.
    groups: Vec<PlanGroup>,
    clusters: Vec<String>,
}

enum Format {
    Unified,
    /// As [`super::diff::PlanDiff`] describes it.
    Json {
        has_items: bool,
        hooks: Vec<render::ObjectChange>,
    },
    Markdown(Comment),
}

impl DiffWriter {
    pub fn new(job: &Job, format: Option<&str>, groups: Vec<PlanGroup>) -> Self {
        let (format, text) = match format {
            Some("json") => {
                let (changed, summary) = (job.changed == Some(true), json::text(&job.summary));
                (
                    Format::Json { has_items: false, hooks: Vec::new() },
                    format!(r#"{{"changed":{changed},"summary":{summary},"items":["#),
                )
            }
            Some("markdown") => (Format::Markdown(Comment::new(job)), String::new()),
            _ => (Format::Unified, String::new()),
        };
        Self { format, text, groups, clusters: Vec::new() }
    }

    pub fn begin_group(&mut self, group: &PlanGroup) {
        self.clusters.clone_from(&group.clusters);
        // An empty unified diff means no differences anywhere.
        let has_news = self.groups.iter().any(|group| group.changed != Some(false));
        match &mut self.format {
            Format::Unified if has_news => {
                self.text += &format!("## {}\n", group.heading(usize::MAX))
            }
            Format::Markdown(comment) => comment.add_heading(&group.heading(20)),
            Format::Unified | Format::Json { .. } => {}
        }
    }

    pub fn media_type(&self) -> &'static str {
        match self.format {
            Format::Unified => "text/plain; charset=utf-8",
            Format::Json { .. } => "application/json",
            Format::Markdown(_) => "text/markdown; charset=utf-8",
        }
    }

    /// Slow: not for the async runtime's own threads.
    pub fn add(&mut self, change: &(Resource, Diff)) {
        let is_apart = change.1.is_unchanged_hook;
        match &mut self.format {
            Format::Unified if is_apart => {}
            Format::Unified => self.text += &render::unified(change),
            Format::Json { hooks, .. } if is_apart => {
                hooks.push(render::paths(change).in_clusters(&self.clusters))
            }
            Format::Json { has_items, .. } => {
                if std::mem::replace(has_items, true) {
                    self.text.push(',');
                }
                self.text += &json::text(&render::paths(change).in_clusters(&self.clusters));
            }
            Format::Markdown(comment) => comment.add(change),
        }
    }

    /// The rest of the text.
    pub fn finish(self) -> String {
        match self.format {
            Format::Unified => self.text,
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
