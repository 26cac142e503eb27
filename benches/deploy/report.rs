//! Prints figures beside their targets, and counts the targets that are missed.

use std::sync::atomic::{AtomicUsize, Ordering};

static MISSED: AtomicUsize = AtomicUsize::new(0);

/// The value at or below which this share of the samples lies.
pub fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() as f64 * share).ceil() as usize - 1]
}

pub fn median(samples: Vec<f64>) -> f64 {
    quantile(samples, 0.5)
}

/// Counts a miss, and returns the word to print beside the target.
pub fn check_target(is_met: bool) -> &'static str {
    if is_met {
        return "met";
    }
    MISSED.fetch_add(1, Ordering::Relaxed);
    "MISSED"
}

pub fn missed_targets() -> usize {
    MISSED.load(Ordering::Relaxed)
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

pub fn at_most(what: &str, value: f64, unit: &str, target: f64) {
    println!(
        "- {what}: {}{unit} (at most {target}{unit}: {})",
        rounded(value),
        check_target(value <= target)
    );
}

pub fn at_least(what: &str, value: f64, unit: &str, target: f64) {
    println!(
        "- {what}: {}{unit} (at least {target}{unit}: {})",
        rounded(value),
        check_target(value >= target)
    );
}
