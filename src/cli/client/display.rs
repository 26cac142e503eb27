//! Shows progress on standard error: live on a terminal, and as plain lines anywhere else.

use std::collections::HashMap;
use std::time::Duration;

use console::{Style, Term, style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use landfall_core::job::{Change, Diagnosis, EventBody, EventKind, Job, State, Status};
use landfall_core::object::Key;
use landfall_core::options::Action;

use crate::cli::print;

const MOST_SPINNERS: usize = 15;

pub struct Display {
    live: Option<MultiProgress>,
    spinners: HashMap<Key, ProgressBar>,
    is_diff: bool,
    /// The events of failed objects. They are shown at the end, so that a cause in the job's last
    /// line is not printed twice.
    failures: Vec<EventBody>,
}

impl Display {
    pub fn new() -> Self {
        let is_live = Term::stderr().is_term()
            && std::env::var_os("CI").is_none()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self {
            live: is_live.then(MultiProgress::new),
            spinners: HashMap::new(),
            is_diff: false,
            failures: Vec::new(),
        }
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

    /// Shows an event. The job's error is left out of it, since the last line will have that.
    pub fn event(&mut self, kind: EventKind, event: &EventBody) {
        let failed = event
            .resource
            .as_ref()
            .filter(|resource| kind == EventKind::Resource && resource.status == Status::Failed);
        if let Some(resource) = failed {
            self.spinners
                .remove(&resource.object.key())
                .inspect(|spinner| spinner.finish_and_clear());
            return self.failures.push(event.clone());
        }
        if kind == EventKind::Done {
            for failure in std::mem::take(&mut self.failures) {
                without_cause_in(&event.message, failure)
                    .inspect(|failure| self.show(EventKind::Resource, failure));
            }
            return self.show(kind, event);
        }
        let cause = event.job.as_ref().and_then(|job| job.error.as_ref());
        match cause.and_then(|cause| event.message.strip_prefix(&cause.message)?.strip_prefix("; "))
        {
            Some(rest) => self.show(kind, &EventBody { message: rest.to_owned(), ..event.clone() }),
            None => self.show(kind, event),
        }
    }

    fn show(&mut self, kind: EventKind, event: &EventBody) {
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

    /// Outside a terminal each line gets a prefix, so that a CI runner cannot take a chart's text
    /// for a command.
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

/// A failed object's event, less what `last_line` says. `None` if nothing else is left.
fn without_cause_in(last_line: &str, mut failure: EventBody) -> Option<EventBody> {
    if !last_line.contains(&failure.message) {
        return Some(failure);
    }
    let resource = failure.resource.as_mut()?;
    for diagnosis in
        resource.diagnosis.iter_mut().filter(|diagnosis| last_line.contains(&diagnosis.message))
    {
        diagnosis.message.clear();
    }
    failure.message = resource.object.to_string();
    let has_more = |diagnosis: &Diagnosis| {
        !diagnosis.message.is_empty() || !diagnosis.events.is_empty() || diagnosis.logs.is_some()
    };
    resource.diagnosis.iter().any(has_more).then_some(failure)
}

fn spinner(live: &MultiProgress) -> ProgressBar {
    let look = ProgressStyle::with_template("{spinner:.cyan} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = live.add(ProgressBar::new_spinner().with_style(look));
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
