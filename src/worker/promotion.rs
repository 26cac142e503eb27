//! Deploying what has been verified somewhere else, and a cluster's `require_from`.

use std::collections::BTreeSet;

use landfall_core::job::{Child, ErrorCode, Job, State};
use landfall_core::manifest::{CLUSTER_PLACEHOLDER, Input, Manifest, images_in};
use landfall_core::options::{Action, Image};
use landfall_core::redact;
use landfall_core::rights::Scope;
use landfall_core::text::some_of;
use landfall_engine::Error;

use super::Result;
use super::child::Parent;
use super::history::if_readable;
use super::runner::JobRunner;

fn not_verified(why: impl AsRef<str>) -> Error {
    Error::new(ErrorCode::NotVerified, why)
}

/// A wait is no proof, since it passes on whatever runs under its objects' names.
fn has_verified_its_manifests(job: &Job) -> bool {
    job.verified && matches!(job.action, Action::Deploy | Action::Rollback)
}

/// `revision 7 of staging/shop/web`.
fn describe(job: &Job) -> String {
    match (job.revision, job.release_id()) {
        (Some(revision), Some(release)) => {
            format!("revision {revision} of {}/{release}", release.cluster)
        }
        _ => format!("job {}", job.id),
    }
}

/// Whether the cluster `first` is in an earlier ring than `second`.
fn comes_before(parent: &Job, first: &str, second: &str) -> bool {
    let mut rings = parent.children.chunk_by(|a, b| a.ring == b.ring);
    let has = |ring: &[Child], cluster: &str| ring.iter().any(|child| child.cluster == cluster);
    rings.any(|ring| has(ring, first)) && rings.any(|ring| has(ring, second))
}

fn images(manifests: &[Manifest]) -> BTreeSet<&str> {
    let mut images = BTreeSet::new();
    manifests.iter().for_each(|manifest| images_in(&manifest.object, &mut images));
    images
}

impl JobRunner<'_> {
    pub(super) fn is_same_place(&self, other: &Job) -> bool {
        let (job, theirs) = (&self.job, other.clusters());
        (&job.namespace, &job.release) == (&other.namespace, &other.release)
            && job.clusters().iter().all(|cluster| theirs.contains(cluster))
    }

    /// Whether reusing the input of `earlier` takes a deploy from one place to another.
    fn promotes(&self, earlier: &Job) -> bool {
        earlier.action.writes() && !self.is_same_place(earlier)
    }

    /// A diff may look at what cannot be promoted yet, and is warned.
    pub(super) fn check_is_promotable(&self, earlier: &Job) -> Result<()> {
        if !self.promotes(earlier) || has_verified_its_manifests(earlier) {
            return Ok(());
        }
        let how = match earlier.state() {
            State::Succeeded => "has succeeded, but not all of it was seen ready".to_owned(),
            State::Failed => "has failed".to_owned(),
            state => format!("is {state}"),
        };
        let why = format!(
            "{} {how}, so it cannot be promoted; deploy it there until it is verified, or name another with @REVISION",
            describe(earlier)
        );
        match self.job.action {
            Action::Deploy | Action::Apply => return Err(not_verified(why)),
            Action::Diff => self.report.warn(None, &why),
            Action::Wait | Action::Delete | Action::Rollback | Action::Restart => {}
        }
        Ok(())
    }

    /// Staging's settings are seldom meant for production.
    pub(super) fn warn_of_inherited_settings(&self, own: &Input, earlier: &Input, job: &Job) {
        let is_for_each_cluster =
            earlier.values_files.iter().any(|file| file.contains(CLUSTER_PLACEHOLDER));
        let inherits_files = own.values_files.is_empty() && !is_for_each_cluster;
        let files = earlier.values_files.iter().filter(|_| inherits_files);
        let uploaded =
            earlier.values.iter().filter(|_| own.values.is_empty()).map(|part| &part.name);
        let names = some_of(files.chain(uploaded), 5);
        if self.promotes(job) && !names.is_empty() {
            let warning = format!(
                "it has the values of {} ({names}); give `values_file` or values to replace them",
                describe(job)
            );
            self.report.warn(None, &warning);
        }
    }

    /// What can be said of a promotion once its objects are known.
    pub(super) async fn check_promotion(
        &self,
        manifests: &[Manifest],
        parent: Option<&Parent>,
    ) -> Result<()> {
        let job = self.report.job();
        if job.has_started_writing() || job.action == Action::Rollback {
            return Ok(());
        }
        let earlier = match job.origin.as_ref().and_then(|origin| origin.from.as_ref()) {
            Some(id) => self.worker.stored_job(id, &Scope::default()).await?,
            None => None,
        };
        if earlier.as_ref().is_some_and(|earlier| self.promotes(earlier)) {
            self.warn_of_tags(&job.images);
        }
        let required = self
            .worker
            .clusters
            .settings(&job.cluster)
            .and_then(|settings| settings.require_from.as_ref());
        let Some(required) = required.filter(|_| job.action.writes()) else { return Ok(()) };
        // That cluster has yet to have its turn.
        if parent.is_some_and(|parent| {
            !parent.has_opened_ring && comes_before(&parent.job, required, &job.cluster)
        }) {
            return Ok(());
        }
        let mut proofs = Vec::new();
        for candidate in earlier.into_iter().chain(parent.map(|parent| parent.job.clone())) {
            proofs.extend(
                self.job_in(required, candidate).await?.filter(|job| self.is_proof(job, required)),
            );
        }
        self.check_is_from(required, &proofs, manifests).await
    }

    fn warn_of_tags(&self, images: &[String]) {
        let tagged =
            some_of(images.iter().filter(|image| !Image::of(image).version.contains('@')), 5);
        if !tagged.is_empty() {
            let warning = format!(
                "a tag can move, so these may not be the images that were verified: {tagged}; name them by digest to be sure"
            );
            self.report.warn(None, &warning);
        }
    }

    /// A path or values may differ from cluster to cluster, so the rule is held on the input and on
    /// the images that come of it.
    async fn check_is_from(
        &self,
        required: &str,
        proofs: &[Job],
        manifests: &[Manifest],
    ) -> Result<()> {
        let mut why =
            format!("deploy it there, and then here with from={required}/NAMESPACE/RELEASE");
        for proof in proofs {
            let verified =
                if_readable(self.worker.manifests_of(&proof.id).await)?.unwrap_or_default();
            if !images(manifests).is_subset(&images(&verified)) {
                let shown = redact::images_of(manifests);
                let others = some_of(shown.iter().filter(|image| !proof.images.contains(image)), 5);
                why = format!("{} has not run these images: {others}", describe(proof));
            } else if proof.options.hooks == Some(false) && self.job.options.hooks != Some(false) {
                why = format!(
                    "{} has skipped its hooks, so pass hooks=false here too",
                    describe(proof)
                );
            } else {
                self.report.update_job(|job| job.verified_in = Some(required.to_owned()));
                return Ok(());
            }
        }
        Err(not_verified(format!(
            "the cluster {} takes only what {required} has verified; {why}",
            self.job.cluster
        )))
    }

    /// The job itself, or for a job with `ring` its child in `cluster`. A retry has none where an
    /// earlier attempt is verified.
    async fn job_in(&self, cluster: &str, mut job: Job) -> Result<Option<Job>> {
        while job.is_parent() {
            let child = job.children.iter().find(|child| child.cluster == cluster);
            let Some(next) = child.map(|child| &child.id).or(job.retry_of.as_ref()) else {
                return Ok(None);
            };
            let Some(next) = self.worker.stored_job(next, &Scope::default()).await? else {
                return Ok(None);
            };
            job = next;
        }
        Ok(Some(job))
    }

    /// A revision that has met the rule may be deployed again.
    fn is_proof(&self, earlier: &Job, required: &str) -> bool {
        let has_met_the_rule =
            self.is_same_place(earlier) && earlier.verified_in.as_deref() == Some(required);
        has_met_the_rule || earlier.cluster == required && has_verified_its_manifests(earlier)
    }
}
