//! Which revisions outlast `[jobs] retention`.

use std::collections::BTreeSet;

use super::Revision;

/// What is left of a release in its cluster.
#[derive(Clone, Copy, Default)]
pub struct Remains {
    /// Objects in its inventory, or a Namespace or a CRD that its expiry will look at again.
    pub has_anything: bool,
    /// Objects that no delete has given up.
    pub has_own_objects: bool,
}

/// The numbers of those that must stay, given all of a release's revisions, newest first.
pub fn still_needed(revisions: &[Revision], remains: Remains) -> BTreeSet<u32> {
    let latest = revisions.first().filter(|latest| !latest.is_delete || remains.has_anything);
    let needed = latest.into_iter().chain(rollback_targets(revisions));
    let needed = needed.chain(with_delete_hooks(revisions, remains));
    let mut numbers: BTreeSet<u32> = needed.map(|revision| revision.number).collect();
    // Without the delete that has followed it, an earlier revision would seem to be serving again.
    let oldest = numbers.first().copied().unwrap_or(u32::MAX);
    let last_delete = revisions.iter().find(|revision| revision.is_delete);
    numbers.extend(last_delete.map(|delete| delete.number).filter(|number| *number > oldest));
    numbers
}

/// The serving revision, and the last success that differs from it.
fn rollback_targets(revisions: &[Revision]) -> impl Iterator<Item = &Revision> {
    let since_delete = revisions.iter().take_while(|revision| !revision.is_delete);
    let mut successes = since_delete.filter(|revision| revision.has_succeeded);
    let serving = successes.next();
    let content = serving.and_then(|serving| serving.content.as_ref());
    let other = successes.find(|earlier| content.is_none() || earlier.content.as_ref() != content);
    serving.into_iter().chain(other)
}

/// A delete runs the hooks of the last deploy that has succeeded, or else of the last of all.
fn with_delete_hooks(revisions: &[Revision], remains: Remains) -> impl Iterator<Item = &Revision> {
    let has_ended_it = move |revision: &Revision| {
        revision.is_delete && revision.has_succeeded && !remains.has_own_objects
    };
    let lasting = revisions.iter().take_while(move |revision| !has_ended_it(revision));
    let mut deploys = lasting.filter(|revision| !revision.is_delete).peekable();
    let last = deploys.peek().copied();
    last.into_iter().chain(deploys.find(|revision| revision.has_succeeded))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{RollbackCause, TargetSearch, revisions};

    const NOTHING: Remains = Remains { has_anything: false, has_own_objects: false };
    const SPARED: Remains = Remains { has_anything: true, has_own_objects: false };
    const OBJECTS: Remains = Remains { has_anything: true, has_own_objects: true };

    #[test]
    fn what_a_rollback_or_a_delete_may_read_stays() {
        for (history, remains, expected) in [
            ("a", OBJECTS, &[1][..]),
            ("a b c", OBJECTS, &[2, 3]),
            ("a b b b", OBJECTS, &[1, 4]),
            ("a b a", OBJECTS, &[2, 3]),
            ("a b c! d!", OBJECTS, &[1, 2, 4]),
            ("a! b!", OBJECTS, &[2]),
            ("a b -", NOTHING, &[]),
            ("a b -", SPARED, &[3]),
            ("a b -", OBJECTS, &[2, 3]),
            ("a b -!", NOTHING, &[2, 3]),
            ("a b - c", OBJECTS, &[4]),
            ("a b - c!", OBJECTS, &[2, 3, 4]),
        ] {
            let needed = Vec::from_iter(still_needed(&revisions(history), remains));
            assert_eq!(needed, expected, "{history}");
        }
    }

    #[test]
    fn the_same_revision_serves_after_a_sweep() {
        let serving = |revisions: &[Revision]| {
            let mut since_delete = revisions.iter().take_while(|revision| !revision.is_delete);
            since_delete.find(|revision| revision.has_succeeded).map(|revision| revision.number)
        };
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let remains = random.choice([NOTHING, SPARED, OBJECTS]).unwrap();
            let mut word = || random.choice(["a", "b", "a!", "b!", "-", "-!"]).unwrap();
            let history = [word(), word(), word(), word(), word()].join(" ");
            let mut revisions = revisions(&history);
            let (before, needed) = (serving(&revisions), still_needed(&revisions, remains));
            revisions.retain(|revision| needed.contains(&revision.number));
            assert_eq!(serving(&revisions), before, "{history}");
        }
    }

    #[test]
    fn the_target_of_a_rollback_always_stays() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut word = || random.choice(["a", "b", "c", "a!", "b!", "c!"]).unwrap();
            let history = [word(), word(), word(), word(), word()].join(" ");
            let revisions = revisions(&history);
            let needed = still_needed(&revisions, OBJECTS);
            for cause in [RollbackCause::Request, RollbackCause::FailedDeploy] {
                let mut search = TargetSearch::new(cause);
                let mut all = revisions.iter();
                let target = all.find(|it| search.is_target(it, it.content.as_ref().unwrap()));
                assert!(target.is_none_or(|it| needed.contains(&it.number)), "{history}");
            }
        }
    }
}
