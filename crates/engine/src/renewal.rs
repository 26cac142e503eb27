//! Keeps a credential, and renews it before it ends.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Keeps a burst of failures, or a clock that is wrong, from causing a renewal for each request.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// So that a credential which has been revoked, or whose rights have changed, is soon replaced.
const LONGEST_USE: SignedDuration = SignedDuration::from_mins(10);
const PAUSE_AFTER_FAILURE: SignedDuration = SignedDuration::from_secs(10);

/// A credential, and how long it holds.
#[derive(Clone)]
pub(crate) struct Lease<T> {
    pub value: T,
    renew_at: Timestamp,
    pub end: Timestamp,
}

impl<T> Lease<T> {
    /// It is renewed with at least half of its life left, which outlasts an outage of its issuer.
    pub fn until(value: T, end: Timestamp) -> Self {
        let now = Timestamp::now();
        let in_use = (now.duration_until(end) / 2).clamp(SignedDuration::ZERO, LONGEST_USE);
        Self { value, renew_at: now + in_use, end }
    }

    /// For an issuer that would give the same again if it were asked any sooner.
    pub fn used_up_at(value: T, end: Timestamp) -> Self {
        Self { value, renew_at: end, end }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Lease<U> {
        Lease { value: convert(self.value), renew_at: self.renew_at, end: self.end }
    }
}

pub(crate) struct Renewed<T, E> {
    held: Mutex<Option<Held<T>>>,
    /// Whoever renews holds it. It has the last failure, and when that was.
    turn: tokio::sync::Mutex<Option<(Instant, E)>>,
}

struct Held<T> {
    lease: Lease<T>,
    since: Instant,
}

impl<T> Held<T> {
    fn is_young(&self) -> bool {
        self.since.elapsed() <= SHORTEST_LIFE
    }
}

impl<T, E> Default for Renewed<T, E> {
    fn default() -> Self {
        Self { held: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }
}

impl<T: Clone, E: Clone + Display> Renewed<T, E> {
    /// One caller renews. The others go on with the old credential if it still holds, and
    /// otherwise share that caller's outcome.
    pub async fn get<F>(&self, renew: impl FnOnce() -> F) -> Result<Lease<T>, E>
    where
        F: Future<Output = Result<Lease<T>, E>> + Send,
    {
        let arrived_at = Instant::now();
        if let Some(lease) = self.fresh() {
            return Ok(lease);
        }
        let mut last_failure = match (self.turn.try_lock(), self.valid()) {
            (Ok(turn), _) => turn,
            (Err(_), Some(lease)) => return Ok(lease),
            (Err(_), None) => self.turn.lock().await,
        };
        if let Some(lease) = self.fresh() {
            return Ok(lease);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > arrived_at) {
            return Err(error.clone());
        }
        // Boxed, or every job would keep room for a renewal.
        let lease = match (renew().boxed().await, self.valid()) {
            (Ok(lease), _) => lease,
            (Err(error), Some(old)) => {
                tracing::warn!(%error, end = %old.end, "a credential has not been renewed yet");
                Lease { renew_at: old.end.min(Timestamp::now() + PAUSE_AFTER_FAILURE), ..old }
            }
            (Err(error), None) => {
                *last_failure = Some((Instant::now(), error.clone()));
                return Err(error);
            }
        };
        *self.held.lock() = Some(Held { lease: lease.clone(), since: Instant::now() });
        Ok(lease)
    }

    /// Makes the next caller renew it, unless that has only just been done.
    pub fn discard(&self) {
        self.held.lock().take_if(|held| !held.is_young());
    }

    fn fresh(&self) -> Option<Lease<T>> {
        self.lease_if(|held| held.is_young() || Timestamp::now() < held.lease.renew_at)
    }

    fn valid(&self) -> Option<Lease<T>> {
        self.lease_if(|held| Timestamp::now() < held.lease.end)
    }

    fn lease_if(&self, is_good: impl Fn(&Held<T>) -> bool) -> Option<Lease<T>> {
        self.held.lock().as_ref().filter(|held| is_good(held)).map(|held| held.lease.clone())
    }
}

/// A credential for each key, such as a role. It outlasts a reload of the configuration.
pub(crate) struct RenewedByKey<K, T, E>(Mutex<HashMap<K, Arc<Renewed<T, E>>>>);

impl<K, T, E> Default for RenewedByKey<K, T, E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, T: Clone, E: Clone + Display> RenewedByKey<K, T, E> {
    pub async fn get<F>(&self, key: &K, renew: impl FnOnce() -> F) -> Result<Lease<T>, E>
    where
        F: Future<Output = Result<Lease<T>, E>> + Send,
    {
        self.entry(key).get(renew).await
    }

    fn entry(&self, key: &K) -> Arc<Renewed<T, E>> {
        let mut entries = self.0.lock();
        if !entries.contains_key(key) {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1 || entry.valid().is_some());
        }
        Arc::clone(entries.entry(key.clone()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::future::join_all;
    use tokio::time::{advance, sleep};

    use super::*;

    type Outcome = Result<Lease<u32>, &'static str>;

    fn after(seconds: i64) -> Timestamp {
        Timestamp::now() + SignedDuration::from_secs(seconds)
    }

    /// What three callers get who come at once, and how many of them renew.
    async fn ask(
        renewed: &Renewed<u32, &'static str>,
        outcome: &Outcome,
    ) -> (Vec<Result<u32, &'static str>>, u32) {
        let renewals = AtomicU32::new(0);
        let renew = || async {
            renewals.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_secs(1)).await;
            outcome.clone()
        };
        let leases = join_all([(); 3].map(|()| renewed.get(renew))).await;
        (leases.into_iter().map(|lease| Ok(lease?.value)).collect(), renewals.into_inner())
    }

    #[test]
    fn a_lease_is_renewed_at_half_its_life_or_after_ten_minutes() {
        for (life, expected) in [(-60, 0), (120, 60), (3600, 600), (12 * 3600, 600)] {
            let lease = Lease::until((), after(life));
            assert!(lease.renew_at.duration_until(after(expected)).abs().as_secs() < 5, "{life}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_caller_renews_and_the_others_wait_only_if_the_old_credential_has_ended() {
        let (new, down): (Outcome, Outcome) = (Ok(Lease::until(2, after(3600))), Err("down"));
        for (renew_at, end, outcome, expected, renewals) in [
            (600, 3600, &new, [Ok(1), Ok(1), Ok(1)], 0),
            (-1, 3600, &new, [Ok(2), Ok(1), Ok(1)], 1),
            (-1, 3600, &down, [Ok(1), Ok(1), Ok(1)], 1),
            (-1, -1, &new, [Ok(2), Ok(2), Ok(2)], 1),
            (-1, -1, &down, [Err("down"); 3], 1),
        ] {
            let renewed = Renewed::default();
            let old = Lease { value: 1, renew_at: after(renew_at), end: after(end) };
            assert_eq!(ask(&renewed, &Ok(old)).await, (vec![Ok(1); 3], 1));
            advance(SHORTEST_LIFE * 2).await;
            assert_eq!(ask(&renewed, outcome).await, (expected.to_vec(), renewals));

            advance(SHORTEST_LIFE * 2).await;
            let is_missing = expected[0].is_err();
            assert_eq!(ask(&renewed, &new).await.1, u32::from(is_missing), "{renew_at} {end}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_credential_that_is_not_new_can_be_discarded() {
        let (renewed, outcome) = (Renewed::default(), Ok(Lease::until(1, after(3600))));
        ask(&renewed, &outcome).await;
        renewed.discard();
        assert_eq!(ask(&renewed, &outcome).await.1, 0);
        advance(SHORTEST_LIFE * 2).await;
        renewed.discard();
        assert_eq!(ask(&renewed, &outcome).await.1, 1);
    }
}
