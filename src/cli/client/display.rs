//! Shows progress on standard error: live on a terminal, and as plain lines anywhere else.

use std::collections::HashMap;
use std::time::Duration;

use console::{Style, Term, style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::cli::print;
use crate::job::{Change, EventBody, EventKind, Job, State, Status};
use crate::object::Key;
use crate::options::Action;

const MOST_SPINNERS: usize = 15;

pub struct Display {
    live: Option<MultiProgress>,
    spinners: HashMap<Key, ProgressBar>,
    is_diff: bool,
}

impl Display {
    pub fn new() -> Self {
        let is_live = Term::stderr().is_term()
            && std::env::var_os("CI").is_none()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self { live: is_live.then(MultiProgress::new), spinners: HashMap::new(), is_diff: false }
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    pub fn learn(&mut self, job: Option<&Job>) {
        self.is_diff |= job.is_some_and(|job| job.action == Action::Diff);
    }

    pub fn line(&self, text: &str) {
        match &self.live {
            Some(live) => live.suspend(|| eprintln!("{text}")),
            None => eprintln!("{text}"),
        }
    }

    pub fn event(&mut self, kind: EventKind, event: &EventBody) {
        let resource = event.resource.as_ref();
        let state = event.job.as_ref().map(|job| job.state());
        let is_trouble = kind == EventKind::Warning
            || resource.is_some_and(|resource| resource.status == Status::Failed);
        if self.is_diff
            && kind == EventKind::Resource
            && resource.is_some_and(|resource| {
                resource.hook.is_some() && resource.change == Some(Change::Unchanged)
            })
        {
            return self.line(&format!("note: {}", event.message));
        }
        // As with kubectl, a diff says nothing but the diff, unless something is wrong.
        if self.is_diff && !is_trouble && !matches!(state, Some(State::Failed | State::Cancelled)) {
            return;
        }
        let lines = event.log_lines(kind);
        let Some(live) = &self.live else { return eprint!("{lines}") };
        if kind == EventKind::Resource
            && let Some(resource) = resource
        {
            let key = resource.object.key();
            if resource.status == Status::Progressing {
                if self.spinners.len() < MOST_SPINNERS || self.spinners.contains_key(&key) {
                    self.spinners
                        .entry(key)
                        .or_insert_with(|| spinner(live))
                        .set_message(event.message.clone());
                }
                return;
            }
            self.spinners.remove(&key).inspect(|spinner| spinner.finish_and_clear());
            if resource.status == Status::Pending
                || resource.status == Status::Ready && resource.change == Some(Change::Unchanged)
            {
                return;
            }
        }
        let (mark, colour) = match (resource.map(|resource| resource.status), state) {
            _ if kind == EventKind::Warning => ("!", Style::new().yellow()),
            (Some(Status::Failed), _) | (_, Some(State::Failed | State::Cancelled)) => {
                ("✗", Style::new().red())
            }
            (Some(Status::Ready | Status::Deleted), _) | (_, Some(State::Succeeded)) => {
                ("✓", Style::new().green())
            }
            (Some(_), _) => ("•", Style::new().yellow()),
            _ => ("·", Style::new().dim()),
        };
        if kind == EventKind::Done {
            self.clear();
        }
        let (_time, text) = lines.trim_end().split_once(' ').unwrap_or_default();
        self.line(&format!("{} {text}", colour.for_stderr().apply_to(mark)));
    }

    /// In a log no line starts with a chart's own text, which a CI runner might take for a command.
    pub fn notes(&self, notes: &str) {
        let margin = if self.is_live() { "" } else { "| " };
        let lines: String = notes.lines().map(|line| format!("\n{margin}{line}")).collect();
        self.line(&format!("NOTES:{lines}"));
    }

    /// A diff that is the command's result goes to standard output.
    pub fn diff(&self, diff: &str, is_result: bool) -> anyhow::Result<()> {
        let painted = diff.lines().map(|line| {
            let painted = match line.as_bytes() {
                [b'#', ..] => style(line).bold(),
                [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => style(line).dim(),
                [b'+', ..] => style(line).green(),
                [b'-', ..] => style(line).red(),
                [b'@', ..] => style(line).cyan(),
                _ => style(line),
            };
            format!("{}\n", if is_result { painted } else { painted.for_stderr() })
        });
        let painted: String = painted.collect();
        if is_result {
            return print(&painted);
        }
        if !painted.is_empty() {
            self.line(painted.trim_end());
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.spinners.drain().for_each(|(_, spinner)| spinner.finish_and_clear());
    }
}

fn spinner(live: &MultiProgress) -> ProgressBar {
    let look = ProgressStyle::with_template("{spinner:.cyan} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = live.add(ProgressBar::new_spinner().with_style(look));
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

pub fn table(jobs: &[Job]) -> String {
    let mut rows = vec![
        ["ID", "ACTION", "STATE", "CLUSTER", "NAMESPACE", "RELEASE", "BY", "CREATED"]
            .map(str::to_owned),
    ];
    rows.extend(jobs.iter().map(|job| {
        let release = job.release.as_deref().unwrap_or("-");
        let created = format!("{:.0}", job.created_at);
        [
            job.id.as_str(),
            job.action.into(),
            job.state().into(),
            &job.cluster,
            &job.namespace,
            release,
            &job.created_by,
            &created,
        ]
        .map(str::to_owned)
    }));
    let widths: [usize; 8] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 8]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect::<Vec<_>>()
            .join("  ")
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
