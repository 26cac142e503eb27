//! A job for many clusters: its children, and which of them may write next.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ErrorCode, Job, JobId, State};
use crate::options::Action;

/// A parent's `cluster`, which no configured one can be called.
pub const MANY_CLUSTERS: &str = "*";

/// One cluster's job, as its parent last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Child {
    pub id: JobId,
    #[schema(example = "prod-eu")]
    pub cluster: String,
    /// The `ring` option that has selected the cluster.
    #[schema(example = "tier=prod")]
    pub ring: String,
    pub state: State,
    pub progress: ChildProgress,
    pub verified: bool,
    /// It is set as soon as the job has failed, even while its rollback runs.
    pub error_code: Option<ErrorCode>,
}

/// How far the parent has let a child go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChildProgress {
    Pending,
    Planning,
    /// It has a plan, and waits for its turn.
    Planned,
    /// It may write.
    Started,
    /// It will not be started, since others have failed.
    Halted,
}

impl Child {
    pub fn new(id: JobId, cluster: String, ring: String) -> Self {
        Self {
            id,
            cluster,
            ring,
            state: State::Queued,
            progress: ChildProgress::Pending,
            verified: false,
            error_code: None,
        }
    }

    /// The same child, given its job as that is now.
    pub fn updated(&self, job: &Job) -> Self {
        let has_planned = self.progress == ChildProgress::Planning
            && job.queued_behind.is_some()
            && job.queued_behind.as_ref() == job.parent();
        Self {
            state: job.state(),
            progress: if has_planned { ChildProgress::Planned } else { self.progress },
            verified: job.verified && job.state().is_finished(),
            error_code: job.error.as_ref().map(|error| error.code),
            ..self.clone()
        }
    }

    pub fn is_at(&self, progress: ChildProgress) -> bool {
        self.progress == progress && !self.state.is_finished()
    }

    /// Whether it has done all that can be asked of this action. A retry leaves it out.
    pub fn is_done(&self, action: Action) -> bool {
        match action {
            Action::Deploy | Action::Rollback | Action::Restart => self.verified,
            Action::Apply | Action::Delete | Action::Diff | Action::Wait => {
                self.state == State::Succeeded
            }
        }
    }
}

fn has_ended(ring: &[Child]) -> bool {
    ring.iter().all(|child| child.state.is_finished())
}

/// The rule by which a parent starts its children.
pub struct Rings<'a> {
    children: &'a [Child],
    action: Action,
    parallel: usize,
    max_failures: usize,
}

impl<'a> Rings<'a> {
    pub fn of(parent: &'a Job) -> Self {
        Self {
            children: &parent.children,
            action: parent.action,
            parallel: parent.options.parallel.unwrap_or(5) as usize,
            max_failures: parent.options.max_failures.unwrap_or(0) as usize,
        }
    }

    fn rings(&self) -> impl Iterator<Item = &'a [Child]> + use<'a> {
        self.children.chunk_by(|a, b| a.ring == b.ring)
    }

    /// A success that was not verified is one too, if another ring would have to rely on it.
    fn is_failure(&self, child: &Child) -> bool {
        let is_relied_on = self.children.last().is_some_and(|last| last.ring != child.ring);
        match child.error_code {
            Some(code) => code != ErrorCode::Halted,
            None => child.state.is_finished() && !child.is_done(self.action) && is_relied_on,
        }
    }

    /// A halted child is one only if nothing else explains it, as when its parent was restarted
    /// between halting it and storing why.
    pub fn failures(&self) -> Vec<&'a Child> {
        let causes = Vec::from_iter(self.children.iter().filter(|child| self.is_failure(child)));
        if causes.is_empty() { self.halted().collect() } else { causes }
    }

    fn halted(&self) -> impl Iterator<Item = &'a Child> + use<'a> {
        self.children.iter().filter(|child| child.error_code == Some(ErrorCode::Halted))
    }

    /// Whether nothing more may start. Whatever `max_failures` is, no ring follows one that has
    /// failed as a whole.
    pub fn must_halt(&self) -> bool {
        let mut ended = self.rings().take_while(|ring| has_ended(ring));
        let has_failed_whole = |ring: &[Child]| ring.iter().all(|child| self.is_failure(child));
        self.failures().len() > self.max_failures
            || self.halted().next().is_some()
            || self.action.writes() && ended.any(has_failed_whole)
    }

    /// Those that may start now, all of the first ring that has not ended.
    pub fn due(&self) -> Vec<&'a Child> {
        let open = self.rings().find(|ring| !has_ended(ring));
        let ring = open.filter(|_| !self.must_halt()).unwrap_or_default();
        let running = ring.iter().filter(|child| child.is_at(ChildProgress::Started)).count();
        ring.iter()
            .filter(|child| child.is_at(ChildProgress::Planned))
            .take(self.parallel.saturating_sub(running))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rings are divided by `|`. A child is planned (`.`), running (`r`), verified (`v`), succeeded
    /// but not verified (`u`), failed (`f`), failed and rolling back (`b`), or halted (`h`).
    fn next(rings: &str, parallel: usize, max_failures: usize) -> String {
        let mut children = Vec::new();
        for (ring, letters) in rings.split('|').enumerate() {
            for letter in letters.chars() {
                children.push(Child {
                    state: match letter {
                        '.' => State::Queued,
                        'r' | 'b' => State::Running,
                        'f' => State::Failed,
                        'h' => State::Cancelled,
                        _ => State::Succeeded,
                    },
                    progress: if letter == '.' {
                        ChildProgress::Planned
                    } else {
                        ChildProgress::Started
                    },
                    verified: letter == 'v',
                    error_code: match letter {
                        'f' | 'b' => Some(ErrorCode::RolloutFailed),
                        'h' => Some(ErrorCode::Halted),
                        _ => None,
                    },
                    ..Child::new(String::new().into(), children.len().to_string(), ring.to_string())
                });
            }
        }
        let rings = Rings { children: &children, action: Action::Deploy, parallel, max_failures };
        if rings.must_halt() {
            "halt".to_owned()
        } else {
            rings.due().iter().map(|child| child.cluster.as_str()).collect()
        }
    }

    #[test]
    fn a_ring_opens_only_when_the_one_before_is_verified() {
        for (rings, parallel, max_failures, expected) in [
            (".|...", 5, 0, "0"),
            ("r|...", 5, 0, ""),
            ("v|...", 2, 0, "12"),
            ("v|vr..", 2, 0, "3"),
            ("vr|..", 5, 0, ""),
            ("u|..", 5, 0, "halt"),
            ("v|u.", 1, 0, "2"),
            ("v|f.", 1, 0, "halt"),
            ("v|b.", 5, 0, "halt"),
            ("vf|..", 5, 1, "23"),
            ("vb|..", 5, 1, ""),
            ("vf|f.", 5, 1, "halt"),
            ("f|..", 5, 3, "halt"),
            (".|f", 5, 1, "0"),
            ("h|..", 5, 3, "halt"),
        ] {
            assert_eq!(next(rings, parallel, max_failures), expected, "{rings}");
        }
    }
}
