//! How a worker stops a job from outside.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Error;
use crate::job::Failure;

#[derive(Clone)]
pub struct Interrupt {
    cancellation: watch::Sender<Option<Failure>>,
    pub shutdown: CancellationToken,
    paused: Arc<Mutex<Duration>>,
}

impl Interrupt {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self { cancellation: watch::Sender::default(), shutdown, paused: Arc::default() }
    }

    pub fn exclude_from_timeout(&self, pause: Duration) {
        *self.paused.lock() += pause;
    }

    /// How long the worker has held the job up, which is not running time.
    pub fn paused(&self) -> Duration {
        *self.paused.lock()
    }

    /// The first reason stands.
    pub fn cancel(&self, why: Failure) {
        self.cancellation
            .send_if_modified(|current| current.is_none() && current.replace(why).is_none());
    }

    pub async fn cancelled(&self) {
        _ = self.cancellation.subscribe().wait_for(Option::is_some).await;
    }

    pub fn cancellation(&self) -> Option<Failure> {
        self.cancellation.borrow().clone()
    }

    pub fn check_not_cancelled(&self) -> Result<(), Error> {
        self.cancellation().map_or(Ok(()), |why| Err(Error::cancelled(why)))
    }
}
