//! A process's lease, under which it holds the jobs and callbacks that it has claimed.
//!
//! A replica renews its lease every second. Once it has not for [`TERM`], any other ends the lease
//! and frees what it held. The replica itself stops a little before that, by its own clock.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::data_keys;
use super::postgres::TIMEOUT;
use super::sql::{DbConnection, sql, within};
use super::writer::TxMode;
use super::{Result, Store};
use crate::job::VERSION;
use crate::keyring::Keyring;

const TERM: Duration = Duration::from_secs(10);
/// For a request to leave the process, and for clocks that differ in pace.
const MARGIN: Duration = Duration::from_secs(2);
/// After an outage of the database every lease has run out, and all get this long to renew.
const GRACE: Duration = Duration::from_secs(3);
const RENEW: &str = "UPDATE replicas SET renewed_at = now_ms() WHERE id = $1";

/// Until when no other replica can have this one's jobs. `None` is for good.
#[derive(Clone)]
pub struct Lease(watch::Sender<Option<Instant>>);

impl Lease {
    /// Runs `work`, but never a step of it while the lease is in doubt. A process that has been
    /// frozen thus does nothing on waking, and one that is cut off does nothing meanwhile.
    /// `paused` is told the length of each pause, before the work goes on.
    pub async fn guard<T>(&self, work: impl Future<Output = T>, paused: impl Fn(Duration)) -> T {
        let lapse = |until: &Option<Instant>| until.filter(|until| *until <= Instant::now());
        let (mut work, mut renewals) = (pin!(work), self.0.subscribe());
        loop {
            let steps = poll_fn(|context| {
                let lapse = lapse(&renewals.borrow());
                lapse.map_or_else(|| work.as_mut().poll(context).map(Ok), |at| Poll::Ready(Err(at)))
            });
            match steps.await {
                Ok(outcome) => return outcome,
                Err(lapsed_at) => {
                    _ = renewals.wait_for(|until| lapse(until).is_none()).await;
                    paused(lapsed_at.elapsed());
                }
            }
        }
    }
}

/// Of the replicas whose leases have run out.
fn expired() -> String {
    format!("renewed_at < now_ms() - {}", TERM.as_millis())
}

pub(super) enum LeaseFilter {
    Everyones,
    Expired,
    /// The process that had this one's name before.
    Predecessors(String),
    /// This process's, as it shuts down.
    Own(String),
}

pub(super) async fn begin(db: &mut DbConnection, replica: &str) -> sqlx::Result<()> {
    let insert = sql(
        "INSERT INTO replicas (id, renewed_at, last_commit, version) VALUES ($1, now_ms(), 0, $2) ON CONFLICT DO NOTHING",
    );
    insert.bind(replica).bind(VERSION).run(db).await.map(drop)
}

/// Whether a replica below this version has a lease.
pub(super) async fn has_older_replica(db: &mut DbConnection, version: u32) -> sqlx::Result<bool> {
    sql("SELECT 1 FROM replicas WHERE version < $1").bind(version).run(db).await
}

/// Frees what was held under these leases. The jobs' running time counts up to the last renewal.
pub(super) async fn end(db: &mut DbConnection, filter: LeaseFilter) -> sqlx::Result<()> {
    let mut delete = sql("DELETE FROM replicas WHERE ");
    match &filter {
        LeaseFilter::Everyones => delete.push("TRUE"),
        LeaseFilter::Expired => delete.push(expired()),
        LeaseFilter::Predecessors(replica) | LeaseFilter::Own(replica) => {
            delete.push("id = ").push_bind(replica)
        }
    };
    delete.push(" RETURNING id, renewed_at");
    for (replica, renewed_at) in delete.all::<(String, i64)>(&mut *db).await? {
        if !matches!(filter, LeaseFilter::Own(_)) {
            count_crash(db, &replica).await?;
        }
        let free_jobs = sql(
            "UPDATE queue SET ran_ms = ran_ms + CASE WHEN $2 > leased_at THEN $2 - leased_at ELSE 0 END, \
             holder = NULL, leased_at = NULL WHERE holder = $1",
        );
        free_jobs.bind(&replica).bind(renewed_at).run(&mut *db).await?;
        let free_callbacks =
            sql("UPDATE deliveries SET holder = NULL WHERE due_at IS NOT NULL AND holder = $1");
        free_callbacks.bind(&replica).run(&mut *db).await?;
    }
    Ok(())
}

/// Any of the jobs that were running may be what killed the server. After three crashes in a row, the
/// likeliest one gets a head start, so that it can run out of tries alone.
async fn count_crash(db: &mut DbConnection, replica: &str) -> sqlx::Result<()> {
    const RUNNING: &str = "holder = $1 AND leased_at IS NOT NULL";
    sql(format!("UPDATE queue SET crashes = crashes + 1 WHERE {RUNNING}"))
        .bind(replica)
        .run(&mut *db)
        .await?;
    let delay = sql(format!(
        "UPDATE queue SET due_at = now_ms() + 15000 WHERE {RUNNING} AND crashes >= 3 AND job <> \
         (SELECT job FROM queue JOIN jobs ON id = job WHERE {RUNNING} \
          ORDER BY crashes DESC, coalesce(bundle_size, 0) DESC, ticket DESC LIMIT 1)"
    ));
    delay.bind(replica).run(db).await.map(drop)
}

/// A frozen replica may hold a lock, so its connections go first. Says whether any has expired.
async fn disconnect_expired(db: &mut DbConnection) -> sqlx::Result<bool> {
    let disconnect = sql(format!(
        "SELECT pg_terminate_backend(pid) FROM replicas LEFT JOIN pg_stat_activity \
         ON application_name = id AND usename = current_user WHERE {}",
        expired()
    ));
    disconnect.run(db).await
}

impl Store {
    /// It is in doubt until [`Self::keep`] has renewed it.
    pub fn lease(&self) -> Lease {
        Lease(watch::Sender::new(self.database.is_shared().then(Instant::now)))
    }

    /// Renews the lease, and ends those of dead replicas. Returns if the lease is lost.
    pub async fn keep(&self, lease: &Lease) {
        if self.database.is_shared() {
            let found_dead = Notify::new();
            tokio::select! {
                () = self.renew_among_replicas(lease, &found_dead) => {}
                () = self.take_over(&found_dead) => {}
            }
            return;
        }
        // Nobody can take it. The renewal only counts running time across a crash.
        loop {
            sleep(Duration::from_secs(1)).await;
            let renew = sql(format!("{RENEW} AND EXISTS (SELECT 1 FROM queue WHERE holder = $1)"));
            _ = self.writer.run(TxMode::SharedLeased, renew.bind(&*self.replica)).await;
        }
    }

    /// On a connection of its own, so that neither a large write nor a lock delays it.
    async fn renew_among_replicas(&self, lease: &Lease, found_dead: &Notify) {
        let mut link: Option<(DbConnection, Instant)> = None;
        loop {
            let asked = Instant::now();
            let renewal = async {
                let (mut db, connected) = match link.take() {
                    Some(link) => link,
                    None => (self.database.connect().await?, Instant::now()),
                };
                if !sql(format!("{RENEW} RETURNING id")).bind(&*self.replica).run(&mut db).await? {
                    return Ok(false);
                }
                lease.0.send_replace(Some(asked + TERM - MARGIN));
                if connected.elapsed() >= GRACE && disconnect_expired(&mut db).await? {
                    found_dead.notify_one();
                }
                link = Some((db, connected));
                Ok(true)
            };
            match within(TIMEOUT, renewal).await {
                Ok(false) => return,
                Ok(true) => {}
                Err(error) => tracing::warn!(%error, "cannot renew this replica's lease"),
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn take_over(&self, found_dead: &Notify) {
        loop {
            found_dead.notified().await;
            tracing::warn!("a replica has not renewed its lease, so its jobs are taken over");
            _ = self.end_leases(LeaseFilter::Expired).await;
        }
    }

    /// Takes a new lease in place of a lost one. False if the sealing key has been rotated meanwhile.
    pub async fn rejoin(&self, keyring: &Keyring) -> Result<bool> {
        let store = self.clone();
        let keyring = keyring.clone();
        let rejoin = self.writer.write(TxMode::Exclusive, |tx| {
            Box::pin(async move {
                let is_current = data_keys::is_current(&mut tx.db, &keyring).await?;
                if is_current {
                    begin(&mut tx.db, &store.replica).await?;
                }
                Ok(is_current)
            })
        });
        rejoin.await
    }

    /// Frees all that this process holds, for others to take at once.
    pub async fn leave(&self) -> Result<()> {
        self.end_leases(LeaseFilter::Own(self.replica.to_string())).await
    }

    async fn end_leases(&self, filter: LeaseFilter) -> Result<()> {
        let end = self.writer.write(TxMode::Exclusive, |tx| {
            tx.notifications.work = true;
            Box::pin(async move { end(&mut tx.db, filter).await })
        });
        end.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_pauses_while_the_lease_is_in_doubt() {
        let (began, second) = (Instant::now(), Duration::from_secs(1));
        let lease = Lease(watch::Sender::new(Some(began + second * 5)));
        let work = async {
            let mut steps = Vec::new();
            for _ in 0..4 {
                sleep(second * 2).await;
                steps.push(began.elapsed().as_secs());
            }
            steps
        };
        let renew = async {
            sleep(second * 20).await;
            lease.0.send_replace(Some(began + second * 30));
        };
        let pause = std::cell::Cell::new(Duration::ZERO);
        let (steps, ()) = tokio::join!(lease.guard(work, |length| pause.set(length)), renew);
        assert_eq!((steps, pause.get().as_secs()), (vec![2, 4, 20, 22], 15));
    }
}
