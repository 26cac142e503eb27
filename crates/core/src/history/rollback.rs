//! Which revision a rollback goes to if it names none.

use super::Revision;

#[derive(Clone, Copy, PartialEq)]
pub enum RollbackCause {
    Request,
    /// A deploy that fails without having changed the manifests is no reason to leave the version
    /// that was serving.
    FailedDeploy,
}

/// Finds the last succeeded revision that differs from the present, given revisions newest first.
pub struct TargetSearch {
    cause: RollbackCause,
    /// The content of the newest revision.
    present: Option<String>,
    /// Whether a failure has left objects from other manifests than those of the last success.
    is_mixed: bool,
    has_passed_success: bool,
}

impl TargetSearch {
    pub fn new(cause: RollbackCause) -> Self {
        Self { cause, present: None, is_mixed: false, has_passed_success: false }
    }

    pub fn is_target(&mut self, revision: &Revision, content: &str) -> bool {
        let differs = self.present.get_or_insert_with(|| content.to_owned()) != content;
        if !revision.has_succeeded {
            self.is_mixed |= differs && !self.has_passed_success;
            return false;
        }
        self.has_passed_success = true;
        differs || self.is_mixed || self.cause == RollbackCause::FailedDeploy && revision.has_waited
    }
}

#[cfg(test)]
mod tests {
    use super::RollbackCause::{FailedDeploy, Request};
    use super::*;
    use crate::history::revisions;

    fn target(history: &str, cause: RollbackCause) -> Option<u32> {
        let mut search = TargetSearch::new(cause);
        let is_target = |found: &Revision| search.is_target(found, found.content.as_ref().unwrap());
        revisions(history).into_iter().find(is_target).map(|found| found.number)
    }

    #[test]
    fn a_rollback_goes_to_the_last_success_that_differs_from_the_present() {
        for (history, expected) in [
            ("a b", Some(1)),
            ("a b b b", Some(1)),
            ("a b c!", Some(2)),
            ("a b! c", Some(1)),
            ("a a", None),
            ("a! b", None),
        ] {
            assert_eq!(target(history, Request), expected, "{history}");
        }
    }

    #[test]
    fn a_success_is_restored_if_a_later_failure_has_left_other_objects() {
        assert_eq!(target("a b c! b!", Request), Some(2));
    }

    #[test]
    fn a_failed_deploy_of_the_same_manifests_does_not_leave_the_serving_version() {
        assert_eq!(target("a b b!", FailedDeploy), Some(2));
        assert_eq!(target("a b b!", Request), Some(1));
    }
}
