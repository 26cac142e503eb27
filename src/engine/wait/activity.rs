//! Whether a job is still writing, or still waiting for a workload. Until it is not, an operator
//! may yet start and a pod may yet come to use a claim.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(in crate::engine) struct Activity(Arc<Mutex<State>>);

struct State {
    busy: usize,
    last_busy: Instant,
    all_written: bool,
}

/// Counts as activity until it is dropped.
pub(in crate::engine) struct Busy(Arc<Mutex<State>>);

impl Default for Activity {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { busy: 0, last_busy: Instant::now(), all_written: false })))
    }
}

impl Activity {
    pub fn busy(&self) -> Busy {
        self.0.lock().busy += 1;
        Busy(Arc::clone(&self.0))
    }

    pub fn all_written(&self) {
        self.0.lock().all_written = true;
    }

    pub(super) fn quiet_for(&self) -> Option<Duration> {
        let state = self.0.lock();
        (state.busy == 0).then(|| state.last_busy.elapsed())
    }

    /// Whether it is quiet for good, with no later wave to come.
    pub(super) fn is_over(&self) -> bool {
        let state = self.0.lock();
        state.busy == 0 && state.all_written
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.busy -= 1;
        state.last_busy = Instant::now();
    }
}
