//! What a parent says of its children. Their texts are masked already.

use std::collections::{BTreeMap, BTreeSet};

use landfall_core::job::{
    Child, ChildProgress, ErrorCode, Failure, Job, Rings, State, Stopped, last_line,
};
use landfall_core::redact::MOST_IMAGES;
use landfall_core::text::{count, some_of};
use landfall_engine::Report;

use crate::worker::end::End;

/// Updates the parent, with an event for each child that has failed or succeeded.
pub(super) fn follow(parent: &Report, children: &[Job]) {
    let before = parent.job().children;
    follow_quietly(parent, children);
    for (earlier, job) in before.iter().zip(children) {
        let Job { cluster, rollback, .. } = job;
        let has_ended = job.state().is_finished() && !earlier.state.is_finished();
        let news = match &job.error {
            Some(error) if error.code == ErrorCode::Halted => None,
            Some(error) if earlier.error_code.is_none() => {
                Some(format!("{}: {}", error.code, error.message))
            }
            Some(_) => {
                rollback.as_ref().filter(|_| has_ended).map(|rollback| rollback.message.clone())
            }
            None => has_ended.then(|| last_line(job)),
        };
        news.inspect(|news| parent.announce(&format!("{cluster}: {news}")));
    }
}

pub(super) fn follow_quietly(parent: &Report, children: &[Job]) {
    parent.update_job(|job| {
        job.children =
            job.children.iter().zip(children).map(|(child, job)| job.as_child(child)).collect();
        job.summary = children.iter().map(|child| child.summary).sum();
    });
}

/// Once every cluster has planned, or has failed to.
pub(super) fn publish_plan(parent: &Report, children: &[Job]) {
    let images = BTreeSet::from_iter(children.iter().flat_map(|child| &child.images));
    parent.update_job(|job| {
        job.changed = children.iter().filter_map(|child| child.changed).max();
        job.images = images.into_iter().take(MOST_IMAGES).cloned().collect();
    });
    pass_on_warnings(parent, children);
    announce_targets(parent, children);
    let planned = count(children.iter().filter(|child| child.changed.is_some()).count(), "cluster");
    parent.announce(&format!("planned in {planned}: {}", parent.job().summary.planned()));
}

/// Where a rollback takes each cluster.
fn announce_targets(parent: &Report, children: &[Job]) {
    let Some(undone) = parent.job().undoes else { return };
    let targets = children.iter().filter_map(|child| {
        Some(format!("{} to revision {}", child.cluster, child.restores_revision?))
    });
    parent.announce(&format!("undoing job {undone}: {}", some_of(targets, 20)));
}

/// Each text once, with the clusters that it is about.
fn pass_on_warnings(parent: &Report, children: &[Job]) {
    let known = parent.job().warnings;
    let mut clusters: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for child in children {
        let new = child
            .warnings
            .iter()
            .filter(|warning| !known.iter().any(|known| known.ends_with(*warning)));
        new.for_each(|warning| clusters.entry(warning).or_default().push(&child.cluster));
    }
    for (warning, clusters) in clusters {
        parent.warn(None, &format!("{}: {warning}", some_of(clusters, 3)));
    }
}

/// The parent's end, once all children have finished. It fails even if `max_failures` let it go on,
/// since the new version does not run in every cluster.
pub(super) fn conclude(parent: &Report, children: &[Job]) -> End {
    pass_on_warnings(parent, children);
    parent.update_job(|job| {
        job.verified = job.children.iter().all(|child| child.verified);
        job.frozen_by = children.iter().find_map(|child| child.frozen_by.clone());
    });
    let job = parent.job();
    let failures = Rings::of(&job).failures();
    let Some((first, others)) = failures.split_first() else { return End::Succeeded };
    let mut failure = cause(first, children);
    if !others.is_empty() {
        let names = some_of(others.iter().map(|child| &child.cluster), 20);
        failure =
            failure.and(format!("{} failed too ({names})", count(others.len(), "other cluster")));
    }
    let halted =
        job.children.iter().filter(|child| child.progress == ChildProgress::Halted).count();
    if halted > 0 {
        failure = failure.and(format!("{} halted", count(halted, "cluster")));
    }
    End::Stopped(Stopped::Failed(if job.action.writes() {
        failure.and(written(children))
    } else {
        failure
    }))
}

fn cause(child: &Child, children: &[Job]) -> Failure {
    let error = children.iter().find(|job| job.id == child.id).and_then(|job| job.error.clone());
    let unverified = || {
        Failure::new(
            ErrorCode::NotVerified,
            "it has succeeded, but not all was seen ready, so no later ring may follow it",
        )
    };
    let Failure { code, message, resource } = error.unwrap_or_else(unverified);
    // The parent itself has not been cancelled.
    let code = if code == ErrorCode::Cancelled { ErrorCode::Halted } else { code };
    Failure { code, message: format!("cluster {}: {message}", child.cluster), resource }
}

/// Where a job that was cut short has got to.
pub(super) fn written(children: &[Job]) -> String {
    let done = some_of(
        children
            .iter()
            .filter(|child| child.state() == State::Succeeded)
            .map(|child| &child.cluster),
        5,
    );
    let cut_short = children
        .iter()
        .filter(|child| child.state() != State::Succeeded && child.has_ended_in_writing());
    let cut_short = some_of(cut_short.map(|child| &child.cluster), 5);
    let parts = [("succeeded in", done), ("stopped after it had begun to write in", cut_short)];
    let parts = parts
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(words, names)| format!("{words} {names}"));
    Some(Vec::from_iter(parts).join("; "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "no cluster was written to".to_owned())
}
