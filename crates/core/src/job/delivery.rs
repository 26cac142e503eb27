//! The sending of one event to one callback, and when to try it again.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The pauses after each failed attempt: about three days in all.
const BACKOFF_SECONDS: [u64; 11] =
    [2, 10, 60, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// The configured receiver.
    #[schema(example = "portal")]
    pub name: String,
    #[schema(example = "job.succeeded")]
    pub event: String,
    pub state: DeliveryState,
    pub attempts: Vec<DeliveryAttempt>,
    pub next_attempt_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Pending,
    Delivered,
    Failed,
    /// A commit status that had not got through when a later one was due.
    Superseded,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryAttempt {
    pub time: Timestamp,
    /// The receiver's HTTP status, if it answered.
    pub status: Option<u16>,
    pub error: Option<String>,
}

impl Delivery {
    /// One whose first attempt is due `now`.
    pub fn new(name: String, event: String, now: Timestamp) -> Self {
        Self {
            name,
            event,
            state: DeliveryState::Pending,
            attempts: Vec::new(),
            next_attempt_at: Some(now),
        }
    }

    /// Notes an attempt after which there is no other, whatever its status.
    pub fn end(&mut self, attempt: DeliveryAttempt, state: DeliveryState) {
        self.state = state;
        self.next_attempt_at = None;
        self.attempts.push(attempt);
    }

    /// `asked` is the receiver's Retry-After, and `jitter` is from 0 to 1.
    pub fn note(&mut self, attempt: DeliveryAttempt, asked: Option<Duration>, jitter: f64) {
        let pause = BACKOFF_SECONDS
            .get(self.attempts.len())
            .map(|seconds| Duration::from_secs(*seconds).mul_f64(1.0 + jitter / 5.0));
        (self.state, self.next_attempt_at) = match (attempt.status, pause) {
            (Some(200..300), _) => (DeliveryState::Delivered, None),
            (Some(410), _) | (_, None) => (DeliveryState::Failed, None),
            (_, Some(pause)) => (
                DeliveryState::Pending,
                Some(
                    attempt.time
                        + pause.max(asked.unwrap_or_default().min(Duration::from_hours(24))),
                ),
            ),
        };
        self.attempts.push(attempt);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_heed_the_receiver_until_it_is_given_up() {
        let mut delivery = Delivery {
            name: "a".into(),
            event: "e".into(),
            state: DeliveryState::Pending,
            attempts: vec![],
            next_attempt_at: None,
        };
        let mut fail = |asked: Option<u64>| {
            delivery.note(
                DeliveryAttempt { time: Timestamp::UNIX_EPOCH, status: Some(503), error: None },
                asked.map(Duration::from_secs),
                0.0,
            );
            delivery.next_attempt_at.map(Timestamp::as_second)
        };
        assert_eq!([fail(None), fail(Some(45)), fail(Some(1))], [Some(2), Some(45), Some(60)]);
        assert_eq!(std::iter::repeat_with(|| fail(None)).take_while(Option::is_some).count(), 8);
        assert_eq!(delivery.state, DeliveryState::Failed);
    }
}
