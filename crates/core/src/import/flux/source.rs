//! Flux's sources, as the `source`, `ref` and `path` of an entry.

use super::cluster::{Cluster, Reference};
use crate::import::document::{Document, FLUX_SYSTEM};
use crate::import::draft::Draft;
use crate::import::entry::Entry;
use crate::import::fields::{Advice, Fields};
use crate::import::sources::Kind;
use crate::manifest::tree::{inside, join};
use crate::object::Object;

const ADVICE: Advice = &[
    ("verify", "landfall checks no signatures; check them in CI"),
    (
        "ignore",
        "landfall reads all of the entry's folder; see that nothing in it is meant to be ignored",
    ),
    ("include", "make it a Git submodule, or a remote base"),
    ("certSecretRef", "name the CA in the server's `SSL_CERT_FILE`"),
    ("proxySecretRef", "set the proxy in the server's environment"),
    ("provider", "give the source an `identity`, a `github_app` or a token"),
    ("serviceAccountName", "give the source an `identity` with a `role`, or a token"),
    ("insecure", "put `http://` before the source's address"),
    ("suspend", "landfall will fetch what is newest; pin the entry's `ref`"),
    ("semver", "landfall takes no range of Git tags; set the entry's `ref`"),
    ("semverFilter", "landfall takes any version in the range; narrow the entry's `ref`"),
];

/// Sets where the entry gets `path` from, which in a Helm repository is a chart's name. Returns the
/// folder if it is in the stack's own repository. The error says why there can be no entry.
pub fn locate(
    wanted: &Reference,
    path: &str,
    cluster: &Cluster<'_>,
    entry: &mut Entry,
    draft: &mut Draft<'_>,
) -> Result<Option<String>, String> {
    let folder =
        join("", path.trim_start_matches('/')).ok_or("its path leads out of the source")?;
    if wanted.kind == "ExternalArtifact" {
        let (source, folder) = copied_from(wanted, &folder, cluster)?;
        return locate(&source, &folder, cluster, entry, draft);
    }
    let is_bootstrapped = wanted.kind == "GitRepository" && wanted.name == FLUX_SYSTEM;
    let Some(document) = cluster.find(wanted) else {
        entry.set_path(&folder);
        return is_bootstrapped
            .then_some(Some(folder))
            .ok_or(format!("{wanted} is not among the inputs; import it too"));
    };
    let mut fields = Fields::of(document);
    fields.ignore("spec", &["interval", "timeout", "accessFrom", "gitImplementation"]);
    // landfall fetches the submodules that it needs, and reads only the folders that it needs.
    fields.ignore("spec", &["recurseSubmodules", "sparseCheckout"]);
    fields.ignore_if("spec.provider", &["generic".into()]);
    for flag in ["spec.suspend", "spec.insecure", "spec.passCredentials"] {
        fields.ignore_if(flag, &[false.into()]);
    }
    let has_login = !fields.take("spec.secretRef").is_null();
    let url = fields.text("spec.url");
    let options = &mut entry.options;
    match (document.kind(), url) {
        ("HelmRepository", Some(url)) => {
            fields.take("spec.type");
            let kind = if url.starts_with("oci://") { Kind::Oci } else { Kind::Helm };
            let source = draft.sources.add(kind, &url, Some(document.name()), has_login);
            options.source = Some(format!("{source}/{folder}"));
        }
        ("OCIRepository", Some(url)) => {
            // landfall tells a chart from other artifacts by its layers.
            fields.take("spec.layerSelector");
            options.source = Some(draft.sources.add_artifact(&url, has_login));
            options.reference =
                first_ref(&mut fields, &["digest", "semver", "tag"]).or(Some("latest".into()));
            options.path = Some(folder.clone()).filter(|it| !it.is_empty());
        }
        ("GitRepository", Some(url)) => {
            let reference = first_ref(&mut fields, &["commit", "name", "tag", "branch"]);
            let is_own =
                draft.own.is(&url, reference.as_deref()) && !document.object.has("spec.ref.semver");
            if is_bootstrapped && !is_own {
                fields.note("spec.ref", "the checkout is of another repository or branch, and was read in its place; check this one out, and import again");
            }
            let name =
                Some(document.name()).filter(|_| !is_bootstrapped && !draft.own.has_url(&url));
            let source = draft.sources.add(Kind::Git, &url, name, has_login);
            if !is_own && !is_bootstrapped {
                (options.source, options.reference) =
                    (Some(source), reference.or(Some("master".into())));
            }
            entry.set_path(&folder);
        }
        _ => {
            return Err(format!(
                "landfall cannot fetch from {wanted}; put its files into Git or a registry"
            ));
        }
    }
    entry.notes.extend(fields.finish(ADVICE));
    Ok(entry.options.source.is_none().then_some(folder))
}

/// Takes all of them, since Flux too goes by the first.
fn first_ref(fields: &mut Fields, keys: &[&str]) -> Option<String> {
    let all = Vec::from_iter(keys.iter().filter_map(|key| fields.text(&format!("spec.ref.{key}"))));
    all.into_iter().next()
}

/// The source and folder that an ArtifactGenerator copies to this folder of an artifact.
fn copied_from(
    artifact: &Reference,
    folder: &str,
    cluster: &Cluster<'_>,
) -> Result<(Reference, String), String> {
    let trace = |generator: &Document| {
        let artifacts = generator.object.items("spec.artifacts");
        let copies = artifacts.iter().find(|it| it["name"] == *artifact.name)?.items("copy");
        let mut found = copies.iter().filter_map(|copy| {
            let to = join("", copy.text("to").strip_prefix("@artifact/")?)?;
            let rest = if to.is_empty() { folder } else { folder.strip_prefix(&to)? };
            (to.is_empty() || rest.is_empty() || rest.starts_with('/'))
                .then(|| (copy, rest.trim_start_matches('/')))
        });
        let (copy, rest) =
            found.next().filter(|(copy, _)| !copy.has("exclude") && found.next().is_none())?;
        let (alias, from) =
            copy.text("from").strip_prefix('@')?.strip_suffix("**")?.split_once('/')?;
        let source =
            generator.object.items("spec.sources").iter().find(|it| it["alias"] == alias)?;
        let namespace = source["namespace"].as_str().unwrap_or(generator.namespace());
        let [kind, namespace, name] =
            [source.text("kind"), namespace, source.text("name")].map(str::to_owned);
        (kind != artifact.kind)
            .then_some((Reference { kind, namespace, name }, inside(&join("", from)?, rest)))
    };
    let mut generators = cluster.all().filter(|it| it.kind() == "ArtifactGenerator");
    generators.find_map(trace).ok_or(format!("{artifact} is no plain copy of a folder; write an entry for the folder that it is made from"))
}
