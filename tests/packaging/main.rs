//! What a release ships: the chart, the Kustomize bases, and one version in all of it.

#[path = "../harness/mod.rs"]
mod harness;

mod render;

mod chart;
mod drift;
mod version;
