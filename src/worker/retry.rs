//! Waits out the database's outages.

use std::time::Duration;

use landfall_core::job::ErrorCode;
use landfall_engine::{Error, Interrupt};
use landfall_store as store;
use tokio::time::sleep;

use super::{Result, Worker};

/// So many failures of one statement, while others work, are not the end of an outage.
const FAILURES_BEFORE_A_CANCEL_COUNTS: u32 = 3;

tokio::task_local! {
    /// That of the job which this task runs.
    pub(super) static INTERRUPT: Interrupt;
}

impl Worker {
    /// Repeats a use of the store until it works: a job outlasts a full disk.
    pub(super) async fn retry_store<T, F>(&self, operation: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, store::Error>>,
    {
        let mut failures_since_cancel = 0;
        loop {
            match operation().await {
                Ok(value) => return Ok(value),
                Err(error) if error.is_lasting() => {
                    return Err(Error::new(ErrorCode::Internal, error.to_string()));
                }
                Err(error) => tracing::warn!(%error, "waiting for the database"),
            }
            // In an outage a cancelled job goes on waiting, so that it loses none of its events.
            if let Ok(Some(why)) = INTERRUPT.try_with(Interrupt::cancellation)
                && Box::pin(self.store.replica().probe()).await.is_ok()
            {
                failures_since_cancel += 1;
                if failures_since_cancel >= FAILURES_BEFORE_A_CANCEL_COUNTS {
                    return Err(Error::Cancelled(Box::new(why)));
                }
            }
            let pause = sleep(Duration::from_millis(fastrand::u64(500..1500)));
            self.shutdown.run_until_cancelled(pause).await.ok_or(Error::Shutdown)?;
        }
    }
}
