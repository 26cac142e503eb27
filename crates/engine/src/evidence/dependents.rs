//! Finds the workloads that a custom resource owns, and their pods.
//!
//! Kubernetes cannot list an object's dependents. So this reads who owns each workload around it,
//! and then who owns those owners.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use landfall_core::health::ownership::{self, Owned};
use landfall_core::health::{Gap, RelatedObjects, dependents};
use landfall_core::kinds::ApiResource;
use landfall_core::object::{self, GroupKind, Object};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{Finder, TIME_TO_READ, pods_of};
use crate::cluster::{self, Cluster, Informer, InformerStatus, ObjectPath, Selection};

/// How many custom resources may stand between an owner and its workloads.
const MOST_INTERMEDIATES: usize = 4;
const READS_AT_ONCE: usize = 8;

fn workload_kinds() -> [ApiResource; 5] {
    [
        ApiResource::namespaced(object::DEPLOYMENT, "v1", "deployments"),
        ApiResource::namespaced(object::STATEFUL_SET, "v1", "statefulsets"),
        ApiResource::namespaced(object::DAEMON_SET, "v1", "daemonsets"),
        ApiResource::namespaced(object::JOB, "v1", "jobs"),
        ApiResource::pods(),
    ]
}

/// Of `known`, those that have not changed are not read again.
pub(crate) async fn dependents_of(
    cluster: &Cluster,
    finder: &mut impl Finder,
    owner: &Value,
    known: &[Arc<Value>],
) -> RelatedObjects {
    let (indexes, gap) = indexes_around(cluster, finder, owner).await;
    let owned_by = |uid: &str| indexes.iter().flat_map(|index| index.about(uid)).collect();
    let Owned { workloads: links, intermediates } = ownership::below(owner, owned_by);
    let known: HashMap<&str, &Arc<Value>> = known.iter().map(|it| (it.uid(), it)).collect();
    let reads = Vec::from_iter(links.iter().map(|link| read(cluster, link, &known)));
    let found: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
    let mut related = RelatedObjects { intermediates, ..RelatedObjects::default() };
    for outcome in found {
        match outcome {
            Ok(dependent) if ownership::is_lost(&dependent, cluster.now()) => {}
            Ok(dependent) => {
                let around = pods_of(finder, &dependent).await;
                related.replica_sets.extend(around.replica_sets);
                related.pods.extend(around.pods);
                related.dependents.push(dependent);
            }
            Err(gap) => related.gap = Some(gap),
        }
    }
    // An account may be allowed just the kinds that its operators use.
    let has_found_some = dependents::serving(&related).next().is_some();
    related.gap = related.gap.or(gap.filter(|gap| *gap == Gap::Behind || !has_found_some));
    related
}

/// Who owns the workloads where `owner` can have dependents, and who owns their owners.
async fn indexes_around<F: Finder>(
    cluster: &Cluster,
    finder: &mut F,
    owner: &Value,
) -> (Vec<Arc<Informer>>, Option<Gap>) {
    let namespace = owner.at("metadata.namespace").as_str();
    // The pods and Jobs of a whole cluster would be too many.
    let is_in_reach = |api: &ApiResource| {
        namespace.is_some() || !matches!(api.group_kind(), object::POD | object::JOB)
    };
    let links_of = |api: &ApiResource| Selection::links(api, namespace);
    let workloads =
        Vec::from_iter(workload_kinds().iter().filter(|api| is_in_reach(api)).map(links_of));
    let mut indexes = finder.links(&workloads).await;
    let mut gap =
        indexes.iter().filter_map(|index| gap_in(index)).min_by_key(|gap| *gap != Gap::Behind);

    let mut seen = BTreeSet::new();
    for _ in 0..MOST_INTERMEDIATES {
        let mut apis = Vec::new();
        for (kind, first_seen) in Vec::from_iter(indexes.iter().flat_map(|it| it.owner_kinds())) {
            if seen.insert(kind.clone()) {
                match served(cluster, (&kind.0, &kind.1), F::WATCHES.then_some(first_seen)).await {
                    Ok(api) => apis.extend(api),
                    Err(behind) => gap = Some(behind),
                }
            }
        }
        // A namespaced object owns nothing outside its namespace.
        apis.retain(|api| api.namespaced || namespace.is_none());
        if apis.is_empty() {
            break;
        }
        let more = finder.links(&Vec::from_iter(apis.iter().map(links_of))).await;
        // Another operator's kind that cannot be read must hold nothing up.
        for (api, index) in apis.iter().zip(&more) {
            let may_be_own = domain(api.group_kind()) == domain(owner.group_kind());
            if gap != Some(Gap::Behind) && (may_be_own || !index.has_started()) {
                gap = gap_in(index).or(gap);
            }
        }
        indexes.extend(more);
    }
    (indexes, gap)
}

/// `strimzi.io` of `core.strimzi.io`, from its end.
fn domain((group, _): GroupKind<'_>) -> Vec<&str> {
    group.rsplit('.').take(2).collect()
}

pub(crate) fn gap_in(informer: &Informer) -> Option<Gap> {
    match informer.status() {
        InformerStatus::Current => None,
        InformerStatus::Behind => Some(Gap::Behind),
        InformerStatus::Unreadable(error) => Some(Gap::Refused(error.to_string())),
    }
}

/// The kind's CRD can be newer than the cached discovery, but not than an object that it owns.
async fn served(
    cluster: &Cluster,
    kind: GroupKind<'_>,
    first_seen: Option<Instant>,
) -> Result<Option<ApiResource>, Gap> {
    for since in [None, first_seen] {
        let Ok(Ok(discovery)) = timeout(2 * TIME_TO_READ, cluster.discovery(since)).await else {
            return Err(Gap::Behind);
        };
        if let Some(api) = discovery.preferred(kind) {
            return Ok(Some(api.clone()));
        }
    }
    Ok(None)
}

/// The whole of the object that a link stands for.
async fn read(
    cluster: &Cluster,
    link: &Value,
    known: &HashMap<&str, &Arc<Value>>,
) -> Result<Arc<Value>, Gap> {
    if let Some(known) = known.get(link.uid()).filter(|known| known.version() >= link.version()) {
        return Ok(Arc::clone(known));
    }
    let api = workload_kinds().into_iter().find(|api| api.group_kind() == link.group_kind());
    let path =
        ObjectPath::new(&api.ok_or(Gap::Behind)?, link.text("metadata.namespace"), link.name());
    match timeout(2 * TIME_TO_READ, cluster.get(&path)).await {
        Ok(Ok(Some(mut found))) if found.uid() == link.uid() => {
            object::forget_owned_fields(&mut found);
            Ok(Arc::new(found))
        }
        Ok(Err(cluster::Error::Api(refusal))) if refusal.code == 403 => {
            Err(Gap::Refused(refusal.explain()))
        }
        // It has just been deleted, or the cluster is slow.
        _ => Err(Gap::Behind),
    }
}
