//! The process's Prometheus metrics.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use strum::VariantArray;

use crate::job::{Job, Phase, ReleaseHealth, State};

type Labels = Vec<(&'static str, String)>;

struct Metrics {
    registry: Registry,
    jobs: Family<Labels, Counter>,
    failed_jobs: Family<Labels, Counter>,
    phases: Family<Labels, Histogram>,
    requests: Family<Labels, Counter>,
    cluster_up: Family<Labels, Gauge>,
    /// From 2xx to 5xx. They are looked up once, since every request counts.
    answers: [Counter; 4],
    hooks: Family<Labels, Counter>,
    callbacks: Family<Labels, Counter>,
    unfinished: Family<Labels, Gauge>,
    queue_age: Gauge,
    releases: Family<Labels, Gauge>,
    drifted: Family<Labels, Gauge>,
    status_age: Family<Labels, Gauge>,
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("landfall");
    let phases: Family<Labels, Histogram> =
        Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 12)));
    registry.register(
        "phase_duration_seconds",
        "Time that jobs spent in each phase",
        phases.clone(),
    );
    let answers: Family<Labels, Counter> =
        register(&mut registry, "http_requests", "Answered requests, by the class of their status");
    Metrics {
        jobs: register(&mut registry, "jobs", "Finished jobs, by outcome"),
        failed_jobs: register(&mut registry, "jobs_failed", "Failed jobs that were to write"),
        phases,
        requests: register(
            &mut registry,
            "cluster_requests",
            "Requests to API servers; code 0 got no answer",
        ),
        cluster_up: register(
            &mut registry,
            "cluster_up",
            "Whether the API server answers, and accepts the credential",
        ),
        answers: ["2xx", "3xx", "4xx", "5xx"]
            .map(|class| answers.get_or_create(&vec![("code", class.to_owned())]).clone()),
        hooks: register(&mut registry, "hook_deliveries", "Deliveries of Git webhooks, by outcome"),
        callbacks: register(
            &mut registry,
            "callback_attempts",
            "Attempts to send callbacks, by outcome",
        ),
        unfinished: register(&mut registry, "queue_depth", "Unfinished jobs, by state"),
        queue_age: register(
            &mut registry,
            "queue_oldest_age_seconds",
            "Age of the oldest queued job",
        ),
        releases: register(
            &mut registry,
            "releases",
            "Releases, by their health at the last periodic check",
        ),
        drifted: register(
            &mut registry,
            "releases_drifted",
            "Releases that had drifted at the last periodic check",
        ),
        status_age: register(
            &mut registry,
            "status_oldest_age_seconds",
            "Age of the oldest periodic check",
        ),
        registry,
    }
});

#[derive(Clone, Copy, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum HookOutcome {
    Accepted,
    Ignored,
    /// Its signature is wrong.
    Refused,
    Failed,
}

#[derive(Clone, Copy, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CallbackOutcome {
    Delivered,
    Failed,
}

fn hook_counter(hook: &str, outcome: HookOutcome) -> Counter {
    METRICS
        .hooks
        .get_or_create(&vec![("hook", hook.to_owned()), ("outcome", outcome.to_string())])
        .clone()
}

fn callback_counter(callback: &str, outcome: CallbackOutcome) -> Counter {
    METRICS
        .callbacks
        .get_or_create(&vec![("callback", callback.to_owned()), ("outcome", outcome.to_string())])
        .clone()
}

fn failure_counter(cluster: &str) -> Counter {
    METRICS.failed_jobs.get_or_create(&vec![("cluster", cluster.to_owned())]).clone()
}

/// Makes their counters at zero. Prometheus sees no increase in one that first appears at 1.
pub fn declare<'a>(
    clusters: impl Iterator<Item = &'a String>,
    hooks: impl Iterator<Item = &'a String>,
    callbacks: impl Iterator<Item = &'a String>,
) {
    clusters.for_each(|cluster| _ = failure_counter(cluster));
    for hook in hooks {
        HookOutcome::VARIANTS.iter().for_each(|outcome| _ = hook_counter(hook, *outcome));
    }
    for callback in callbacks {
        CallbackOutcome::VARIANTS
            .iter()
            .for_each(|outcome| _ = callback_counter(callback, *outcome));
    }
}

pub fn count_hook(hook: &str, outcome: HookOutcome) {
    hook_counter(hook, outcome).inc();
}

pub fn count_callback(callback: &str, outcome: CallbackOutcome) {
    callback_counter(callback, outcome).inc();
}

pub fn count_answer(status: u16) {
    METRICS.answers.get(usize::from(status / 100).wrapping_sub(2)).map(Counter::inc);
}

pub fn set_cluster_up(cluster: &str, is_up: bool) {
    METRICS.cluster_up.get_or_create(&vec![("cluster", cluster.to_owned())]).set(is_up.into());
}

pub fn count_finished(job: &Job) {
    let code = job.error.as_ref().map(|error| error.code.to_string()).unwrap_or_default();
    let labels = vec![
        ("cluster", job.cluster.clone()),
        ("action", job.action.to_string()),
        ("state", job.state().to_string()),
        ("code", code),
    ];
    METRICS.jobs.get_or_create(&labels).inc();
    // The failure of a job for rings is that of its children.
    if job.state() == State::Failed && job.action.writes() && !job.is_parent() {
        failure_counter(&job.cluster).inc();
    }
}

pub fn time_phase(phase: Phase, took: Duration) {
    METRICS.phases.get_or_create(&vec![("phase", phase.to_string())]).observe(took.as_secs_f64());
}

pub fn count_cluster_request(cluster: &str, method: &str, code: Option<u16>) {
    let labels = vec![
        ("cluster", cluster.to_owned()),
        ("method", method.to_owned()),
        ("code", code.unwrap_or(0).to_string()),
    ];
    METRICS.requests.get_or_create(&labels).inc();
}

/// The releases of one cluster whose last periodic checks found the same.
pub struct ReleaseCount {
    pub cluster: String,
    pub health: String,
    pub drifted: bool,
    pub releases: i64,
    pub oldest_seconds: i64,
}

/// No label names a release, since anyone may read the metrics.
pub fn set_releases(cluster: &str, counts: &[ReleaseCount]) {
    let counts = || counts.iter().filter(|count| count.cluster == cluster);
    let labels = vec![("cluster", cluster.to_owned())];
    for health in ReleaseHealth::VARIANTS.iter().map(ToString::to_string) {
        let releases =
            counts().filter(|count| count.health == health).map(|count| count.releases).sum();
        METRICS
            .releases
            .get_or_create(&[labels.clone(), vec![("health", health)]].concat())
            .set(releases);
    }
    let drifted = counts().filter(|count| count.drifted).map(|count| count.releases).sum();
    METRICS.drifted.get_or_create(&labels).set(drifted);
    let oldest = counts().map(|count| count.oldest_seconds).max();
    METRICS.status_age.get_or_create(&labels).set(oldest.unwrap_or_default());
}

/// All metrics in the OpenMetrics text format, with the queue as it is now.
pub fn encode(unfinished: &[(String, i64)], oldest_queued_seconds: i64) -> String {
    for state in ["queued", "running", "awaiting_approval"] {
        let count =
            unfinished.iter().find(|(name, _)| name == state).map_or(0, |(_, count)| *count);
        METRICS.unfinished.get_or_create(&vec![("state", state.to_owned())]).set(count);
    }
    METRICS.queue_age.set(oldest_queued_seconds);
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, &METRICS.registry);
    text
}
