//! Limits how many tools run at once. One that waits for a cluster does not count among them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MOST_WORKING: usize = 4;
/// Each is a process of some tens of megabytes.
const MOST_WAITING: usize = 8;
const MOST_ASKING_A_KMS: usize = 4;

pub(super) struct Slots {
    working: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
    /// These are apart, so that a KMS which is silent holds up no render.
    pub for_kms: Semaphore,
}

pub struct Slot {
    waiting: Arc<Semaphore>,
    /// With whether it is one of the waiting.
    permit: Mutex<(Option<OwnedSemaphorePermit>, bool)>,
}

impl Slots {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let [working, waiting] =
            [cores.min(MOST_WORKING), MOST_WAITING].map(Semaphore::new).map(Arc::new);
        Self { working, waiting, for_kms: Semaphore::new(MOST_ASKING_A_KMS) }
    }

    pub async fn take(&self) -> Slot {
        let permit = Arc::clone(&self.working).acquire_owned().await.ok();
        Slot { waiting: Arc::clone(&self.waiting), permit: Mutex::new((permit, false)) }
    }
}

impl Slot {
    /// Lets another tool start. False if too many wait already: this one must then be stopped.
    pub fn step_aside(&self) -> bool {
        let mut permit = self.permit.lock();
        if let (false, Ok(waiting)) = (permit.1, Arc::clone(&self.waiting).try_acquire_owned()) {
            *permit = (Some(waiting), true);
        }
        permit.1
    }

    /// For a tool that has been stopped, or goes on as large work.
    pub fn leave(&self) {
        *self.permit.lock() = (None, false);
    }
}
