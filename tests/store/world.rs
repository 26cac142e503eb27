//! A store on a database of its own, and builders for what goes into it.

use landfall_core::job::{Approver, Ring};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
pub use std::time::Duration;

pub use jiff::Timestamp;
pub use landfall_core::job::State::{Failed, Succeeded};
pub use landfall_core::job::*;
use landfall_core::keyring::{Keyring, SealingKey};
pub use landfall_core::manifest::{Bundle, Input, Manifest};
pub use landfall_core::object::{Key, Object, ObjectRef};
use landfall_core::options::Options;
pub use landfall_core::rights::{Grant, Scope};
pub use landfall_store::*;
pub use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use tempfile::TempDir;

use crate::harness::postgres;
use crate::harness::server::SEALING_KEY;
pub use crate::harness::until;

pub const SERVER: &str = "https://cluster.test/";
pub const EVERYWHERE: &Scope = &Scope { clusters: None, namespaces: None };
pub const HOUR: Duration = Duration::from_hours(1);

/// A database and a data folder.
pub struct Site {
    pub url: String,
    pub folder: TempDir,
}

impl Site {
    pub async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}/landfall.db", folder.path().display()), folder }
    }

    pub async fn postgres() -> Self {
        Self { url: postgres::shared().database().await, folder: tempfile::tempdir().unwrap() }
    }

    pub fn database(&self) -> Database {
        Database::new(Some(&self.url), self.folder.path()).unwrap()
    }

    pub async fn open(self) -> World {
        self.open_with(&sealing_key(), None).await
    }

    pub async fn open_with(self, key: &SealingKey, previous: Option<&SealingKey>) -> World {
        let Opened { store, keyring, scratch } =
            Store::open(self.database(), Some(key), previous).await.unwrap();
        World { store, keyring, scratch, site: self }
    }

    /// Goes past the store, to damage rows or to make them older.
    pub async fn execute(&self, statements: impl Into<String>) {
        let statements = AssertSqlSafe(statements.into());
        if self.url.starts_with("sqlite:") {
            let mut db = SqliteConnection::connect(&self.url).await.unwrap();
            db.execute(statements).await.unwrap();
            db.close().await.unwrap();
        } else {
            PgConnection::connect(&self.url).await.unwrap().execute(statements).await.unwrap();
        }
    }

    /// `rows` is a table, with any `WHERE`.
    pub async fn count(&self, rows: &str) -> i64 {
        let query = AssertSqlSafe(format!("SELECT count(*) FROM {rows}"));
        if self.url.starts_with("sqlite:") {
            let mut db = SqliteConnection::connect(&self.url).await.unwrap();
            sqlx::query_scalar(query).fetch_one(&mut db).await.unwrap()
        } else {
            let mut db = PgConnection::connect(&self.url).await.unwrap();
            sqlx::query_scalar(query).fetch_one(&mut db).await.unwrap()
        }
    }
}

pub struct World {
    store: Store,
    pub keyring: Keyring,
    scratch: PathBuf,
    pub site: Site,
}

impl Deref for World {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl World {
    /// Drops the store without ending its lease, as a crash would.
    pub async fn crash(self) -> Site {
        drop(self.store);
        // A process that another test is starting has a copy of the lock until its `exec`.
        let lock = File::open(self.scratch.with_extension("lock")).unwrap();
        until("the lock to be free", async || lock.try_lock().ok()).await;
        lock.unlock().unwrap();
        self.site
    }

    /// Moves back the stored times that retention, expiries and status checks go by.
    pub async fn age_by_hours(&self, hours: i64) {
        let ms = hours * 3_600_000;
        let statements = format!(
            "UPDATE jobs SET created_at = created_at - {ms}, finished_at = finished_at - {ms}; \
             UPDATE state_changes SET time = time - {ms}; \
             UPDATE statuses SET checked_at = checked_at - {ms}; \
             UPDATE releases SET expires_at = expires_at - {ms}, \
             expiry_due_at = expiry_due_at - {ms}, spared_at = spared_at - {ms}"
        );
        self.site.execute(statements).await;
    }

    pub async fn submit(&self, job: Job) -> Job {
        self.submit_new(new(job)).await
    }

    pub async fn submit_new(&self, new: NewJob) -> Job {
        let job = new.job.clone();
        let submitted = self.queue().submit(new, u32::MAX, u32::MAX).await.unwrap();
        assert!(matches!(submitted, Submitted::Created));
        job
    }

    /// A job for rings, with a child for each cluster.
    pub async fn submit_family<const N: usize>(&self, clusters: [&str; N]) -> (Job, [Job; N]) {
        let mut parent = job(json!({"release": "web", "cluster": MANY}));
        parent.rings = vec![Ring { name: "*".into(), clusters: clusters.map(String::from).into() }];
        let children = clusters.map(|cluster| {
            let mut child = job(json!({"release": "web", "cluster": cluster}));
            child.set_role(Role::Child(parent.id.clone()));
            child
        });
        let family = NewJob { children: children.clone().map(new).into(), ..new(parent) };
        (self.submit_new(family).await, children)
    }

    /// With a bundle of these manifests.
    pub fn with_bundle(&self, job: Job, manifests: Vec<Manifest>) -> NewJob {
        NewJob { bundle: Some(self.bundles().seal(&Bundle::from(manifests))), ..new(job) }
    }

    /// Leases every job that is due.
    pub async fn lease(&self) -> Vec<LeasedJob> {
        self.leased_jobs().take_due(1000).await.unwrap()
    }

    pub async fn lease_ids(&self) -> Vec<JobId> {
        self.lease().await.into_iter().map(|leased| leased.job.id).collect()
    }

    pub async fn lock(&self, job: &Job, keys: &[Key]) -> Admission {
        self.locks().try_lock_objects(&job.id, Arc::new(keys.to_vec())).await.unwrap()
    }

    pub async fn stored(&self, job: &Job) -> StoredJob {
        self.jobs().get(&job.id, EVERYWHERE).await.unwrap().unwrap()
    }

    pub async fn record(&self, progress: Progress, next: Option<Next>) {
        let last_event = self.stored(&progress.job).await.last_event;
        self.journal().record(progress, BTreeMap::new(), last_event, next).await.unwrap();
    }

    pub async fn hand_back(&self, job: &Job, next: Next) {
        self.record(progress(job), Some(next)).await;
    }

    pub async fn change_inventory(&self, job: &Job, inventory: Vec<InventoryChange>) {
        self.record(Progress { inventory, ..progress(job) }, None).await;
    }

    pub async fn start(&self, job: &Job) -> Job {
        let job = running(job);
        self.record(change_of_state(&job), None).await;
        job
    }

    pub async fn await_approval(&self, job: &Job, expiry: Timestamp) {
        self.await_approval_by(Approver::Anyone, job, expiry).await;
    }

    pub async fn await_approval_by(&self, approver: Approver, job: &Job, expiry: Timestamp) {
        let mut job = running(job);
        job.await_approval(approver, expiry, Timestamp::now()).unwrap();
        self.record(change_of_state(&job), Some(Next::ForApproval(expiry))).await;
    }

    pub async fn finish(&self, job: &Job, state: State) -> Job {
        let mut job = running(job);
        let broken = Stopped::Failed(Failure::new(ErrorCode::Internal, "broken"));
        let result = if state == Succeeded { Ok(()) } else { Err(broken) };
        job.finish(result, Timestamp::now()).unwrap();
        let events = vec![Event::done(&job, Timestamp::now())];
        self.record(Progress { events, ..progress(&job) }, Some(Next::Finished)).await;
        job
    }

    /// Submits a job, and gives it its release's next revision.
    pub async fn begin(&self, job: Job) -> Job {
        self.begin_with(new(job), snapshot("content")).await
    }

    pub async fn begin_with(&self, new: NewJob, snapshot: Snapshot) -> Job {
        let mut job = self.submit_new(new).await;
        let release = job.release_id().unwrap();
        let revision = self.releases().begin_revision(&job, &release, SERVER, snapshot).await;
        job.revision = Some(revision.unwrap());
        job
    }

    /// A finished revision. Revisions with equal `content` count as the same version.
    pub async fn revision(&self, job: Job, content: &str, state: State) -> Job {
        self.finish(&self.begin_with(new(job), snapshot(content)).await, state).await
    }

    /// A succeeded revision that has made these changes to the inventory.
    pub async fn succeed(&self, job: Job, inventory: Vec<InventoryChange>) -> Job {
        let job = self.begin(job).await;
        self.change_inventory(&job, inventory).await;
        self.finish(&job, Succeeded).await
    }

    pub async fn release(&self, name: &str) -> Option<ReleaseRecord> {
        self.releases().get(&release(name), EVERYWHERE).await.unwrap()
    }

    pub async fn lease_deliveries(&self, receiver: &str) -> Vec<PendingDelivery> {
        self.outbox().lease_due(receiver, 100).await.unwrap()
    }

    /// Notes that the receiver has answered with this HTTP status. Any retry is an hour away.
    pub async fn answer(&self, mut pending: PendingDelivery, status: u16) {
        let attempt = DeliveryAttempt { time: Timestamp::now(), status: Some(status), error: None };
        pending.delivery.note(attempt, Some(HOUR), 0.0);
        self.outbox().note_attempt(pending).await.unwrap();
    }
}

pub fn sealing_key() -> SealingKey {
    SealingKey::parse(SEALING_KEY).unwrap()
}

/// A job of the caller `ci`, in the cluster `prod` and the namespace `shop` unless it names others.
pub fn job(options: Value) -> Job {
    let options: Options = serde_json::from_value(options).unwrap();
    let destination = Destination {
        cluster: options.cluster.clone().unwrap_or_else(|| "prod".into()),
        server: SERVER.into(),
        default_namespace: "shop".into(),
    };
    Job::new(options, &destination, "ci", Timestamp::now())
}

pub fn deploy(release: &str) -> Job {
    job(json!({"release": release}))
}

pub fn delete(release: &str) -> Job {
    job(json!({"release": release, "action": "delete", "all": true}))
}

pub fn automatic_rollback(failed: &Job) -> Job {
    let mut rollback = job(json!({"release": failed.release, "action": "rollback"}));
    rollback.set_role(Role::AutomaticRollback(failed.id.clone()));
    rollback
}

pub fn by(caller: &str, mut job: Job) -> Job {
    job.created_by = caller.into();
    job
}

pub fn new(job: Job) -> NewJob {
    NewJob::new(job, SERVER.into())
}

pub fn running(job: &Job) -> Job {
    let mut job = job.clone();
    job.transition(Transition::Prepare(Preparation::Diff), Timestamp::now()).unwrap();
    job
}

pub fn progress(job: &Job) -> Progress {
    Progress {
        job: job.clone(),
        replanned: false,
        rows: Vec::new(),
        events: Vec::new(),
        inventory: Vec::new(),
        memos: Memos::new(),
    }
}

pub fn change_of_state(job: &Job) -> Progress {
    let event = Event::about_job(EventKind::State, job, job.state().to_string(), Timestamp::now());
    Progress { events: vec![event], ..progress(job) }
}

pub fn snapshot(content: &str) -> Snapshot {
    Snapshot {
        content: content.into(),
        leftovers: None,
        leftovers_size: 0,
        cluster_uid: None,
        is_first_here: false,
        creates_namespace: false,
    }
}

pub fn release(name: &str) -> ReleaseId {
    deploy(name).release_id().unwrap()
}

pub fn why(message: &str) -> Failure {
    Failure::new(ErrorCode::Cancelled, message)
}

/// A ConfigMap in `shop`.
pub fn manifest(name: &str, value: &str) -> Manifest {
    let object = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": "shop"},
        "data": {"value": value},
    });
    Manifest::new(object, Location { file: "upload".into(), line: 1 })
}

pub fn object(name: &str) -> ObjectRef {
    ObjectRef::of(&manifest(name, "").object)
}

pub fn namespace(name: &str) -> ObjectRef {
    ObjectRef { kind: "Namespace".into(), namespace: None, ..object(name) }
}

pub fn key(name: &str) -> Key {
    object(name).key()
}

pub fn add(name: &str) -> InventoryChange {
    add_object(object(name))
}

pub fn add_object(object: ObjectRef) -> InventoryChange {
    let uid = Some("uid".into());
    InventoryChange::Record { object, uid, created: true, rank: 0, is_hook: false }
}

pub fn row(name: &str) -> Row {
    Row { resource: Resource::new(object(name), None), checkpoint: Checkpoint::default() }
}

pub fn diff(after: &str) -> Option<Diff> {
    Some(Diff { after: Some(json!(after)), ..Diff::default() })
}

/// A check of `release` that `receivers` are to hear of.
pub fn checked(release: ReleaseId, health: ReleaseHealth, receivers: &[&str]) -> Checked {
    let summary = StatusSummary {
        serving_revision: None,
        checked_at: Timestamp::now(),
        revision: 1,
        health,
        message: None,
        drifted: false,
        images: Vec::new(),
    };
    let status = ReleaseStatus {
        release: release.clone(),
        summary: summary.clone(),
        running_job: None,
        resources: Vec::new(),
    };
    let change = StatusChange { event: "release.changed", status, receivers: texts(receivers) };
    Checked { release, summary, announced: health.to_string(), change: Some(change) }
}

pub fn in_clusters(clusters: &[&str]) -> Scope {
    Scope { clusters: Some(texts(clusters)), namespaces: None }
}

pub fn in_namespaces(patterns: &[&str]) -> Scope {
    Scope { clusters: None, namespaces: Some(texts(patterns)) }
}

pub fn texts(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

/// More names than one bulk statement or one `IN` list holds.
pub fn many_names() -> Vec<String> {
    (0..600).map(|number| format!("item-{number:03}")).collect()
}

pub fn ids<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<JobId> {
    jobs.into_iter().map(|job| job.id.clone()).collect()
}

#[track_caller]
pub fn only<T>(mut items: Vec<T>) -> T {
    assert_eq!(items.len(), 1);
    items.remove(0)
}
