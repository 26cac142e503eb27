//! Where a job runs: its one cluster, or with `ring` a child job for each. The list is fixed at submission.

use std::collections::BTreeSet;

use jiff::Timestamp;
use landfall_core::job::{Child, Destination, Job, JobId, MANY_CLUSTERS, Role};
use landfall_core::keyring::Keyring;
use landfall_core::manifest::Bundle;
use landfall_core::options::{BadOption, Options, unknown_choice};
use landfall_core::rights::{Forbidden, Grant};
use landfall_core::text::{shorten, some_of};
use landfall_engine::cluster::Clusters;
use landfall_store::NewJob;

use super::attachments::attach;
use super::error::Result;

/// Every event of a parent lists its children.
const MOST_CLUSTERS: usize = 200;

/// A cluster belongs to the first ring that selects it.
pub(super) fn children_for(
    clusters: &Clusters,
    grant: &Grant,
    rings: &[String],
) -> Result<Vec<Child>> {
    let mut children: Vec<Child> = Vec::new();
    for ring in rings {
        let mut names = clusters_in(clusters, grant, ring)?;
        let selects_any = !names.is_empty();
        names.retain(|cluster| children.iter().all(|child| child.cluster != *cluster));
        let ring_option = format!("`ring={}`", shorten(ring, 80));
        if names.is_empty() {
            let why = if selects_any {
                "has only clusters that are in an earlier ring"
            } else {
                "selects no cluster; /v1/clusters lists their labels"
            };
            return Err(BadOption(format!("{ring_option} {why}")).into());
        }
        if !names.iter().all(|cluster| grant.scope.has_cluster(cluster)) {
            return Err(Forbidden::ring_outside_scope(&ring_option, &grant.caller).into());
        }
        children.extend(names.into_iter().map(|cluster| {
            Child::new(JobId::new(Timestamp::now()), cluster.to_owned(), ring.clone())
        }));
    }
    if children.len() > MOST_CLUSTERS {
        return Err(BadOption(format!("the rings have {} clusters, and one job takes {MOST_CLUSTERS} at most; split it by labels", children.len())).into());
    }
    Ok(children)
}

fn clusters_in<'a>(clusters: &'a Clusters, grant: &Grant, ring: &str) -> Result<Vec<&'a str>> {
    let all = clusters.destinations().map(|destination| destination.cluster.as_str());
    let label =
        |cluster: &str, key: &str| clusters.settings(cluster)?.labels.get(key).map(String::as_str);
    Ok(match ring.split_once('=') {
        Some((key, value)) => all.filter(|cluster| label(cluster, key) == Some(value)).collect(),
        None if ring == "*" => all.collect(),
        None => vec![&destination(clusters, grant, Some(ring))?.cluster],
    })
}

pub(super) fn destination_of_parent(
    clusters: &Clusters,
    grant: &Grant,
    children: &[Child],
    options: &Options,
) -> Result<Destination> {
    let default_of =
        |child: &Child| Ok(&destination(clusters, grant, Some(&child.cluster))?.default_namespace);
    let defaults: BTreeSet<&String> = children.iter().map(default_of).collect::<Result<_>>()?;
    if options.namespace.is_none() && defaults.len() > 1 {
        let names = some_of(defaults, 5);
        return Err(BadOption(format!(
            "the clusters have different default namespaces ({names}), so name one with `namespace`"
        ))
        .into());
    }
    let default_namespace = defaults.into_iter().next().cloned().unwrap_or_default();
    Ok(Destination { cluster: MANY_CLUSTERS.to_owned(), server: String::new(), default_namespace })
}

/// It gets its input from the parent, once that has fetched it.
pub(super) fn child_job(
    clusters: &Clusters,
    keyring: &Keyring,
    grant: &Grant,
    parent: &NewJob,
    child: &Child,
) -> Result<NewJob> {
    let destination = destination(clusters, grant, Some(&child.cluster))?;
    let Job { id, options, namespace, created_by, created_at, actor, pipeline, .. } = &parent.job;
    let options =
        Options { namespace: Some(namespace.clone()), ..options.for_child(&child.cluster) };
    let mut job = Job::with_id(child.id.clone(), options, destination, created_by, *created_at);
    job.set_role(Role::Child(id.clone()));
    job.overridden_freezes.clone_from(&parent.job.overridden_freezes);
    job.undoes.clone_from(&parent.job.undoes);
    job.actor.clone_from(actor);
    job.pipeline.clone_from(pipeline);

    let mut new = NewJob::new(job, destination.server.clone());
    if parent.input.is_some() {
        attach(keyring, &mut new, &Bundle::Input);
    }
    new.bundle_size = parent.bundle_size;
    new.namespaces.clone_from(&parent.namespaces);
    Ok(new)
}

pub(super) fn destination<'a>(
    clusters: &'a Clusters,
    grant: &Grant,
    asked: Option<&str>,
) -> Result<&'a Destination> {
    let name = asked.unwrap_or("default");
    let found = clusters.destinations().find(|destination| destination.cluster == name);
    let configured = clusters.destinations().map(|destination| destination.cluster.as_str());
    let usable: Vec<&str> = configured.filter(|name| grant.scope.has_cluster(name)).collect();
    if asked.is_none() && found.is_none() {
        let names = usable.join(", ");
        return Err(BadOption(format!(
            "no cluster is called `default`, so name one with `cluster`: {names}"
        ))
        .into());
    }
    grant.check_cluster(name, &usable)?;
    Ok(found.ok_or_else(|| unknown_choice("cluster", name, &usable))?)
}
