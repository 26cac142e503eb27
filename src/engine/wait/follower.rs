//! The successive states of one object, never older than one already seen.

use std::sync::Arc;

use serde_json::Value;

use crate::cluster::{self, Address, Sighting, Subscription};
use crate::engine::{Result, Run};
use crate::job::Applied;
use crate::object::{self, Object};

pub(super) enum Sight {
    Present(Arc<Value>),
    /// With its last state.
    Deleted(Arc<Value>),
    /// It is not there, and was not seen to go.
    Missing,
}

pub(in crate::engine) struct Follower {
    address: Address,
    /// Opened only once it is needed: most objects are ready as soon as they are written.
    subscription: Option<Subscription>,
    newest: Option<Arc<Value>>,
    /// Whether the server itself has to be asked, because nothing is known or the watch lacks it.
    must_read: bool,
    trouble: Option<cluster::Error>,
}

impl Follower {
    pub fn new(
        address: Address,
        current: Option<Value>,
        subscription: Option<Subscription>,
    ) -> Self {
        Self {
            address,
            subscription,
            must_read: current.is_none(),
            newest: current.map(Arc::new),
            trouble: None,
        }
    }

    /// For an object that was just found not to exist.
    pub(super) fn of_missing(address: Address) -> Self {
        Self { must_read: false, ..Self::new(address, None, None) }
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) fn known(&self) -> Option<Sight> {
        (!self.must_read).then(|| self.newest.clone().map_or(Sight::Missing, Sight::Present))
    }

    /// For a wait that goes on after a pause. The states that it has missed are passed over.
    pub(super) fn read_again(&mut self) {
        self.must_read = true;
    }

    pub(super) fn is_reading(&self) -> bool {
        self.must_read
    }

    /// What is wrong with the watch, if it is broken now.
    pub(super) fn trouble(&self) -> Option<cluster::Error> {
        self.trouble.clone()
    }

    pub(super) fn is_current(&self) -> bool {
        self.trouble.is_none()
    }

    /// With no pods, even a broken rollout counts as complete.
    pub(super) fn was_scaled_to_zero(&self, applied: Option<(&Applied, &Value)>) -> bool {
        let is_zero = |object: &Arc<Value>| {
            object::is_workload(object.group_kind()) && object.at("spec.replicas") == 0
        };
        applied.is_some_and(|(applied, _)| applied.had_replicas)
            && self.newest.as_ref().is_some_and(is_zero)
    }

    /// The next state, or why the run has stopped. Cancel safe.
    pub(super) async fn next(&mut self, run: &Run) -> Result<Sight> {
        loop {
            if self.must_read {
                let found = run.get(&self.address).await?.map(Arc::new);
                self.must_read = false;
                self.newest = found.clone().or(self.newest.take());
                return Ok(found.map_or(Sight::Missing, Sight::Present));
            }
            let subscription =
                self.subscription.get_or_insert_with(|| run.cluster.subscribe(&self.address));
            match run.control.guard(subscription.next()).await? {
                Sighting::Present(object) if self.is_news(&object) => {
                    return Ok(Sight::Present(object));
                }
                Sighting::Deleted(object) if self.is_news(&object) => {
                    return Ok(Sight::Deleted(object));
                }
                Sighting::Present(_) | Sighting::Deleted(_) => {}
                Sighting::Absent => self.must_read = true,
                Sighting::Recovered => self.trouble = None,
                Sighting::Trouble { error, hopeless: true } => return Err(error.failure().into()),
                Sighting::Trouble { error, .. } => {
                    run.report.warn(None, &format!("retrying the watch: {error}"));
                    self.trouble = Some(error);
                }
            }
        }
    }

    /// A shared watch can lag behind the answer to a write.
    fn is_news(&mut self, object: &Arc<Value>) -> bool {
        let is_older = |newest: &Arc<Value>| match (object.version(), newest.version()) {
            (Some(version), Some(newest)) => version <= newest,
            _ => object.uid() == newest.uid() && object.generation() < newest.generation(),
        };
        let news = !self.newest.as_ref().is_some_and(is_older);
        if news {
            self.newest = Some(Arc::clone(object));
        }
        news
    }
}
