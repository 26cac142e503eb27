//! Writes a plan in one of its three formats, an object at a time.

use crate::job::{Diff, Job, Resource};
use crate::object::json;
use crate::plan::render::{self, Comment};

pub struct DiffWriter {
    format: Format,
    /// What has been written, and not yet taken.
    pub text: String,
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
    pub fn new(job: &Job, format: Option<&str>) -> Self {
        match format {
            Some("json") => {
                let (changed, summary) = (job.changed == Some(true), json::text(&job.summary));
                Self {
                    format: Format::Json { has_items: false, hooks: Vec::new() },
                    text: format!(r#"{{"changed":{changed},"summary":{summary},"items":["#),
                }
            }
            Some("markdown") => {
                Self { format: Format::Markdown(Comment::new(job)), text: String::new() }
            }
            _ => Self { format: Format::Unified, text: String::new() },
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
            Format::Json { hooks, .. } if is_apart => hooks.push(render::paths(change)),
            Format::Json { has_items, .. } => {
                if std::mem::replace(has_items, true) {
                    self.text.push(',');
                }
                self.text += &json::text(&render::paths(change));
            }
            Format::Markdown(comment) => comment.add(change),
        }
    }

    /// The rest of the text.
    pub fn finish(self) -> String {
        match self.format {
            Format::Unified => self.text,
            Format::Json { hooks, .. } => {
                format!("{}],\"hooks\":{}}}\n", self.text, json::text(&hooks))
            }
            Format::Markdown(comment) => comment.finish(),
        }
    }
}
