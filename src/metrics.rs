//! The process's Prometheus metrics.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::job::{Job, Phase, ReleaseHealth};

type Labels = Vec<(&'static str, String)>;

struct Metrics {
    registry: Registry,
    jobs: Family<Labels, Counter>,
    phases: Family<Labels, Histogram>,
    requests: Family<Labels, Counter>,
    unfinished: Family<Labels, Gauge>,
    queue_age: Gauge,
    releases: Family<Labels, Gauge>,
    drifted: Family<Labels, Gauge>,
    status_age: Family<Labels, Gauge>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut metrics = Metrics {
        registry: Registry::with_prefix("landfall"),
        jobs: Family::default(),
        phases: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 12))),
        requests: Family::default(),
        unfinished: Family::default(),
        queue_age: Gauge::default(),
        releases: Family::default(),
        drifted: Family::default(),
        status_age: Family::default(),
    };
    let Metrics {
        registry,
        jobs,
        phases,
        requests,
        unfinished,
        queue_age,
        releases,
        drifted,
        status_age,
    } = &mut metrics;
    registry.register("jobs", "Finished jobs, by outcome", jobs.clone());
    registry.register(
        "phase_duration_seconds",
        "Time that jobs spent in each phase",
        phases.clone(),
    );
    registry.register(
        "cluster_requests",
        "Requests to API servers; code 0 got no answer",
        requests.clone(),
    );
    registry.register("queue_depth", "Unfinished jobs, by state", unfinished.clone());
    registry.register(
        "queue_oldest_age_seconds",
        "Age of the oldest queued job",
        queue_age.clone(),
    );
    registry.register(
        "releases",
        "Releases, by their health at the last periodic check",
        releases.clone(),
    );
    registry.register(
        "releases_drifted",
        "Releases that had drifted at the last periodic check",
        drifted.clone(),
    );
    registry.register(
        "status_oldest_age_seconds",
        "Age of the oldest periodic check",
        status_age.clone(),
    );
    metrics
});

pub fn count_finished(job: &Job) {
    let code = job.error.as_ref().map(|error| error.code.to_string()).unwrap_or_default();
    let labels = vec![
        ("cluster", job.cluster.clone()),
        ("action", job.action.to_string()),
        ("state", job.state().to_string()),
        ("code", code),
    ];
    METRICS.jobs.get_or_create(&labels).inc();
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
