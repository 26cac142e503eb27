//! How far storage lags behind a report, so that the job and its storage can wait for each other.

use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Counters {
    /// How many changes the report has had.
    changed: watch::Sender<u64>,
    /// How many of those are on disk.
    stored: watch::Sender<u64>,
    /// How many the job is waiting to have on disk.
    needed: watch::Sender<u64>,
}

impl Counters {
    pub fn count_change(&self) {
        self.changed.send_modify(|count| *count += 1);
    }

    pub fn changes(&self) -> u64 {
        *self.changed.borrow()
    }

    pub fn watch_changes(&self) -> watch::Receiver<u64> {
        self.changed.subscribe()
    }

    pub fn set_stored(&self, count: u64) {
        self.stored.send_replace(count);
    }

    pub async fn until_stored(&self) {
        let count = self.changes();
        self.needed.send_modify(|needed| *needed = count.max(*needed));
        _ = self.stored.subscribe().wait_for(|stored| *stored >= count).await;
    }

    pub async fn until_unstored(&self) {
        self.until_ahead_of_stored(&self.changed).await;
    }

    pub async fn until_urgent(&self) {
        self.until_ahead_of_stored(&self.needed).await;
    }

    async fn until_ahead_of_stored(&self, counter: &watch::Sender<u64>) {
        let stored = *self.stored.borrow();
        _ = counter.subscribe().wait_for(|count| *count > stored).await;
    }
}
