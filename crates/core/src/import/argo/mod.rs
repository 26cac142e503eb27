//! Argo CD's Applications and ApplicationSets.

mod application;
mod generators;
mod helm;
mod set;
mod source;
mod template;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::document::Document;
use super::draft::Draft;
use crate::object::{Object, json};
use application::Translated;

pub struct Applications {
    /// The names of the ApplicationSets whose Applications are among the inputs.
    expanded_sets: BTreeSet<String>,
    /// An app of apps often has itself among its children.
    seen: BTreeSet<[u8; 16]>,
    members: Vec<Member>,
}

/// An Application or an ApplicationSet. Its index gives its node.
struct Member {
    /// The app of apps that it is in.
    parent: Option<usize>,
    home: String,
    wave: i64,
    translated: Translated,
}

impl Applications {
    pub fn new(documents: &[Document]) -> Self {
        let applications = documents.iter().filter(|it| it.is_argo());
        let owners = applications.flat_map(|it| it.object.items("metadata.ownerReferences"));
        let sets = owners.filter(|owner| owner["kind"] == "ApplicationSet");
        let expanded_sets = sets.map(|set| set.text("name").to_owned()).collect();
        Self { expanded_sets, seen: BTreeSet::new(), members: Vec::new() }
    }

    /// `home` is the cluster that Argo CD runs in.
    pub fn add(&mut self, objects: &[Document], home: &str, draft: &mut Draft<'_>) {
        let ours = objects.iter().filter(|it| it.is_argo());
        let mut pending = VecDeque::from_iter(ours.map(|it| (None, it.clone())));
        while let Some((parent, document)) = pending.pop_front() {
            let spec = &document.object["spec"];
            if !self.seen.insert(json::digest(&(home, document.name(), spec))) {
                continue;
            }
            let mut translated = match document.kind() {
                "Application" => application::translate(&document, home, draft),
                "ApplicationSet" if self.expanded_sets.contains(document.name()) => {
                    let why = "the Applications that it has generated are imported in its place";
                    draft.notes.push(document.skipped(why));
                    continue;
                }
                "ApplicationSet" => set::translate(&document, home, draft),
                _ => {
                    let advice = "landfall has no projects; give rights to `callers`, and use freezes for sync windows";
                    draft.notes.push(document.note("spec", advice));
                    continue;
                }
            };
            let index = Some(self.members.len());
            pending.extend(translated.children.drain(..).map(|child| (index, child)));
            let wave = document.object.annotation("argocd.argoproj.io/sync-wave");
            let wave = wave.and_then(|wave| wave.trim().parse().ok()).unwrap_or_default();
            self.members.push(Member { parent, home: home.to_owned(), wave, translated });
        }
    }

    /// Each comes after its siblings of earlier waves, and after whatever its parent comes after.
    pub fn finish(self, draft: &mut Draft<'_>) {
        let node = |index: usize| format!("argo {index}");
        let before = |index: usize| format!("before argo {index}");
        let mut families = BTreeMap::<_, Vec<(usize, i64)>>::new();
        for (index, Member { parent, home, wave, .. }) in self.members.iter().enumerate() {
            families.entry((*parent, home.clone())).or_default().push((index, *wave));
        }
        let mut is_awaited = Vec::new();
        for (index, Member { parent, home, wave, translated }) in
            self.members.into_iter().enumerate()
        {
            let family = &families[&(parent, home)];
            let earlier = family.iter().filter(|(_, other)| *other < wave).map(|(it, _)| node(*it));
            draft.order.include(&before(index), earlier.chain(parent.map(before)));
            if let Some(parent) = parent {
                draft.order.include(&node(parent), [node(index)]);
            }
            let has_later = family.iter().any(|(_, other)| *other > wave);
            is_awaited.push(has_later || parent.is_some_and(|parent| is_awaited[parent]));
            for mut entry in translated.into_entries(is_awaited[index], &mut draft.notes) {
                (entry.node, entry.after) = (node(index), vec![before(index)]);
                draft.entries.push(entry);
            }
        }
    }
}
