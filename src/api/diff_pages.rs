//! Reads a job's diffs a page at a time, since together they can be larger than the memory budget.

use landfall_core::job::{Diff, JobId, Resource};
use landfall_core::memory::SMALL_WORK_BYTES;
use landfall_store as store;
use landfall_store::DiffPage;

use super::problem::{Code, Problem};
use super::{App, Result};

/// A diff is read and sent in pieces of about this size, since it can be twice that of a bundle.
pub(super) const PIECE_BYTES: usize = 1 << 20;

/// Folds one page of a job's diffs into `state`, away from the async runtime's threads.
pub(super) async fn with_changes<T: Send + 'static>(
    app: &App,
    id: &JobId,
    page: &DiffPage,
    mut state: T,
    add: fn(&mut T, &(Resource, Diff)),
) -> Result<T> {
    let changes = app.store.jobs().diffs(id, page).await?;
    if changes.bytes() != page.bytes {
        return Err(Problem::new(
            Code::NotPlanned,
            "the plan has just been made again; ask once more",
        )
        .retry_soon());
    }
    let (size, changes) = app.run_blocking(move || (changes.largest_size(), changes)).await?;
    let fold = move || {
        for change in changes.parse() {
            add(&mut state, &change?);
        }
        Ok::<_, store::Error>(state)
    };
    Ok(if size > SMALL_WORK_BYTES {
        app.run_blocking_large(fold).await??
    } else {
        app.run_blocking(fold).await??
    })
}
