//! The secret values that a job knows of, and the memos that pass them on to later jobs.

use std::borrow::Cow;

use landfall_core::job::{Diff, Failure, Memo, Memos, OldSettings};
use landfall_core::manifest::Manifest;
use landfall_core::object::{FieldPath, Key, ObjectRef};
use landfall_core::options::Options;
use landfall_core::redact::{self, Presenter, Redactor};
use serde_json::Value;

#[derive(Default)]
pub(super) struct Masks {
    redactor: Redactor,
    memos: Memos,
    /// The memos that have yet to be stored. An empty one is to be deleted.
    changed_memos: Memos,
}

impl Masks {
    /// Starts over with the Secrets of a bundle, and the values in the memos.
    pub fn learn_bundle(&mut self, manifests: &[&Manifest], options: &Options) {
        self.redactor = Redactor::of_bundle(manifests);
        let sent = manifests.iter().map(|manifest| Cow::Borrowed(&manifest.object));
        self.learn_live(&[], sent, options);
    }

    pub fn learn_live<'a>(
        &mut self,
        objects: &[&Value],
        sent: impl Iterator<Item = Cow<'a, Value>>,
        options: &Options,
    ) {
        let options = Cow::Owned(serde_json::json!(options));
        self.redactor.learn_live(objects, &self.memos, sent.chain([options]));
    }

    pub fn presenter(&self) -> Presenter<'_> {
        Presenter(&self.redactor)
    }

    pub fn message(&self, text: &str) -> String {
        self.presenter().message(text)
    }

    pub fn failure(&self, failure: &Failure) -> Failure {
        self.presenter().failure(failure)
    }

    pub fn failure_about(&self, manifest: &Value, failure: &Failure) -> Failure {
        let cause = self.redactor.scrub_about(manifest, failure.cause());
        failure.resource.iter().fold(Failure::new(failure.code, cause), Failure::about)
    }

    pub fn message_quoting(
        &self,
        object: &ObjectRef,
        versions: &[&Value],
        hidden: &[FieldPath],
        text: &str,
    ) -> String {
        let hidden = [hidden, self.remembered_as_hidden(object)].concat();
        self.message(&self.redactor.scrub_quoting(versions, &hidden, text))
    }

    fn remembered_as_hidden(&self, object: &ObjectRef) -> &[FieldPath] {
        self.memos.get(&object.key()).map_or(&[], |memo| &memo.hidden)
    }

    pub fn diff(&self, object: &ObjectRef, mut diff: Diff) -> Diff {
        redact::hide(&mut diff, self.remembered_as_hidden(object));
        let paths = diff.taken.iter_mut().map(|takeover| &mut takeover.path);
        paths
            .chain(&mut diff.note)
            .chain(&mut diff.uncompared)
            .for_each(|text| *text = self.message(text));
        self.redactor.mask(diff)
    }

    pub fn recall(&mut self, memos: Memos) {
        self.memos = memos;
    }

    pub fn old_settings(&self, workload: &Key) -> Vec<OldSettings> {
        self.memos.get(workload).map(|memo| memo.old_settings.clone()).unwrap_or_default()
    }

    pub fn update_memo(&mut self, key: Key, change: impl FnOnce(&mut Memo, &Redactor)) {
        let known = self.memos.remove(&key);
        let mut memo = known.clone().unwrap_or_default();
        change(&mut memo, &self.redactor);
        let kept = Some(memo).filter(|memo| !memo.is_empty());
        if kept != known {
            self.changed_memos.insert(key.clone(), kept.clone().unwrap_or_default());
        }
        self.memos.extend(kept.map(|memo| (key, memo)));
    }

    pub fn take_changed_memos(&mut self) -> Memos {
        std::mem::take(&mut self.changed_memos)
    }
}
