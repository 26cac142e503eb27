//! Reads many objects with few requests: a list for each kind and namespace, where that is cheaper
//! than a request for each.

use std::collections::HashMap;

use landfall_core::object::{self, Key, Object};
use serde_json::Value;

use super::{Cluster, Error, ObjectPath, Selection};

/// Fewer objects of one kind and namespace are read one by one.
const WORTH_A_LIST: usize = 8;

/// Objects that one list can find.
pub struct ListOf<'a> {
    selection: Selection,
    /// By name, since a hook that runs in two phases is asked for twice.
    wanted: HashMap<&'a str, &'a ObjectPath>,
}

impl<'a> ListOf<'a> {
    /// The lists that are worth sending, and the objects that are in none of them.
    pub fn cover(
        paths: impl IntoIterator<Item = &'a ObjectPath>,
    ) -> (Vec<Self>, Vec<&'a ObjectPath>) {
        let mut groups: HashMap<Selection, HashMap<&str, &ObjectPath>> = HashMap::new();
        for path in paths {
            let selection =
                Selection::all(&path.api, path.namespace.as_deref().unwrap_or_default());
            groups.entry(selection).or_default().insert(&path.name, path);
        }
        let groups = groups.into_iter().map(|(selection, wanted)| Self { selection, wanted });
        let (lists, others): (Vec<_>, Vec<_>) = groups.partition(Self::is_worth_sending);
        (lists, others.into_iter().flat_map(|group| group.wanted.into_values()).collect())
    }

    fn is_worth_sending(&self) -> bool {
        // A list of these would bring other people's secrets, or megabytes of their schemas.
        let is_unfit = matches!(self.selection.api.group_kind(), object::SECRET | object::CRD);
        self.wanted.len() >= WORTH_A_LIST && !is_unfit
    }

    /// The objects that were found, and as `None` those known not to exist. Any other has to be read
    /// by itself.
    pub async fn read(&self, cluster: &Cluster) -> Result<Vec<(Key, Option<Value>)>, Error> {
        // The wanted ones may be a small part of what is there.
        let listing = cluster.list(&self.selection, 2 * self.wanted.len()).await?;
        let is_whole = listing.version.is_some();
        let named = listing.objects.into_iter().map(|object| (object.name().to_owned(), object));
        let mut found: HashMap<String, Value> = named.collect();
        let known = self.wanted.iter().map(|(name, path)| (path.key(), found.remove(*name)));
        Ok(known.filter(|(_, live)| is_whole || live.is_some()).collect())
    }
}
