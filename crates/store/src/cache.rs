//! Jobs as they were last read, so that a poll costs no query.
//!
//! It is never stale, and so serves only a database that no other process writes to.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::job::JobId;
use landfall_core::rights::Scope;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::StoredJob;

const MOST_JOBS: usize = 1024;

/// A read that ends after its slot was evicted fills only that slot, so the cache cannot go stale.
type Slot = Arc<OnceCell<Option<StoredJob>>>;

#[derive(Default)]
pub(super) struct JobCache(Mutex<CachedJobs>);

#[derive(Default)]
struct CachedJobs {
    slots: HashMap<JobId, Vec<(Scope, Slot)>>,
    /// The jobs of the commit in progress, which the database may already show.
    changing: std::collections::HashSet<JobId>,
}

impl JobCache {
    pub async fn get<E>(
        &self,
        id: &JobId,
        scope: &Scope,
        read: impl Future<Output = Result<Option<StoredJob>, E>>,
    ) -> Result<Option<StoredJob>, E> {
        let job = self.slot(id, scope).get_or_try_init(|| read).await?.clone();
        // Misses are not cached, since a caller can send an id of any length.
        if job.is_none() {
            self.0.lock().slots.remove(id);
        }
        Ok(job)
    }

    fn slot(&self, id: &JobId, scope: &Scope) -> Slot {
        let mut state = self.0.lock();
        if let Some((_, slot)) =
            state.slots.get(id).into_iter().flatten().find(|(known, _)| known == scope)
        {
            return Arc::clone(slot);
        }
        let slot = Slot::default();
        if state.slots.len() >= MOST_JOBS {
            state.slots.clear();
        }
        if !state.changing.contains(id) {
            state.slots.entry(id.clone()).or_default().push((scope.clone(), Arc::clone(&slot)));
        }
        slot
    }

    /// Forgets these jobs, and keeps them out until the next call.
    pub fn set_changing(&self, jobs: &[JobId]) {
        let mut state = self.0.lock();
        jobs.iter().for_each(|id| _ = state.slots.remove(id));
        state.changing = jobs.iter().cloned().collect();
    }
}
