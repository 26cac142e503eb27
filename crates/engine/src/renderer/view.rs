//! The cluster as a chart sees it: its version, its APIs, and the objects that the caller may read.
//!
//! Nothing is passed through. Each path is parsed, checked against the caller's scope, and read with
//! the job's own client. Answers are kept, so that every render of a job sees the same cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::StatusCode;
use landfall_core::job::ErrorCode;
use landfall_core::kinds::{ApiResource, Discovery, join_api_version};
use landfall_core::manifest::Manifest;
use landfall_core::object::uses::ConfigKind;
use landfall_core::object::{self, Key, Object, ObjectRef, size};
use landfall_core::redact::StandIns;
use landfall_core::rights::Grant;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::client::{Effect, default_retry_for};
use crate::cluster::{ObjectPath, Selection};
use crate::{Client, Error, Resolver, Result};

const MOST_LISTED: usize = 5000;
const MOST_BYTES: usize = 64 << 20;

pub(super) struct View {
    client: Client,
    grant: Grant,
    version: Value,
    discovery: Arc<Discovery>,
    /// Those of the chart's `crds/`, which the cluster may not have yet.
    own_kinds: Vec<ApiResource>,
    /// Held during a request, so that two renders cannot get different answers.
    lookup_lock: tokio::sync::Mutex<()>,
    answers: parking_lot::Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    /// By the object's key, or by [`Key::ANY`] for a collection, and by API version.
    found: HashMap<(Key, String), Vec<Value>>,
    bytes: usize,
    /// What has kept a lookup from being answered, which is no fault of the chart's.
    interruption: Option<Error>,
}

pub(super) struct Refusal {
    pub code: StatusCode,
    message: String,
}

impl Refusal {
    pub fn forbidden(why: impl ToString) -> Self {
        Self { code: StatusCode::FORBIDDEN, message: why.to_string() }
    }

    fn not_found() -> Self {
        Self {
            code: StatusCode::NOT_FOUND,
            message: "the cluster has no such object or API".to_owned(),
        }
    }

    pub fn status(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": self.code.as_u16(),
            "message": self.message,
        })
    }
}

impl View {
    pub async fn open(Resolver { client, grant, .. }: &Resolver<'_>) -> Result<Self> {
        let version = client.request(Effect::Reads, default_retry_for, || client.cluster.version());
        let (version, discovery) = tokio::try_join!(version, client.fresh_discovery())?;
        Ok(Self {
            client: client.clone(),
            grant: Grant::clone(grant),
            version,
            discovery,
            own_kinds: Vec::new(),
            lookup_lock: Default::default(),
            answers: Default::default(),
        })
    }

    pub fn kube_version(&self) -> &str {
        self.version.text("gitVersion")
    }

    pub fn add_kinds_of(&mut self, definitions: &[Manifest]) {
        let defined =
            definitions.iter().flat_map(|definition| ApiResource::defined_by(&definition.object));
        self.own_kinds = defined
            .filter(|api| self.discovery.exact(&api.api_version, &api.kind).is_none())
            .collect();
    }

    /// The Secrets that have been looked up, as a run with these stand-ins got them. It fails if the
    /// cluster has left a lookup unanswered.
    pub fn secrets_found(&self, stand_ins: Option<StandIns>) -> Result<Vec<Value>> {
        let answers = self.answers.lock();
        if let Some(error) = &answers.interruption {
            return Err(error.clone());
        }
        let secrets =
            answers.found.values().flatten().filter(|found| found.group_kind() == object::SECRET);
        let distinct: BTreeMap<Key, &Value> =
            secrets.map(|secret| (ObjectRef::of(secret).key(), secret)).collect();
        Ok(distinct.into_values().map(|secret| as_shown(secret, stand_ins)).collect())
    }

    /// A digest of the values of each ConfigMap and Secret that has been looked up.
    pub fn settings_found(&self) -> Vec<(Key, String)> {
        let answers = self.answers.lock();
        let settings = answers
            .found
            .values()
            .flatten()
            .filter(|found| ConfigKind::of(found.group_kind()).is_some());
        let digest =
            |found: &Value| object::json::fingerprint(&(&found["data"], &found["binaryData"]));
        settings.map(|found| (ObjectRef::of(found).key(), digest(found))).collect()
    }

    pub async fn get(&self, path: &str, stand_ins: Option<StandIns>) -> Result<Value, Refusal> {
        let segments: Vec<_> = path
            .split('/')
            .skip(1)
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (api_version, rest) = match segments[..] {
            ["version"] => return Ok(self.version.clone()),
            ["api"] => return Ok(json!({"kind": "APIVersions", "versions": ["v1"]})),
            ["apis"] => return Ok(self.groups()),
            ["api", version, ref rest @ ..] => (join_api_version("", version), rest),
            ["apis", group, version, ref rest @ ..] => (join_api_version(group, version), rest),
            _ => return Err(Refusal::not_found()),
        };
        let (namespace, plural, name) = match *rest {
            [] => return self.resources(&api_version),
            [plural] => (None, plural, None),
            [plural, name] => (None, plural, Some(name)),
            ["namespaces", namespace, plural] => (Some(namespace), plural, None),
            ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
            _ => return Err(Refusal::not_found()),
        };
        let api = self
            .discovery
            .apis()
            .find(|api| api.api_version == api_version && api.plural == plural);
        let is_addressed = |api: &&ApiResource| match namespace {
            Some(_) => api.namespaced,
            None => !api.namespaced || name.is_none(),
        };
        let is_sound = namespace.into_iter().chain(name).all(object::is_addressable);
        let api = api.filter(|api| is_sound && is_addressed(api)).ok_or_else(Refusal::not_found)?;
        let selection = Selection {
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
            ..Selection::all(api, "")
        };

        let mut objects = self.look_up(&selection, stand_ins).await?;
        match name {
            Some(_) => objects.pop().ok_or_else(Refusal::not_found),
            None => Ok(json!({
                "apiVersion": api_version,
                "kind": format!("{}List", api.kind),
                "metadata": {},
                "items": objects,
            })),
        }
    }

    fn apis(&self) -> impl Iterator<Item = &ApiResource> {
        self.discovery.apis().chain(&self.own_kinds)
    }

    /// A group whose server is down is listed too, or a chart would drop the objects that need it.
    fn groups(&self) -> Value {
        let mut groups: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for api_version in
            self.apis().map(|api| &api.api_version).chain(&self.discovery.unavailable)
        {
            let (group, version) = object::split_api_version(api_version);
            let versions = groups.entry(group).or_default();
            if versions.iter().all(|known| known["version"] != version) {
                versions.push(json!({"groupVersion": api_version, "version": version}));
            }
        }
        groups.remove("");
        let groups = groups.into_iter().map(|(name, versions)| {
            json!({
                "name": name,
                "preferredVersion": versions[0],
                "versions": versions,
            })
        });
        json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": Vec::from_iter(groups)})
    }

    fn resources(&self, api_version: &str) -> Result<Value, Refusal> {
        let describe = |api: &ApiResource| {
            json!({
                "name": api.plural,
                "singularName": "",
                "kind": api.kind,
                "namespaced": api.namespaced,
                "verbs": ["get", "list"],
            })
        };
        let resources: Vec<Value> =
            self.apis().filter(|api| api.api_version == api_version).map(describe).collect();
        if resources.is_empty() {
            return Err(Refusal::not_found());
        }
        Ok(json!({
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": api_version,
            "resources": resources,
        }))
    }

    async fn look_up(
        &self,
        selection: &Selection,
        stand_ins: Option<StandIns>,
    ) -> Result<Vec<Value>, Refusal> {
        let Selection { api, namespace, name, .. } = selection;
        self.grant.check_namespace(namespace.as_deref()).map_err(Refusal::forbidden)?;
        let key = Key::new(
            api.group_kind(),
            namespace.as_deref().unwrap_or_default(),
            name.as_deref().unwrap_or(Key::ANY),
        );
        let key = (key, api.api_version.clone());
        let _guard = self.lookup_lock.lock().await;
        if !self.answers.lock().found.contains_key(&key) {
            let read = self.read(selection).await;
            self.answers.lock().add(key.clone(), read)?;
        }
        Ok(self.answers.lock().found[&key]
            .iter()
            .map(|object| as_shown(object, stand_ins))
            .collect())
    }

    async fn read(&self, selection: &Selection) -> Result<Vec<Value>> {
        let Selection { api, namespace, name, .. } = selection;
        if let Some(name) = name {
            let path = ObjectPath::new(api, namespace.as_deref().unwrap_or_default(), name);
            return Ok(Vec::from_iter(self.client.get(&path).await?));
        }
        let list = || self.client.cluster.list(selection, MOST_LISTED + 1);
        Ok(self.client.request(Effect::Reads, default_retry_for, list).await?.objects)
    }
}

impl Answers {
    fn add(&mut self, key: (Key, String), read: Result<Vec<Value>>) -> Result<(), Refusal> {
        let objects = match read {
            Ok(objects) => objects,
            Err(error) if error.is(ErrorCode::NotFound) => Vec::new(),
            Err(error) => {
                let refusal = Refusal::forbidden(&error);
                if !error.is(ErrorCode::Forbidden) {
                    self.interruption = Some(error);
                }
                return Err(refusal);
            }
        };
        // An empty answer costs something too.
        self.bytes += 1024 + objects.iter().map(size::of).sum::<usize>();
        if objects.len() > MOST_LISTED || self.bytes > MOST_BYTES {
            return Err(Refusal::forbidden(format!(
                "a chart may look up {MOST_LISTED} objects at once, and {} MiB in all; look up single objects by name",
                MOST_BYTES >> 20
            )));
        }
        self.found.insert(key, objects);
        Ok(())
    }
}

fn as_shown(object: &Value, stand_ins: Option<StandIns>) -> Value {
    match stand_ins {
        Some(stand_ins) if object.group_kind() == object::SECRET => stand_ins.of(object),
        _ => object.clone(),
    }
}
