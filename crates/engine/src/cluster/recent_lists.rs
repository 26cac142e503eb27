//! Lists that are kept for a moment, so that a thousand releases in one namespace do not each ask
//! who owns what there.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::{Cluster, Informer, Selection};

/// From the end of the list.
const LIFETIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct RecentLists(Mutex<HashMap<Selection, Arc<Entry>>>);

type Entry = OnceCell<(Instant, Arc<Informer>)>;

impl Cluster {
    /// A list from the last few seconds, in the form of an informer that is never updated.
    pub async fn recent_list(&self, selection: &Selection) -> Arc<Informer> {
        let entry = {
            let mut entries = self.recent_lists.0.lock();
            entries.retain(|_, entry| match entry.get() {
                Some((listed, _)) => listed.elapsed() < LIFETIME,
                None => Arc::strong_count(entry) > 1,
            });
            Arc::clone(entries.entry(selection.clone()).or_default())
        };
        let list = async || {
            let listed = self.list(selection, usize::MAX).await.map(|listing| listing.objects);
            (Instant::now(), Arc::new(Informer::of_list(selection, listed)))
        };
        Arc::clone(&entry.get_or_init(list).await.1)
    }
}
