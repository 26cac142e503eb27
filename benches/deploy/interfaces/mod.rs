//! Each route and each command, on a small server and on a large one.

mod commands;
mod database;
mod routes;
mod site;

use crate::bundles::Shape;
use crate::rig::Rig;
use site::{Site, Size};

const SMALL: Size = Size {
    shape: Shape { name: "Small", services: 1, config_maps: 2 },
    replicas: 1,
    log_lines: 100,
    values: 10,
    revisions: 2,
    other_releases: 0,
};

const LARGE: Size = Size {
    shape: Shape { name: "Large", services: 10, config_maps: 970 },
    replicas: 2,
    log_lines: 1000,
    values: 5000,
    revisions: 10,
    other_releases: 1000,
};

pub async fn run(rig: &Rig) {
    let sites = [Site::build(rig, SMALL).await, Site::build(rig, LARGE).await];
    routes::time(&sites).await;
    commands::time(&sites).await;
    database::time(&sites).await;
}
