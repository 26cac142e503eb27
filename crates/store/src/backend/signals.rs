//! Wake-ups. They carry no data: whoever wakes reads the database.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::job::JobId;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// What a transaction has changed.
#[derive(Default)]
pub(crate) struct Notifications {
    pub jobs: Vec<JobId>,
    /// Whether workers have something new to look at.
    pub work: bool,
}

#[derive(Default)]
pub(crate) struct Signals {
    jobs: Mutex<HashMap<JobId, watch::Sender<()>>>,
    pub any_job: watch::Sender<()>,
    pub work: Notify,
}

impl Signals {
    pub fn send(&self, notifications: &Notifications) {
        let jobs = self.jobs.lock();
        notifications
            .jobs
            .iter()
            .filter_map(|id| jobs.get(id))
            .for_each(|job| job.send_replace(()));
        if !notifications.jobs.is_empty() {
            self.any_job.send_replace(());
        }
        if notifications.work {
            self.work.notify_one();
        }
    }

    pub fn subscribe(self: &Arc<Self>, id: &JobId) -> Changes {
        let receiver = self.jobs.lock().entry(id.clone()).or_default().subscribe();
        Changes { id: id.clone(), receiver, signals: Arc::clone(self) }
    }

    /// For when a notification may have been missed.
    pub fn wake_everyone(&self) {
        self.jobs.lock().values().for_each(|job| job.send_replace(()));
        self.any_job.send_replace(());
        self.work.notify_one();
    }
}

/// Signals each change to one job. Subscribe before reading the job, so that no change is missed.
pub struct Changes {
    id: JobId,
    receiver: watch::Receiver<()>,
    signals: Arc<Signals>,
}

impl Changes {
    pub async fn next(&mut self) {
        _ = self.receiver.changed().await;
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        let mut jobs = self.signals.jobs.lock();
        // The receiver is dropped under the lock, so that if two subscribers end together, one of
        // them sees the count reach zero.
        self.receiver = watch::channel(()).1;
        if jobs.get(&self.id).is_some_and(|job| job.receiver_count() == 0) {
            jobs.remove(&self.id);
        }
    }
}
