//! Waits for an object to be deleted.

use landfall_core::health;
use landfall_core::job::{ErrorCode, Status};
use landfall_core::object::Object;

use super::watch::Observed;
use super::{ObjectPath, ObjectWatch};
use crate::client::timeout_cause;
use crate::{Client, Error, Result};

/// Waits until the object with this uid is gone, and reports what blocks its deletion meanwhile.
pub(crate) async fn wait_until_gone(
    client: &Client,
    index: usize,
    path: &ObjectPath,
    uid: &str,
) -> Result<()> {
    follow_until_gone(client, index, ObjectWatch::new(path.clone(), None, None), uid).await
}

pub(crate) async fn follow_until_gone(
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
