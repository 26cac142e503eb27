//! The process's Prometheus metrics.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::job::{Job, Phase};

type Labels = Vec<(&'static str, String)>;

struct Metrics {
    registry: Registry,
    jobs: Family<Labels, Counter>,
    phases: Family<Labels, Histogram>,
    requests: Family<Labels, Counter>,
    unfinished: Family<Labels, Gauge>,
    queue_age: Gauge,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut metrics = Metrics {
        registry: Registry::with_prefix("landfall"),
        jobs: Family::default(),
        phases: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 12))),
        requests: Family::default(),
        unfinished: Family::default(),
        queue_age: Gauge::default(),
    };
    let Metrics { registry, jobs, phases, requests, unfinished, queue_age } = &mut metrics;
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
