//! The open informers, and the choice of one that covers what a job needs.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_core::kinds::ApiResource;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::informer::Watcher;
use super::{Cluster, Informer, ObjectPath, PodSelector, Selection, Subscription};

/// The most watches with a label selector for one kind in one namespace. Further workloads share a
/// watch of the whole namespace, so that the number of watches does not grow with the number of
/// jobs.
const MOST_SELECTORS: usize = 4;

#[derive(Default)]
pub(super) struct Registry(Mutex<OpenInformers>);

type OpenInformers = HashMap<Selection, OpenInformer>;

struct OpenInformer {
    informer: Arc<Informer>,
    /// Present if it was opened for workloads' pods or ReplicaSets.
    selector: Option<PodSelector>,
    task: AbortHandle,
}

impl OpenInformer {
    /// Whether only the registry and its own task hold it. A new holder must take the registry's lock.
    fn is_unused(&self) -> bool {
        Arc::strong_count(&self.informer) == 2
    }
}

impl Registry {
    /// Removes the informer if nobody holds it, and returns whether its task should end.
    pub fn retire_if_unused(&self, selection: &Selection, informer: &Arc<Informer>) -> bool {
        let mut entries = self.0.lock();
        match entries.get(selection).filter(|entry| Arc::ptr_eq(&entry.informer, informer)) {
            Some(entry) => entry.is_unused() && entries.remove(selection).is_some(),
            None => true,
        }
    }
}

impl Cluster {
    pub fn informer(&self, selection: Selection) -> Arc<Informer> {
        self.open_informer(&mut self.informers.0.lock(), selection, None)
    }

    /// The one that [`Self::subscribe`] uses.
    pub fn informer_around(&self, path: &ObjectPath) -> Arc<Informer> {
        self.informer(Selection::around(path))
    }

    pub fn subscribe(&self, path: &ObjectPath) -> Subscription {
        self.informer_around(path).subscribe(&path.name)
    }

    /// An informer that has at least what `selector` selects in the namespace.
    pub fn informer_covering(
        &self,
        api: &ApiResource,
        namespace: &str,
        selector: &PodSelector,
    ) -> Arc<Informer> {
        let whole = Selection::all(api, namespace);
        let entries = &mut *self.informers.0.lock();
        if selector.selects_everything() || entries.contains_key(&whole) {
            return self.open_informer(entries, whole, None);
        }
        let mut count = 0;
        let mut unused = None;
        for (selection, entry) in entries.iter() {
            let is_alike = selection.namespace == whole.namespace && selection.api == whole.api;
            let Some(open) = entry.selector.as_ref().filter(|_| is_alike) else { continue };
            if open.covers(selector) {
                return Arc::clone(&entry.informer);
            }
            count += 1;
            unused = unused.or_else(|| entry.is_unused().then(|| selection.clone()));
        }
        if count >= MOST_SELECTORS {
            match unused.and_then(|selection| entries.remove(&selection)) {
                Some(entry) => entry.task.abort(),
                None => return self.open_informer(entries, whole, None),
            }
        }
        let selection = Selection { labels: Some(selector.text()), ..whole };
        self.open_informer(entries, selection, Some(selector.clone()))
    }

    fn open_informer(
        &self,
        entries: &mut OpenInformers,
        selection: Selection,
        selector: Option<PodSelector>,
    ) -> Arc<Informer> {
        let entry = entries.entry(selection).or_insert_with_key(|selection| {
            let informer = Arc::new(Informer::default());
            let watcher = Watcher::new(
                Arc::clone(&self.connection),
                selection.clone(),
                Arc::clone(&informer),
            );
            let registry = Arc::clone(&self.informers);
            let task = watcher
                .run(move |selection, informer| registry.retire_if_unused(selection, informer));
            OpenInformer { informer, selector, task: tokio::spawn(task).abort_handle() }
        });
        Arc::clone(&entry.informer)
    }
}
