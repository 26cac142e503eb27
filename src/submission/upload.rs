//! A job from the options and files that a caller has sent.

use std::collections::BTreeSet;

use super::{Result, Submitter};
use crate::job::Job;
use crate::manifest::{Bundle, Limits, Rejection, Upload};
use crate::object::{Object, json};
use crate::options::{Action, Manifests, RawOptions};
use crate::rights::Grant;
use crate::store::{Idempotency, NewJob};

impl Submitter {
    /// Parses the manifests, so it blocks.
    pub fn job_from_upload(
        &self,
        grant: &Grant,
        mut options: RawOptions,
        upload: Upload,
        idempotency_key: Option<String>,
        limits: Limits,
    ) -> Result<NewJob> {
        options.add_members(&upload.members)?;
        let manifests = if upload.has_files() { Manifests::Given } else { Manifests::Absent };
        let mut new = self.new_job(grant, options.finish(manifests)?)?;

        if let Some(key) = idempotency_key {
            let options = json::text(&new.job.options);
            let files = upload.parts.iter().chain(&upload.values).map(|part| &part.bytes[..]);
            let digest = self.keyring.digest(files.chain([options.as_bytes()]));
            new.idempotency = Some(Idempotency { key, digest });
        }

        let bundle = read_bundle(upload, &new.job, limits)?;
        new.namespaces = named_namespaces(&bundle, grant)?;
        self.attach(&mut new, &bundle);
        Ok(new)
    }
}

fn read_bundle(
    upload: Upload,
    job: &Job,
    limits: Limits,
) -> std::result::Result<Bundle, Rejection> {
    let options = &job.options;
    if upload.has_files() || options.path.is_some() {
        return upload.into_bundle(options.path.as_deref(), &job.namespace, limits);
    }
    if !job.needs_bundle() {
        return Ok(Vec::new().into());
    }
    let otherwise = match job.action {
        Action::Wait => ", or name objects with `resource`",
        Action::Delete => ", name objects with `resource`, or delete a whole release with all=true",
        _ => "",
    };
    Err(Rejection::of_file(
        "body",
        format!(
            "the body is empty, as curl sends it when a file is missing; send manifests with `--data-binary @FILE`{otherwise}"
        ),
    ))
}

/// The namespaces that manifests name. One outside the caller's scope is refused at once.
fn named_namespaces(bundle: &Bundle, grant: &Grant) -> Result<BTreeSet<String>> {
    let mut namespaces = BTreeSet::new();
    for manifest in bundle.known_manifests() {
        let namespace = manifest.object.text("metadata.namespace");
        if !namespace.is_empty() {
            grant.check_namespace(Some(namespace)).map_err(|why| why.at(&manifest.source))?;
            namespaces.insert(namespace.to_owned());
        }
    }
    Ok(namespaces)
}
