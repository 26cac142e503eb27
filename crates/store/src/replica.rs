//! A process's lease, under which it holds the jobs and callbacks that it has taken.
//!
//! A replica renews its lease every second. After [`TERM`] without a renewal, any other replica
//! ends the lease and frees what it held. The replica pauses its own work a little earlier, by its
//! own clock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::backend::data_keys;
use crate::backend::postgres::TIMEOUT;
use crate::backend::replicas::{self, LeaseFilter, TERM};
use crate::backend::sql::{DbConnection, Sql, sql, within};
use crate::commit::TxMode;
use crate::db::Db;
use crate::error::{Result, is_refusal};

/// How long before the end of its lease a replica pauses. It leaves time for a request to leave the
/// process, and allows for clocks that run at different speeds.
const MARGIN: Duration = Duration::from_secs(2);

/// The time until which no other replica can take this replica's jobs. `None` means for ever.
#[derive(Clone)]
pub struct Lease(watch::Sender<Option<Instant>>);

impl Lease {
    /// Runs `work`, but does not poll it while the lease may have run out. So a process does
    /// nothing on waking from a freeze, or while it is cut off from the database. `paused` is
    /// called with the length of each pause, before the work goes on.
    pub async fn guard<T>(&self, work: impl Future<Output = T>, paused: impl Fn(Duration)) -> T {
        let lapse = |until: &Option<Instant>| until.filter(|until| *until <= Instant::now());
        let mut work = pin!(work);
        let mut renewals = self.0.subscribe();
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

/// This process, as one of the replicas that use the database.
#[derive(Clone, Copy)]
pub struct Replica<'a> {
    pub(crate) db: &'a Db,
}

impl Replica<'_> {
    fn renewal(self, rest: &str) -> Sql {
        let now = self.db.now_ms();
        sql(format!("UPDATE replicas SET renewed_at = {now} WHERE id = $1 {rest}"))
            .bind(&*self.db.replica)
    }

    /// On a shared database, the lease counts as run out until [`Self::keep`] has renewed it.
    pub fn lease(self) -> Lease {
        Lease(watch::Sender::new(self.db.database.is_shared().then(Instant::now)))
    }

    /// Renews the lease, and ends those of dead replicas. Returns if the lease is lost.
    pub async fn keep(self, lease: &Lease) {
        if self.db.database.is_shared() {
            let found_dead = Notify::new();
            tokio::select! {
                () = self.renew_among_replicas(lease, &found_dead) => {}
                () = self.take_over(&found_dead) => {}
            }
            return;
        }
        // No other process can take the lease. It is renewed only so that a job's running time is
        // known after a crash.
        loop {
            sleep(Duration::from_secs(1)).await;
            let renew = self.renewal("AND EXISTS (SELECT 1 FROM queue WHERE holder = $1)");
            _ = self.db.run(TxMode::SharedLeased, renew).await;
        }
    }

    /// Uses its own connection, so that neither a large write nor a lock delays a renewal.
    async fn renew_among_replicas(self, lease: &Lease, found_dead: &Notify) {
        let mut link: Option<(DbConnection, Instant)> = None;
        loop {
            let asked = Instant::now();
            let renewal = async {
                let (mut db, connected) = match link.take() {
                    Some(link) => link,
                    None => (self.db.database.connect().await?, Instant::now()),
                };
                if !self.renewal("RETURNING id").gives_a_row(&mut db).await? {
                    return Ok(false);
                }
                lease.0.send_replace(Some(asked + TERM - MARGIN));
                if connected.elapsed() >= replicas::GRACE
                    && replicas::disconnect_expired(&mut db).await?
                {
                    found_dead.notify_one();
                }
                link = Some((db, connected));
                Ok(true)
            };
            match within(TIMEOUT, renewal).await {
                Ok(false) => return,
                Ok(true) => {}
                Err(error) if is_refusal(&error) => return,
                Err(error) => tracing::warn!(%error, "cannot renew this replica's lease"),
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn take_over(self, found_dead: &Notify) {
        loop {
            found_dead.notified().await;
            tracing::warn!("a replica has not renewed its lease, so its jobs are taken over");
            _ = self.end_leases(LeaseFilter::Expired).await;
        }
    }

    /// Takes a new lease in place of a lost one. False if the sealing key has been rotated meanwhile.
    pub async fn rejoin(self) -> Result<bool> {
        let (replica, keyring) = (Arc::clone(&self.db.replica), self.db.keyring.clone());
        let rejoin = self.db.write(TxMode::Exclusive, |tx| {
            Box::pin(async move {
                let is_current = data_keys::is_current(&mut tx.db, &keyring).await?;
                if is_current {
                    replicas::begin_lease(&mut tx.db, &replica).await?;
                }
                Ok(is_current)
            })
        });
        rejoin.await
    }

    /// Frees all that this process holds, for others to take at once.
    pub async fn leave(self) -> Result<()> {
        self.end_leases(LeaseFilter::Own(self.db.replica.to_string())).await
    }

    async fn end_leases(self, filter: LeaseFilter) -> Result<()> {
        let end = self.db.write(TxMode::Exclusive, |tx| {
            tx.notifications.work = true;
            Box::pin(async move { replicas::end_leases(&mut tx.db, filter).await })
        });
        end.await
    }

    /// Checks that jobs can be read and stored.
    pub async fn probe(self) -> Result<()> {
        self.db.probe().await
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
        assert_eq!(steps, [2, 4, 20, 22]);
        assert_eq!(pause.get().as_secs(), 15);
    }
}
