//! From the `ring` options to a child job for each cluster. The list is fixed at submission.

use std::collections::BTreeSet;

use jiff::Timestamp;
use landfall_core::job::Role;
use landfall_core::job::{Child, Destination, Job, JobId, MANY_CLUSTERS};
use landfall_core::manifest::Bundle;
use landfall_core::options::{BadOption, Options};
use landfall_core::rights::{Forbidden, Grant};
use landfall_core::text::{shorten, some_of};
use landfall_store::NewJob;

use super::{Result, Submitter};

/// Every event of a parent lists its children.
const MOST_CLUSTERS: usize = 200;

impl Submitter {
    /// A cluster belongs to the first ring that selects it.
    pub(super) fn children_for(&self, grant: &Grant, rings: &[String]) -> Result<Vec<Child>> {
        let mut children: Vec<Child> = Vec::new();
        for ring in rings {
            let mut clusters = self.clusters_in(grant, ring)?;
            let selects_any = !clusters.is_empty();
            clusters.retain(|cluster| children.iter().all(|child| child.cluster != *cluster));
            let ring_option = format!("`ring={}`", shorten(ring, 80));
            if clusters.is_empty() {
                let why = if selects_any {
                    "has only clusters that are in an earlier ring"
                } else {
                    "selects no cluster; /v1/clusters lists their labels"
                };
                return Err(BadOption(format!("{ring_option} {why}")).into());
            }
            if !clusters.iter().all(|cluster| grant.scope.has_cluster(cluster)) {
                return Err(Forbidden::ring_outside_scope(&ring_option, &grant.caller).into());
            }
            children.extend(clusters.into_iter().map(|cluster| {
                Child::new(JobId::new(Timestamp::now()), cluster.to_owned(), ring.clone())
            }));
        }
        if children.len() > MOST_CLUSTERS {
            return Err(BadOption(format!("the rings have {} clusters, and one job takes {MOST_CLUSTERS} at most; split it by labels", children.len())).into());
        }
        Ok(children)
    }

    fn clusters_in(&self, grant: &Grant, ring: &str) -> Result<Vec<&str>> {
        let all = self.clusters.destinations().map(|destination| destination.cluster.as_str());
        let label = |cluster: &str, key: &str| {
            self.clusters.settings(cluster)?.labels.get(key).map(String::as_str)
        };
        Ok(match ring.split_once('=') {
            Some((key, value)) => {
                all.filter(|cluster| label(cluster, key) == Some(value)).collect()
            }
            None if ring == "*" => all.collect(),
            None => vec![&self.destination(grant, Some(ring))?.cluster],
        })
    }

    pub(super) fn destination_of_parent(
        &self,
        grant: &Grant,
        children: &[Child],
        options: &Options,
    ) -> Result<Destination> {
        let default_of =
            |child: &Child| Ok(&self.destination(grant, Some(&child.cluster))?.default_namespace);
        let defaults: BTreeSet<&String> = children.iter().map(default_of).collect::<Result<_>>()?;
        if options.namespace.is_none() && defaults.len() > 1 {
            let names = some_of(defaults, 5);
            return Err(BadOption(format!("the clusters have different default namespaces ({names}), so name one with `namespace`")).into());
        }
        let default_namespace = defaults.into_iter().next().cloned().unwrap_or_default();
        Ok(Destination {
            cluster: MANY_CLUSTERS.to_owned(),
            server: String::new(),
            default_namespace,
        })
    }

    /// It gets its input from the parent, once that has fetched it.
    pub(super) fn child_job(
        &self,
        grant: &Grant,
        parent: &NewJob,
        child: &Child,
    ) -> Result<NewJob> {
        let destination = self.destination(grant, Some(&child.cluster))?;
        let Job { id, options, namespace, created_by, created_at, actor, pipeline, .. } =
            &parent.job;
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
            self.attach(&mut new, &Bundle::Input);
        }
        new.bundle_size = parent.bundle_size;
        new.namespaces.clone_from(&parent.namespaces);
        Ok(new)
    }
}
