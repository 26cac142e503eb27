//! What a job is still writing or waiting for. Until all that is done, an operator may yet start, a
//! pod may yet use a claim, and a ready object may yet break.

use std::time::Duration;

use jiff::Timestamp;
use landfall_core::object::{self, GroupKind};
use landfall_core::plan::hook_runs::HookRuns;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) struct InFlight(watch::Sender<Counts>);

struct Counts {
    /// How many of each [`Work`] are under way.
    counts: [usize; 3],
    last_busy: Instant,
    all_written: bool,
    /// The last object to finish, of those that were not ready at once.
    slowest: Option<usize>,
    hook_runs: HookRuns,
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    /// Writing, or waiting for a workload.
    Busy,
    /// Waiting for anything.
    Waiting,
    /// Waiting for something that may create other objects.
    Creating,
}

/// Counts as activity until it is dropped.
pub(crate) struct InFlightGuard(watch::Sender<Counts>, Work);

/// The wait for one object, until it is dropped.
pub(crate) struct Pending {
    busy: Option<InFlightGuard>,
    _waiting: InFlightGuard,
    creating: Option<InFlightGuard>,
    is_workload: bool,
    runs_code: bool,
}

impl Pending {
    /// An object that is stalled creates nothing, however long it is waited for.
    pub(super) fn note_stalled(&mut self) {
        self.creating = None;
    }
}

impl Default for InFlight {
    fn default() -> Self {
        Self(watch::Sender::new(Counts {
            counts: [0; 3],
            last_busy: Instant::now(),
            all_written: false,
            slowest: None,
            hook_runs: HookRuns::default(),
        }))
    }
}

impl Counts {
    fn has(&self, work: Work) -> bool {
        self.counts[work as usize] > 0
    }

    fn is_all_final(&self) -> bool {
        self.all_written && !self.has(Work::Waiting)
    }
}

impl InFlight {
    fn begin(&self, work: Work) -> InFlightGuard {
        self.0.send_if_modified(|state| {
            state.counts[work as usize] += 1;
            false
        });
        InFlightGuard(self.0.clone(), work)
    }

    pub fn writing(&self) -> InFlightGuard {
        self.begin(Work::Busy)
    }

    pub fn pending(&self, kind: GroupKind<'_>) -> Pending {
        let is_workload = object::is_workload(kind);
        let runs_code = is_workload || !object::is_built_in(kind.0);
        Pending {
            busy: is_workload.then(|| self.begin(Work::Busy)),
            _waiting: self.begin(Work::Waiting),
            creating: runs_code.then(|| self.begin(Work::Creating)),
            is_workload,
            runs_code,
        }
    }

    /// Undoes [`Pending::note_stalled`].
    pub(super) fn note_active(&self, pending: &mut Pending) {
        pending.creating = pending.runs_code.then(|| self.begin(Work::Creating));
    }

    /// A workload that no controller reports on does not count as [`Work::Busy`].
    pub(super) fn set_silent(&self, pending: &mut Pending, silent: bool) {
        if pending.is_workload && pending.busy.is_some() == silent {
            pending.busy = (!silent).then(|| self.begin(Work::Busy));
        }
    }

    /// Whether a Job, an operator or a custom resource of this job may yet create something.
    pub(super) fn may_create(&self) -> bool {
        self.0.borrow().has(Work::Creating)
    }

    pub fn all_written(&self) {
        self.0.send_modify(|state| state.all_written = true);
    }

    pub(super) fn note_slow(&self, index: usize) {
        self.0.send_if_modified(|state| {
            state.slowest = Some(index);
            false
        });
    }

    pub(super) fn note_hook_run(&self, hook: &Value, ended: Timestamp) {
        self.0.send_if_modified(|state| {
            state.hook_runs.add(hook, ended);
            false
        });
    }

    pub fn hook_runs(&self) -> HookRuns {
        self.0.borrow().hook_runs.clone()
    }

    /// The object that the job waited for last, if it has had to wait at all.
    pub fn slowest(&self) -> Option<usize> {
        self.0.borrow().slowest
    }

    pub(super) fn quiet_for(&self) -> Option<Duration> {
        let state = self.0.borrow();
        (!state.has(Work::Busy)).then(|| state.last_busy.elapsed())
    }

    /// Whether every batch is written, and no workload is still waited for.
    pub(super) fn is_over(&self) -> bool {
        let state = self.0.borrow();
        !state.has(Work::Busy) && state.all_written
    }

    /// Returns once all is written, and nothing is waited for.
    pub(super) async fn all_final(&self) {
        _ = self.0.subscribe().wait_for(Counts::is_all_final).await;
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.send_if_modified(|state| {
            state.counts[self.1 as usize] -= 1;
            if self.1 == Work::Busy {
                state.last_busy = Instant::now();
            }
            state.is_all_final()
        });
    }
}
