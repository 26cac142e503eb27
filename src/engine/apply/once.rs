//! Creates a Job or Pod exactly once, even when the answer to the request is lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::cluster::{self, Address, Cluster, Reply, Sighting, Subscription};
use crate::engine::retry::blame;
use crate::engine::{Result, Run};
use crate::object::Object;

/// How long the watch is given to show a Job that has come and gone.
const WATCH_LAG: Duration = Duration::from_secs(2);

/// A subscription whose watch is running, so that it misses nothing that follows.
pub(super) async fn watch_from_now(run: &Run, address: &Address) -> Result<Subscription> {
    let (mut subscription, mut trouble) = (run.cluster.subscribe(address), None);
    loop {
        match run
            .control
            .guard(subscription.next())
            .await
            .map_err(|stop| blame(stop, trouble.take()))?
        {
            Sighting::Trouble { error, hopeless: true } => return Err(error.failure().into()),
            Sighting::Trouble { error, .. } => trouble = Some(error),
            Sighting::Recovered => trouble = None,
            _ => return Ok(subscription),
        }
    }
}

/// The attempts at one creation.
pub(super) struct Creation<'a> {
    cluster: &'a Cluster,
    address: &'a Address,
    deletes_itself: bool,
    /// The uid of the object that this one replaces, whose last events may still be on their way.
    predecessor: Option<&'a str>,
    subscription: Mutex<Option<Subscription>>,
    /// Whether an attempt may have landed unseen.
    in_doubt: AtomicBool,
}

impl<'a> Creation<'a> {
    pub fn new(
        cluster: &'a Cluster,
        address: &'a Address,
        desired: &Value,
        predecessor: Option<&'a str>,
        subscription: Option<Subscription>,
    ) -> Self {
        let deletes_itself =
            desired.has("spec.ttlSecondsAfterFinished") || desired.has("spec.ttlStrategy");
        Self {
            cluster,
            address,
            deletes_itself,
            predecessor,
            subscription: Mutex::new(subscription),
            in_doubt: AtomicBool::new(false),
        }
    }

    /// Sends `write`, unless an earlier attempt has landed. `None` if that cannot be known.
    pub async fn attempt(
        &self,
        write: impl Future<Output = Result<Reply, cluster::Error>>,
    ) -> Result<Option<Reply>, cluster::Error> {
        if self.in_doubt.load(Ordering::Relaxed) {
            let mut found = self.cluster.get(self.address).await?;
            if found.is_none() && self.deletes_itself {
                found = timeout(WATCH_LAG, self.sighting()).await.ok().flatten();
            }
            if found.is_some() || self.deletes_itself {
                return Ok(found.map(|object| Reply { object, warnings: Vec::new() }));
            }
        }
        let outcome = write.await;
        self.in_doubt.fetch_or(
            outcome.as_ref().is_err_and(cluster::Error::may_have_landed),
            Ordering::Relaxed,
        );
        outcome.map(Some)
    }

    async fn sighting(&self) -> Option<Value> {
        let mut subscription = self.subscription.lock().await;
        loop {
            if let Sighting::Present(object) | Sighting::Deleted(object) =
                subscription.as_mut()?.next().await
                && Some(object.uid()) != self.predecessor
            {
                return Some(Value::clone(&object));
            }
        }
    }

    pub fn into_subscription(self) -> Option<Subscription> {
        self.subscription.into_inner()
    }
}
