//! The store's contract: its public API, called directly, gives the same answers on SQLite and on
//! PostgreSQL.
//!
//! PostgreSQL is strict about types where SQLite is not, and sorts by a collation. So every
//! statement, and every branch that builds one, needs a test here.

#![allow(clippy::large_futures, reason = "only a few tests run at once")]

/// Makes the tests `sqlite::NAME` and `postgres::NAME` from each `async fn NAME(w: World)`.
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {
        on_both_databases!(@ sqlite: $($name)*);
        on_both_databases!(@ postgres: $($name)*);
    };
    (@ $database:ident: $($name:ident)*) => {
        mod $database {$(
            // The store calls `block_in_place`, which needs this flavor.
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                let site = crate::world::Site::$database().await;
                Box::pin(super::$name(site.open().await)).await;
            }
        )*}
    };
}

#[path = "../harness/mod.rs"]
mod harness;
mod world;

mod admission;
mod bundles;
mod damage;
mod expiries;
mod freezes;
mod groups;
mod history;
mod inventory;
mod jobs;
mod journal;
mod opening;
mod outbox;
mod queue;
mod releases;
mod replicas;
mod retention;
mod sessions;
mod statuses;
mod webhooks;
