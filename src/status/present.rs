//! The one way out of a check: all text and every value is masked here, and only then cut.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use landfall_core::health::delivery;
use landfall_core::job::{Diagnosis, Drift, Memos, ObjectStatus, ReleaseHealth, StatusSummary};
use landfall_core::object::{self, Key};
use landfall_core::plan::drift::Unmasked;
use landfall_core::redact::Redactor;
use landfall_core::text::{abridge, count, one_line, shorten};
use serde_json::Value;

use super::Subject;

pub(super) const MESSAGE_CHARACTERS: usize = 2000;
const LOG_CHARACTERS: usize = 8000;
const MOST_IMAGES: usize = 200;
const IMAGE_CHARACTERS: usize = 512;
const MOST_DRIFT_OF_OBJECT: usize = 50;
/// Beyond this many in all, each further object shows one.
const MOST_DRIFT: usize = 1000;

struct Presenter {
    redactor: Redactor,
    shows_values: bool,
    room_for_drift: usize,
}

pub(super) fn present(
    mut subjects: Vec<Subject>,
    memos: &Memos,
    revision: u32,
    shows_values: bool,
) -> (StatusSummary, Vec<ObjectStatus>) {
    let live = Vec::from_iter(subjects.iter().filter_map(|subject| subject.live.object()));
    let baselines =
        subjects.iter().flat_map(|subject| [&subject.baseline, &subject.outdated]).flatten();
    let written = Vec::from_iter(baselines.map(|baseline| (&baseline.object, &baseline.rendered)));
    let mut presenter = Presenter {
        redactor: Redactor::of_release(&live, &written, memos),
        shows_values,
        room_for_drift: MOST_DRIFT,
    };
    let driven: HashSet<Key> =
        live.into_iter().filter_map(delivery::target_of).map(|target| target.key()).collect();

    subjects.retain(|subject| !subject.entry.is_hook);
    let images = subjects.iter().flat_map(|subject| {
        subject.images(!driven.is_empty() && driven.contains(&subject.entry.object.key()))
    });
    let images: BTreeSet<String> =
        images.map(|image| shorten(&presenter.redactor.scrub(&image), IMAGE_CHARACTERS)).collect();
    let health = subjects.iter().map(Subject::health).max().unwrap_or_default();
    let summary = StatusSummary {
        checked_at: Timestamp::now(),
        revision,
        health,
        message: why(&subjects, health).map(|why| presenter.clean(&why)),
        drifted: subjects.iter().any(|subject| !subject.drift.is_empty()),
        images: images.into_iter().take(MOST_IMAGES).collect(),
    };
    (summary, subjects.into_iter().map(|subject| presenter.object(subject)).collect())
}

/// What is wrong with the first of the objects that have this health.
fn why(subjects: &[Subject], health: ReleaseHealth) -> Option<String> {
    let mut worst = subjects
        .iter()
        .filter(|subject| health != ReleaseHealth::Healthy && subject.health() == health);
    let Subject { entry, verdict, .. } = worst.next()?;
    let others = match worst.count() {
        0 => String::new(),
        others => format!("; and {}", count(others, "other object")),
    };
    Some(format!("{}: {}{others}", entry.object, verdict.message))
}

impl Presenter {
    fn clean(&self, text: &str) -> String {
        abridge(&one_line(&self.redactor.scrub(text)), MESSAGE_CHARACTERS)
    }

    fn object(&mut self, Subject { entry, verdict, drift, .. }: Subject) -> ObjectStatus {
        let shown = drift.len().min(self.room_for_drift.clamp(1, MOST_DRIFT_OF_OBJECT));
        let shows_values = self.shows_values
            && self.room_for_drift > 0
            && entry.object.group_kind() != object::SECRET;
        self.room_for_drift = self.room_for_drift.saturating_sub(shown);
        ObjectStatus {
            object: entry.object,
            status: verdict.status,
            message: self.clean(&verdict.message),
            diagnosis: (verdict.diagnosis.into_iter())
                .map(|entry| self.diagnosis(entry, &verdict.secrets))
                .collect(),
            drift_left_out: drift.len() - shown,
            drift: drift
                .into_iter()
                .take(shown)
                .map(|drift| self.drift(drift, shows_values))
                .collect(),
        }
    }

    fn diagnosis(&self, mut entry: Diagnosis, secrets: &[Value]) -> Diagnosis {
        for text in entry.events.iter_mut().chain([&mut entry.message, &mut entry.reason]) {
            *text = self.clean(text);
        }
        entry.logs = entry.logs.map(|logs| {
            let mut logs = self.redactor.scrub_log(&logs, secrets);
            logs.split_off(
                logs.char_indices().rev().nth(LOG_CHARACTERS).map_or(0, |(start, _)| start),
            )
        });
        entry
    }

    fn drift(&self, Unmasked { drift, is_hidden }: Unmasked, shows_values: bool) -> Drift {
        let value = |value: Option<Value>| {
            let masked = self.redactor.mask_field(value.filter(|_| shows_values)?, is_hidden);
            let text = masked.as_str().map_or_else(|| masked.to_string(), str::to_owned);
            let fits = text.chars().nth(MESSAGE_CHARACTERS).is_none();
            Some(if fits { masked } else { abridge(&text, MESSAGE_CHARACTERS).into() })
        };
        Drift {
            path: self.clean(&drift.path),
            expected: value(drift.expected),
            live: value(drift.live),
            manager: drift.manager.map(|manager| self.clean(&manager)),
            ..drift
        }
    }
}
