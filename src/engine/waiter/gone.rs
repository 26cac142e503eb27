//! Waits for an object to be deleted.

use super::watch::Observed;
use super::{ObjectPath, ObjectWatch};
use crate::engine::client::timeout_cause;
use crate::engine::{Client, Error, Result};
use crate::health;
use crate::job::{ErrorCode, Status};
use crate::object::Object;

/// Waits until the object with this uid is gone, saying what holds it.
pub(in crate::engine) async fn wait_until_gone(
    client: &Client,
    index: usize,
    path: &ObjectPath,
    uid: &str,
) -> Result<()> {
    follow_until_gone(client, index, ObjectWatch::new(path.clone(), None, None), uid).await
}

pub(in crate::engine) async fn follow_until_gone(
    client: &Client,
    index: usize,
    mut watch: ObjectWatch,
    uid: &str,
) -> Result<()> {
    let mut state = "not yet seen to go".to_owned();
    let mut observed = watch.known();
    loop {
        match observed {
            Some(Observed::Present(object)) if object.uid() == uid => {
                state = if object.is_terminating() {
                    health::held_deletion(&object)
                } else {
                    "it still exists".to_owned()
                };
                client.report.status(index, Status::Progressing, &state);
            }
            Some(_) => return Ok(()),
            None => {}
        }
        observed = match watch.next(client).await {
            Ok(observed) => Some(observed),
            Err(stop) if stop.is(ErrorCode::Timeout) => {
                return Err(timeout_cause(
                    Error::new(ErrorCode::Timeout, format!("{stop}: {state}")),
                    watch.last_error(),
                ));
            }
            Err(stop) => return Err(stop),
        };
    }
}
