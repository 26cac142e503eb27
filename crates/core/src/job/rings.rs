//! Which of a parent's children may write next.

use super::child::{Child, ChildProgress};
use super::document::Job;
use super::failure::ErrorCode;
use crate::options::Action;

fn has_ended(ring: &[Child]) -> bool {
    ring.iter().all(|child| child.state.is_finished())
}

/// What a parent is to do now. It is asked again whenever a child has changed its state.
#[derive(Debug)]
pub enum ParentStep<'a> {
    /// Let these make their plans. Others may still be at theirs.
    Plan(Vec<&'a Child>),
    /// Show the plans, and have them approved if that is needed.
    Review,
    /// Let these write. Others may still be writing.
    Start(Vec<&'a Child>),
    /// Cancel these, which have not been started.
    Halt(Vec<&'a Child>),
    /// All have ended.
    Conclude,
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

    /// Every child plans before any writes. `is_reviewed` once [`ParentStep::Review`] is over.
    pub fn next_step(&self, is_reviewed: bool) -> ParentStep<'a> {
        let at = |progress| Vec::from_iter(self.children.iter().filter(|it| it.is_at(progress)));
        let (pending, planning) = (at(ChildProgress::Pending), at(ChildProgress::Planning));
        if !pending.is_empty() || !planning.is_empty() {
            ParentStep::Plan(pending)
        } else if !is_reviewed && !self.must_halt() {
            ParentStep::Review
        } else if has_ended(self.children) {
            ParentStep::Conclude
        } else if self.must_halt() {
            ParentStep::Halt(at(ChildProgress::Planned))
        } else {
            ParentStep::Start(self.due())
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
    fn must_halt(&self) -> bool {
        let mut ended = self.rings().take_while(|ring| has_ended(ring));
        let has_failed_whole = |ring: &[Child]| ring.iter().all(|child| self.is_failure(child));
        self.failures().len() > self.max_failures
            || self.halted().next().is_some()
            || self.action.writes() && ended.any(has_failed_whole)
    }

    /// Those that may start now, all of the first ring that has not ended.
    fn due(&self) -> Vec<&'a Child> {
        let open = self.rings().find(|ring| !has_ended(ring));
        let ring = open.unwrap_or_default();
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
    use crate::job::State;

    /// Rings are divided by `|`. A child is pending (`?`), planned (`.`), running (`r`), verified (`v`), succeeded
    /// but not verified (`u`), failed (`f`), failed and rolling back (`b`), or halted (`h`).
    fn next(rings: &str, parallel: usize, max_failures: usize, is_reviewed: bool) -> String {
        let mut children = Vec::new();
        for (ring, letters) in rings.split('|').enumerate() {
            for letter in letters.chars() {
                children.push(Child {
                    state: match letter {
                        '?' | '.' => State::Queued,
                        'r' | 'b' => State::Running,
                        'f' => State::Failed,
                        'h' => State::Cancelled,
                        _ => State::Succeeded,
                    },
                    progress: match letter {
                        '?' => ChildProgress::Pending,
                        '.' => ChildProgress::Planned,
                        _ => ChildProgress::Started,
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
        let names =
            |children: Vec<&Child>| String::from_iter(children.iter().map(|it| &*it.cluster));
        match rings.next_step(is_reviewed) {
            ParentStep::Plan(children) => format!("plan {}", names(children)),
            ParentStep::Review => "review".to_owned(),
            ParentStep::Start(children) => names(children),
            ParentStep::Halt(_) => "halt".to_owned(),
            ParentStep::Conclude => "conclude".to_owned(),
        }
    }

    #[test]
    fn all_plan_before_the_review_and_a_failure_skips_that() {
        for (rings, expected) in [
            ("?|?", "plan 01"),
            (".|?", "plan 1"),
            (".|.", "review"),
            (".|f", "halt"),
            ("f|f", "conclude"),
        ] {
            assert_eq!(next(rings, 5, 0, false), expected, "{rings}");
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
            ("v|vv", 5, 0, "conclude"),
        ] {
            assert_eq!(next(rings, parallel, max_failures, true), expected, "{rings}");
        }
    }
}
