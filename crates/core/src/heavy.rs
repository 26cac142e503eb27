//! Runs a future whose steps take long enough to hold up the runtime's other tasks.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::task::block_in_place;

/// Work on objects of this size is heavy.
const HEAVY_BYTES: usize = 2 << 20;
/// How long heavy work keeps a thread once it is woken. With a thread for each step, a burst of
/// steps would start dozens, each of which keeps its own part of the heap.
const STAY: Duration = Duration::from_millis(100);

/// While the `size` of the work's objects is heavy, the runtime's other tasks move to another thread.
/// Whatever shares a task with `work` may then have to wait for [`STAY`].
pub async fn run<F: Future>(work: F, size: impl Fn() -> usize) -> F::Output {
    let mut work = pin!(work);
    poll_fn(|context| match size() >= HEAVY_BYTES {
        true => block_in_place(|| poll_on_this_thread(work.as_mut(), context)),
        false => work.as_mut().poll(context),
    })
    .await
}

/// The runtime's timers are of no use here, since they stop if it runs out of threads.
fn poll_on_this_thread<F: Future>(mut work: Pin<&mut F>, task: &mut Context) -> Poll<F::Output> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let until = Instant::now() + STAY;
    while Instant::now() < until {
        if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Poll::Ready(output);
        }
        thread::park_timeout(until.saturating_duration_since(Instant::now()));
    }
    // From here on it is the task that gets woken.
    work.poll(task)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn heavy_work_lets_other_tasks_run_and_is_woken_after_it_has_left_its_thread() {
        let (unblock, blocked) = std::sync::mpsc::channel();
        let (wake, woken) = oneshot::channel();
        let work = async move {
            tokio::spawn(async move { unblock.send(()) });
            blocked.recv().unwrap();
            woken.await.unwrap()
        };
        let outcome = tokio::spawn(async move {
            let mut work = pin!(run(work, || HEAVY_BYTES));
            assert!(futures::poll!(work.as_mut()).is_pending());
            tokio::spawn(async move { wake.send("done") });
            work.await
        });
        assert_eq!(outcome.await.unwrap(), "done");
    }
}
