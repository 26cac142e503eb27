//! The engine's only output: a job's current state, and the changes that have yet to be stored.
//!
//! All text goes through [`Masks`] here, so that no caller can forget to mask it.

mod counters;
mod masks;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use landfall_core::job::{
    Checkpoint, Child, Diagnosis, Diff, Event, EventKind, Failure, IllegalTransition,
    InventoryChange, Job, Lifecycle, Memo, Memos, OldSettings, Progress, Row, Status, Stopped,
    Summary, Transition,
};
use landfall_core::manifest::Manifest;
use landfall_core::object::{FieldPath, Key, ObjectRef};
use landfall_core::options::Action;
use landfall_core::plan::drift::Answer;
use landfall_core::redact::Redactor;
use parking_lot::Mutex;
use serde_json::Value;

use super::Error;
use counters::Counters;
use masks::Masks;

const MOST_WARNINGS: usize = 100;

#[derive(Clone)]
pub struct Report(Arc<Shared>);

struct Shared {
    state: Mutex<ReportState>,
    counters: Counters,
}

struct ReportState {
    job: Job,
    rows: Vec<Row>,
    masks: Masks,
    warned: HashSet<String>,
    replanned: bool,
    dirty: BTreeMap<usize, Option<Diff>>,
    events: Vec<Event>,
    inventory: Vec<InventoryChange>,
    answers: BTreeMap<Key, Answer>,
}

impl ReportState {
    fn count(&mut self) {
        // A parent has no rows, and sums up its children.
        if !self.job.is_parent() {
            self.job.summary = Summary::of(self.rows.iter().map(|row| &row.resource));
        }
    }

    fn announce(&mut self, message: &str) {
        self.count();
        let event = Event::about_job(
            EventKind::State,
            &self.job,
            self.masks.message(message),
            Timestamp::now(),
        );
        self.events.push(event);
    }

    fn row(&mut self, index: usize) -> &mut Row {
        self.dirty.entry(index).or_default();
        &mut self.rows[index]
    }

    fn emit(&mut self, kind: EventKind, index: usize, message: &str) {
        self.events.push(Event::about_resource(
            kind,
            &self.rows[index].resource,
            message,
            Timestamp::now(),
        ));
    }
}

impl Report {
    pub fn new(job: Job, mut rows: Vec<Row>) -> Self {
        if job.has_started_writing()
            && let Some(phase) = job.phase()
        {
            rows.iter_mut().for_each(|row| row.checkpoint.in_doubt = row.may_be_written_in(phase));
        }
        let state = ReportState {
            warned: job.warnings.iter().cloned().collect(),
            job,
            rows,
            masks: Masks::default(),
            replanned: false,
            dirty: BTreeMap::new(),
            events: Vec::new(),
            inventory: Vec::new(),
            answers: BTreeMap::new(),
        };
        Self(Arc::new(Shared { state: Mutex::new(state), counters: Counters::default() }))
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut ReportState) -> T) -> T {
        let mut state = self.0.state.lock();
        self.0.counters.count_change();
        edit(&mut state)
    }

    pub fn job(&self) -> Job {
        let mut state = self.0.state.lock();
        state.count();
        state.job.clone()
    }

    /// For a parent, which is too large to copy often.
    pub fn read_job<T>(&self, read: impl FnOnce(&Job) -> T) -> T {
        read(&self.0.state.lock().job)
    }

    pub fn rows<T>(&self, read: impl FnOnce(&[Row]) -> T) -> T {
        read(&self.0.state.lock().rows)
    }

    /// Loads the memos that earlier jobs stored about the objects that this job may come across.
    pub fn recall(&self, memos: Memos) {
        self.0.state.lock().masks.recall(memos);
    }

    pub(super) fn old_settings(&self, workload: &Key) -> Vec<OldSettings> {
        self.0.state.lock().masks.old_settings(workload)
    }

    /// Changes what is remembered of an object.
    pub(super) fn update_memo(&self, key: Key, change: impl FnOnce(&mut Memo, &Redactor)) {
        self.edit(|state| state.masks.update_memo(key, change));
    }

    /// For an object that the job has seen gone.
    pub(super) fn forget_memo(&self, key: Key) {
        self.update_memo(key, |memo, _| *memo = Memo::default());
    }

    /// From now on, masks the values of the bundle's Secrets, and the values in the memos.
    pub(super) fn mask_bundle<'a>(&self, manifests: impl IntoIterator<Item = &'a Manifest>) {
        let manifests = Vec::from_iter(manifests);
        let state = &mut *self.0.state.lock();
        state.masks.learn_bundle(&manifests, &state.job.options);
    }

    /// Also masks the values of the Secrets among these live objects. `sent` are the bundle's
    /// objects.
    pub(super) fn mask_live<'a>(
        &self,
        objects: &[&Value],
        sent: impl Iterator<Item = Cow<'a, Value>>,
    ) {
        let state = &mut *self.0.state.lock();
        state.masks.learn_live(objects, sent, &state.job.options);
    }

    /// A live object as a diff would show it.
    pub(super) fn masked(&self, live: &Value) -> Value {
        let diff = Diff { before: Some(live.clone()), ..Diff::default() };
        self.0.state.lock().masks.diff(&ObjectRef::of(live), diff).before.unwrap_or_default()
    }

    /// Masks an error about a manifest, since the cluster may quote parts of the manifest.
    pub(super) fn without_pieces_of(&self, manifest: &Value, error: Error) -> Error {
        let Some(failure) = error.failure() else { return error };
        self.0.state.lock().masks.failure_about(manifest, &failure).into()
    }

    /// Masks a message that may quote any field of these versions of an object, even a `hidden` one.
    pub(super) fn message_quoting(
        &self,
        object: &ObjectRef,
        versions: &[&Value],
        hidden: &[FieldPath],
        message: &str,
    ) -> String {
        self.0.state.lock().masks.message_quoting(object, versions, hidden, message)
    }

    /// Gives the job a chart's NOTES.txt.
    pub fn set_notes(&self, notes: &str) {
        self.edit(|state| state.job.notes = Some(state.masks.presenter().notes(notes)));
    }

    /// Changes the job without an event.
    pub fn update_job(&self, change: impl FnOnce(&mut Job)) {
        self.edit(|state| change(&mut state.job));
    }

    /// Adds an event with the job as it is now.
    pub fn announce(&self, message: &str) {
        self.edit(|state| state.announce(message));
    }

    /// Adds an event about one of a parent's children.
    pub fn announce_child(&self, child: &Child, message: &str) {
        self.edit(|state| state.events.push(Event::about_child(child, message, Timestamp::now())));
    }

    /// For a job that turns out to have nothing to do.
    pub fn drop_plan(&self) {
        self.publish(Vec::new(), |_| false);
    }

    /// Applies one of [`Job`]'s transitions, and adds an event.
    pub fn transition(
        &self,
        message: &str,
        change: impl FnOnce(&mut Job, Timestamp) -> Result<(), IllegalTransition>,
    ) -> Result<(), IllegalTransition> {
        self.edit(|state| {
            change(&mut state.job, Timestamp::now())?;
            state.announce(message);
            Ok(())
        })
    }

    /// Begins a phase, unless the job is resuming in it.
    pub fn enter(&self, transition: Transition, message: &str) -> Result<(), IllegalTransition> {
        let current = self.lifecycle();
        if current.next(transition)? == current {
            return Ok(());
        }
        self.transition(message, |job, now| job.transition(transition, now))
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.0.state.lock().job.lifecycle()
    }

    pub(super) fn action(&self) -> Action {
        self.0.state.lock().job.action
    }

    /// Warns about the job or one of its objects, once for each text.
    pub fn warn(&self, object: Option<&ObjectRef>, message: &str) {
        self.edit(|state| {
            let message = state.masks.message(message);
            let mut warning =
                object.map_or_else(|| message.clone(), |object| format!("{object}: {message}"));
            if state.job.warnings.len() > MOST_WARNINGS || !state.warned.insert(warning.clone()) {
                return;
            }
            let mut index = state.rows.iter().position(|row| Some(&row.resource.object) == object);
            if state.job.warnings.len() == MOST_WARNINGS {
                warning = "further warnings are left out".to_owned();
                index = None;
            }
            state.job.warnings.push(warning.clone());
            match index {
                Some(index) => state.emit(EventKind::Warning, index, &message),
                None => state.events.push(Event::about_job(
                    EventKind::Warning,
                    &state.job,
                    warning,
                    Timestamp::now(),
                )),
            }
        });
    }

    /// Replaces all rows. Those that `worth_telling` picks get an event.
    pub(super) fn publish(
        &self,
        rows: Vec<(Row, Option<Diff>)>,
        worth_telling: impl Fn(&Row) -> bool,
    ) {
        self.edit(|state| {
            state.replanned |= !state.rows.is_empty();
            state.rows.clear();
            state.dirty.clear();
            for (index, (mut row, diff)) in rows.into_iter().enumerate() {
                row.resource.message = state.masks.message(&row.resource.message);
                row.checkpoint.failure =
                    row.checkpoint.failure.map(|failure| state.masks.failure(&failure));
                let message = worth_telling(&row).then(|| row.resource.message.clone());
                let diff = diff.map(|diff| state.masks.diff(&row.resource.object, diff));
                state.rows.push(row);
                state.dirty.insert(index, diff);
                message.inspect(|message| state.emit(EventKind::Resource, index, message));
            }
        });
    }

    /// Changes an object's row without an event.
    pub(super) fn update_row(&self, index: usize, change: impl FnOnce(&mut Row)) {
        self.edit(|state| {
            let earlier = state.rows[index].resource.message.clone();
            change(state.row(index));
            if state.rows[index].resource.message != earlier {
                state.rows[index].resource.message =
                    state.masks.message(&state.rows[index].resource.message);
            }
        });
    }

    pub(super) fn checkpoint(&self, index: usize) -> Checkpoint {
        self.rows(|rows| rows[index].checkpoint.clone())
    }

    /// Sets an object's status, with an event if the status or the message has changed.
    pub(super) fn status(&self, index: usize, status: Status, message: &str) {
        self.edit(|state| {
            let message = state.masks.message(message);
            let resource = &state.rows[index].resource;
            if (resource.status, &resource.message) == (status, &message) {
                return;
            }
            let resource = &mut state.row(index).resource;
            resource.status = status;
            resource.message = message.clone();
            if matches!(status, Status::Ready | Status::Deleted) {
                resource.diagnosis.clear();
            }
            state.emit(EventKind::Resource, index, &message);
        });
    }

    pub(super) fn fail(&self, index: usize, failure: &Failure) {
        self.edit(|state| state.row(index).checkpoint.failure = Some(state.masks.failure(failure)));
        self.status(index, Status::Failed, failure.cause());
    }

    /// Sets an object's diagnosis, with an event if there is `news`. `secrets` are those of its pods.
    pub(super) fn diagnose(
        &self,
        index: usize,
        diagnosis: Vec<Diagnosis>,
        secrets: &[Value],
        news: Option<&str>,
    ) {
        self.edit(|state| {
            let shown = |entry| state.masks.presenter().diagnosis(entry, secrets);
            let diagnosis = diagnosis.into_iter().map(shown).collect();
            state.row(index).resource.diagnosis = diagnosis;
            if let Some(news) = news.map(|news| state.masks.message(news)) {
                state.emit(EventKind::Resource, index, &news);
            }
        });
    }

    pub fn record(&self, change: InventoryChange) {
        self.edit(|state| state.inventory.push(change));
    }

    pub(super) fn record_answer(&self, key: Key, answer: Answer) {
        self.edit(|state| state.answers.insert(key, answer));
    }

    /// The API server's answers to writes, for baselines. They are not masked, so they must be
    /// stored sealed, along with what [`Self::take`] returns.
    pub fn take_answers(&self) -> BTreeMap<Key, Answer> {
        std::mem::take(&mut self.0.state.lock().answers)
    }

    /// A failure as it may be stored and shown.
    pub fn clean(&self, failure: &Failure) -> Failure {
        self.0.state.lock().masks.failure(failure)
    }

    pub fn finish(&self, result: Result<(), Stopped>) -> Result<(), IllegalTransition> {
        self.edit(|state| {
            state.count();
            let now = Timestamp::now();
            state.job.finish(result, now)?;
            state.events.push(Event::done(&state.job, now));
            Ok(())
        })
    }

    /// Waits until the job has no more to do about these objects.
    pub(super) async fn until_final(&self, indices: &[usize]) {
        let mut changes = self.0.counters.watch_changes();
        for &index in indices {
            while !self.rows(|rows| rows[index].resource.status.is_final()) {
                _ = changes.changed().await;
            }
        }
    }

    /// Waits until all that has been reported so far is on disk.
    pub async fn stored(&self) {
        self.0.counters.until_stored().await;
    }

    /// Waits until there is something to store.
    pub async fn unstored(&self) {
        self.0.counters.until_unstored().await;
    }

    /// Waits until the job is held up in [`Self::stored`].
    pub async fn storing_is_urgent(&self) {
        self.0.counters.until_urgent().await;
    }

    pub fn unstored_rows(&self) -> usize {
        self.0.state.lock().dirty.len()
    }

    /// Takes what has yet to be stored, and a receipt for [`Self::confirm`].
    pub fn take(&self) -> (Progress, u64) {
        let mut state = self.0.state.lock();
        state.count();
        let dirty = std::mem::take(&mut state.dirty).into_iter();
        let progress = Progress {
            job: state.job.clone(),
            rows: dirty.map(|(index, diff)| (index, state.rows[index].clone(), diff)).collect(),
            replanned: std::mem::take(&mut state.replanned),
            events: std::mem::take(&mut state.events),
            inventory: std::mem::take(&mut state.inventory),
            memos: state.masks.take_changed_memos(),
        };
        (progress, self.0.counters.changes())
    }

    pub fn confirm(&self, receipt: u64) {
        self.0.counters.set_stored(receipt);
    }
}
