//! Keeps a background task going. One that died unseen would leave a server that looks well, and
//! does nothing.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;

/// Runs what `start` makes until it returns, and starts it again whenever it panics.
pub async fn supervise<F: Future<Output = ()>>(name: &str, start: impl Fn() -> F) {
    while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
        tracing::error!("{name} has panicked, and is started again");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_is_started_again_until_it_ends_by_itself() {
        let starts = Cell::new(0);
        supervise("a test", || async {
            starts.set(starts.get() + 1);
            assert!(starts.get() > 2, "a bug");
        })
        .await;
        assert_eq!(starts.get(), 3);
    }
}
