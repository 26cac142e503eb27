//! landfall as its users meet it: the real program, over HTTP, on a real control plane.
//!
//! One binary, so that the tests link once and share one cluster.

mod browser;
mod client;
#[path = "../harness/mod.rs"]
mod harness;
mod manifests;
mod proxy;
mod wire;
mod world;

mod approval;
mod bundles;
mod callbacks;
mod callers;
mod chaos;
mod command_line;
mod credentials;
mod damage;
mod deploy;
mod diagnosis;
mod dropped_fields;
mod faults;
mod fixes;
mod flagger;
mod hooks;
mod http;
mod jobs_and_pods;
mod kubectl_wait;
mod leftovers;
mod memory;
mod model;
mod oidc;
mod on_postgres;
mod operations;
mod operators;
mod order;
mod ownership;
mod page;
mod postgres;
mod prune;
mod prune_guards;
mod queue;
mod readiness;
mod ready_at_the_end;
mod recovery;
mod released;
mod render;
mod replace;
mod replicas;
mod rollback;
mod rollouts;
mod routes;
mod secret_leaks;
mod secrets;
mod settings;
mod settling;
mod shortcuts;
mod stuck_pods;
mod upgrades;
mod upkeep;
mod watches;
