//! Reads from a cluster for a status: a few requests at a time, and never for long.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use landfall_core::api_error::Transient;
use landfall_core::kinds::{ApiResource, Discovery};
use landfall_core::object::{self, Object, ObjectRef};
use landfall_engine::cluster::{Cluster, Error, ObjectPath, Selection};
use serde_json::Value;
use tokio::time::{Instant, sleep};

/// Requests that one status has in flight.
pub(super) const CONCURRENCY: usize = 8;
/// Fewer objects of one kind and namespace are read one by one.
const WORTH_A_LIST: usize = 8;
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];

#[derive(Clone)]
pub(super) enum Live {
    Present {
        object: Arc<Value>,
        has_status: bool,
    },
    Absent,
    /// With the reason.
    Unreadable(String),
}

/// What a list has told of an object.
enum Lookup {
    Listed(Live),
    /// Nothing, so it takes a request of its own.
    Ask(ObjectPath),
}

impl Live {
    fn of(object: Option<Value>, api: &ApiResource) -> Self {
        object.map_or(Self::Absent, |object| Self::Present {
            object: Arc::new(object),
            has_status: api.has_status,
        })
    }

    pub fn object(&self) -> Option<&Value> {
        match self {
            Self::Present { object, .. } => Some(object),
            Self::Absent | Self::Unreadable(_) => None,
        }
    }
}

/// Sends a read again if a connection has gone stale, or the server is busy for a moment.
async fn retried<T, F: Future<Output = Result<T, Error>>>(
    read: impl Fn() -> F,
) -> Result<T, Error> {
    for pause in PAUSES {
        match read().await {
            Err(Error::Unreachable { .. }) => {}
            Err(Error::Api(refusal)) if refusal.transient() == Some(Transient::Overloaded) => {}
            outcome => return outcome,
        }
        sleep(pause).await;
    }
    read().await
}

/// The objects in the order given. It is an error only if the cluster as a whole cannot be read.
pub(super) async fn read_all(
    cluster: &Cluster,
    objects: &[&ObjectRef],
) -> Result<Vec<Live>, Error> {
    let began = Instant::now();
    let discovery = retried(|| cluster.discovery(None)).await?;
    let mut found = read_as_served(cluster, &discovery, objects).await?;

    // The cached discovery may be older than a CRD, or than the version that it now serves.
    let is_doubtful = |at: &usize| {
        found[*at].object().is_none() && !object::is_built_in(objects[*at].group_kind().0)
    };
    let doubtful: Vec<usize> = (0..objects.len()).filter(is_doubtful).collect();
    if !doubtful.is_empty() {
        let discovery = retried(|| cluster.discovery(Some(began))).await?;
        let again = Vec::from_iter(doubtful.iter().map(|at| objects[*at]));
        for (at, live) in
            doubtful.into_iter().zip(read_as_served(cluster, &discovery, &again).await?)
        {
            found[at] = live;
        }
    }
    Ok(found)
}

async fn read_as_served(
    cluster: &Cluster,
    discovery: &Discovery,
    objects: &[&ObjectRef],
) -> Result<Vec<Live>, Error> {
    let mut found = vec![Live::Absent; objects.len()];
    let mut kinds: HashMap<(&str, &str, &str), Vec<usize>> = HashMap::new();
    for (at, object) in objects.iter().enumerate() {
        let namespace = object.namespace.as_deref().unwrap_or_default();
        kinds.entry((&object.api_version, &object.kind, namespace)).or_default().push(at);
    }
    let mut lists = Vec::new();
    for ((api_version, kind, namespace), members) in kinds {
        let group = object::split_api_version(api_version).0;
        match discovery.exact(api_version, kind).or_else(|| discovery.preferred((group, kind))) {
            Some(api) => {
                lists.push(read_together(cluster, Selection::all(api, namespace), objects, members))
            }
            None if discovery.is_unavailable(group) => {
                let why = discovery.explain_missing(api_version, kind).message;
                members.into_iter().for_each(|at| found[at] = Live::Unreadable(why.clone()));
            }
            // Its objects have gone with the kind.
            None => {}
        }
    }
    let listed: Vec<_> = stream::iter(lists).buffer_unordered(CONCURRENCY).try_collect().await?;
    let mut gets = Vec::new();
    for (at, outcome) in listed.into_iter().flatten() {
        match outcome {
            Lookup::Listed(live) => found[at] = live,
            Lookup::Ask(path) => {
                gets.push(async move { read_one(cluster, &path).await.map(|live| (at, live)) })
            }
        }
    }
    let mut gets = stream::iter(gets).buffer_unordered(CONCURRENCY);
    while let Some((at, live)) = gets.try_next().await? {
        found[at] = live;
    }
    Ok(found)
}

async fn read_together(
    cluster: &Cluster,
    selection: Selection,
    objects: &[&ObjectRef],
    members: Vec<usize>,
) -> Result<Vec<(usize, Lookup)>, Error> {
    let Selection { api, namespace, .. } = &selection;
    // A list of these would bring other people's secrets, or megabytes of their schemas.
    let is_listable = !matches!(api.group_kind(), object::SECRET | object::CRD);
    let (mut listed, mut is_whole) = (HashMap::new(), false);
    if is_listable && members.len() >= WORTH_A_LIST {
        // The release may be a small part of what is there.
        match retried(|| cluster.list(&selection, 2 * members.len())).await {
            Ok(listing) => {
                is_whole = listing.version.is_some();
                listed.extend(
                    listing.objects.into_iter().map(|object| (object.name().to_owned(), object)),
                );
            }
            Err(Error::Api(_)) => {}
            Err(outage) => return Err(outage),
        }
    }
    let outcome = |at: usize| match listed.remove(&objects[at].name) {
        None if !is_whole => (
            at,
            Lookup::Ask(ObjectPath::new(
                api,
                namespace.as_deref().unwrap_or_default(),
                &objects[at].name,
            )),
        ),
        object => (at, Lookup::Listed(Live::of(object, api))),
    };
    Ok(members.into_iter().map(outcome).collect())
}

async fn read_one(cluster: &Cluster, path: &ObjectPath) -> Result<Live, Error> {
    match retried(|| cluster.get(path)).await {
        Ok(object) => Ok(Live::of(object, &path.api)),
        Err(Error::Api(refusal)) if refusal.code != 429 => Ok(Live::Unreadable(refusal.explain())),
        Err(outage) => Err(outage),
    }
}
