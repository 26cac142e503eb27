//! The whole diff of a job in one of its formats, with a part for each group of equal plans.

use std::fmt::Write;

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::render::{self, ObjectChange, code};
use crate::job::{Diff, Failure, Job, JobId, Resource, Summary};
use crate::object::json;
use crate::text::{count, shorten, some_of};

pub type Changes<'a> = &'a mut dyn Iterator<Item = (Resource, Diff)>;

/// One job, and the clusters whose plans it stands for. There are none outside a job with `ring`.
pub struct Group {
    pub job: Job,
    pub clusters: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct PlanDiff {
    changed: bool,
    summary: Summary,
    /// The objects that change, and those that are spared. Unchanged ones are left out.
    #[schema(value_type = Vec<ObjectChange>)]
    items: Vec<Box<RawValue>>,
    /// For `action=diff`: the hooks that a deploy would run, and that are as in the last revision.
    #[schema(value_type = Vec<ObjectChange>)]
    hooks: Vec<Box<RawValue>>,
    /// For a job with `ring`: the clusters that have the same plan. The objects of each group are
    /// among `items` once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<PlanGroup>,
}

#[derive(Serialize, ToSchema)]
struct PlanGroup {
    clusters: Vec<String>,
    /// One of the jobs that have this plan.
    job: JobId,
    /// Null if they have no plan.
    changed: Option<bool>,
    /// That of one cluster.
    summary: Summary,
    /// Why they have no plan.
    error: Option<Failure>,
}

pub enum DiffWriter {
    Unified { text: String, has_news: bool },
    Json(PlanDiff),
    Markdown { comment: String, left_out: usize },
}

impl Group {
    /// `2 clusters (a, b): 1 to update`, with `most` names.
    fn heading(&self, most: usize) -> Option<String> {
        let Self { job, clusters } = self;
        let plan = match (job.changed, &job.error) {
            (Some(_), _) => render::headline(&job.summary),
            (None, Some(error)) => format!("no plan: {}", shorten(&error.message, 500)),
            (None, None) => "no plan".to_owned(),
        };
        (!clusters.is_empty()).then(|| {
            format!("{} ({}): {plan}", count(clusters.len(), "cluster"), some_of(clusters, most))
        })
    }
}

impl DiffWriter {
    pub fn new(format: Option<&str>, job: &Job) -> Self {
        match format {
            Some("json") => Self::Json(PlanDiff {
                changed: job.changed == Some(true),
                summary: job.summary,
                items: Vec::new(),
                hooks: Vec::new(),
                groups: Vec::new(),
            }),
            Some("markdown") => Self::Markdown { comment: render::markdown_head(job), left_out: 0 },
            _ => Self::Unified { text: String::new(), has_news: false },
        }
    }

    pub fn add(&mut self, group: &Group, changes: Changes<'_>) {
        let Group { job, clusters } = group;
        match self {
            Self::Unified { text, has_news } => {
                text.extend(group.heading(usize::MAX).map(|heading| format!("## {heading}\n")));
                let start = text.len();
                text.extend(
                    changes
                        .filter(|(_, diff)| !diff.is_unchanged_hook)
                        .map(|change| render::unified(&change)),
                );
                *has_news |= text.len() > start || job.changed.is_none();
            }
            Self::Json(diff) => {
                for change in changes {
                    let list =
                        if change.1.is_unchanged_hook { &mut diff.hooks } else { &mut diff.items };
                    list.push(json::raw(&render::paths(&change).in_clusters(clusters)));
                }
                diff.groups.extend((!clusters.is_empty()).then(|| PlanGroup {
                    clusters: clusters.clone(),
                    job: job.id.clone(),
                    changed: job.changed,
                    summary: job.summary,
                    error: job.error.clone().filter(|_| job.changed.is_none()),
                }));
            }
            Self::Markdown { comment, left_out } if !render::has_room(comment) => {
                *left_out += clusters.len()
            }
            Self::Markdown { comment, .. } => {
                comment.extend(
                    group.heading(20).map(|heading| format!("\n#### {}\n", code(&heading))),
                );
                render::push_markdown(comment, job, changes);
            }
        }
    }

    /// The media type and the text. An empty unified diff means no differences anywhere.
    pub fn finish(self) -> (&'static str, String) {
        match self {
            Self::Unified { text, has_news } => {
                ("text/plain; charset=utf-8", if has_news { text } else { String::new() })
            }
            Self::Json(diff) => ("application/json", json::text(&diff) + "\n"),
            Self::Markdown { mut comment, left_out } => {
                if left_out > 0 {
                    _ = write!(
                        comment,
                        "\nAnd the plans of {}.\n",
                        count(left_out, "more cluster")
                    );
                }
                ("text/markdown; charset=utf-8", comment)
            }
        }
    }
}
