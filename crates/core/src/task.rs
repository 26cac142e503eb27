//! Helps with tasks that must not die unseen, and with those that would hold up the others.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::block_in_place;

/// Runs what `start` makes until it returns, and starts it again whenever it panics. A server whose
/// background task had died would look well, and do nothing.
pub async fn supervise<F: Future<Output = ()>>(name: &str, start: impl Fn() -> F) {
    while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
        tracing::error!("{name} has panicked, and is started again");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Runs `work`, which handles objects of `size` bytes in all. While that is large, each of its steps
/// can take a good part of a second, so the runtime's other tasks move to another thread.
pub async fn run_sized<F: Future>(work: F, size: impl Fn() -> usize) -> F::Output {
    const SLOW_BYTES: usize = 2 << 20;
    let mut work = pin!(work);
    poll_fn(|context| match size() >= SLOW_BYTES {
        true => block_in_place(|| work.as_mut().poll(context)),
        false => work.as_mut().poll(context),
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn large_work_lets_other_tasks_run() {
        let (unblock, blocked) = std::sync::mpsc::channel();
        let work = async move {
            tokio::spawn(async move { unblock.send("done") });
            blocked.recv_timeout(Duration::from_secs(60))
        };
        assert_eq!(tokio::spawn(run_sized(work, || usize::MAX)).await.unwrap(), Ok("done"));
    }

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
