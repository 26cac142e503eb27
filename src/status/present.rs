//! The one way out of a check: all text and every value goes through a [`Presenter`] here.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use landfall_core::health::delivery;
use landfall_core::job::{Drift, Memos, ObjectStatus, ReleaseHealth, StatusSummary};
use landfall_core::object::{self, Key};
use landfall_core::plan::drift::Unmasked;
use landfall_core::redact::{MOST_IMAGES, Presenter, Redactor};
use landfall_core::text::count;
use serde_json::Value;

use super::subject::Subject;

const MOST_DRIFT_OF_OBJECT: usize = 50;
/// Beyond this many in all, each further object shows one.
const MOST_DRIFT: usize = 1000;

pub(super) fn present(
    mut subjects: Vec<Subject>,
    memos: &Memos,
    revision: u32,
    serving_revision: Option<u32>,
    shows_values: bool,
) -> (StatusSummary, Vec<ObjectStatus>) {
    let live = Vec::from_iter(subjects.iter().filter_map(|subject| subject.live.object()));
    let baselines =
        subjects.iter().flat_map(|subject| [&subject.baseline, &subject.outdated]).flatten();
    let written = Vec::from_iter(baselines.map(|baseline| (&baseline.object, &baseline.rendered)));
    let redactor = Redactor::of_release(&live, &written, memos);
    let presenter = Presenter(&redactor);
    let driven: HashSet<Key> =
        live.into_iter().filter_map(delivery::target_of).map(|target| target.key()).collect();

    subjects.retain(Subject::counts);
    let images = subjects.iter().flat_map(|subject| {
        subject.images(!driven.is_empty() && driven.contains(&subject.entry.object.key()))
    });
    let images: BTreeSet<String> = images.map(|image| presenter.image(&image)).collect();
    let health = subjects.iter().map(Subject::health).max().unwrap_or_default();
    let summary = StatusSummary {
        checked_at: Timestamp::now(),
        revision,
        health,
        message: why(&subjects, health).map(|why| presenter.message(&why)),
        drifted: subjects.iter().any(|subject| !subject.drift.is_empty()),
        images: images.into_iter().take(MOST_IMAGES).collect(),
        serving_revision,
    };
    let mut room_for_drift = MOST_DRIFT;
    let shown = |subject| object_status(presenter, subject, shows_values, &mut room_for_drift);
    (summary, subjects.into_iter().map(shown).collect())
}

/// What is wrong with the first of the objects that have this health.
fn why(subjects: &[Subject], health: ReleaseHealth) -> Option<String> {
    let mut worst = subjects
        .iter()
        .filter(|subject| health != ReleaseHealth::Healthy && subject.health() == health);
    let Subject { entry, inspection, .. } = worst.next()?;
    let others = match worst.count() {
        0 => String::new(),
        others => format!("; and {}", count(others, "other object")),
    };
    Some(format!("{}: {}{others}", entry.object, inspection.message))
}

fn object_status(
    presenter: Presenter,
    Subject { entry, inspection, drift, .. }: Subject,
    shows_values: bool,
    room_for_drift: &mut usize,
) -> ObjectStatus {
    let shown = drift.len().min((*room_for_drift).clamp(1, MOST_DRIFT_OF_OBJECT));
    let shows_values =
        shows_values && *room_for_drift > 0 && entry.object.group_kind() != object::SECRET;
    *room_for_drift = room_for_drift.saturating_sub(shown);
    let shown_drift = |Unmasked { drift, is_hidden }| {
        let value = |value: Option<Value>| {
            Some(presenter.field(value.filter(|_| shows_values)?, is_hidden))
        };
        Drift {
            path: presenter.message(&drift.path),
            expected: value(drift.expected),
            live: value(drift.live),
            manager: drift.manager.map(|manager| presenter.message(&manager)),
            ..drift
        }
    };
    let diagnosis = inspection.diagnosis.into_iter();
    ObjectStatus {
        object: entry.object,
        status: inspection.status,
        message: presenter.message(&inspection.message),
        diagnosis: diagnosis.map(|entry| presenter.diagnosis(entry, &inspection.secrets)).collect(),
        drift_left_out: drift.len() - shown,
        drift: drift.into_iter().take(shown).map(shown_drift).collect(),
    }
}
