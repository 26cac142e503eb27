//! Each caller's request rate, with bursts of up to two seconds' worth.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const BURST: Duration = Duration::from_secs(2);

/// For each caller, the time up to which its requests so far have used its allowance.
#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<String, Instant>>);

impl RateLimiter {
    pub fn admits(&self, caller: &str, per_second: NonZeroU32) -> bool {
        let now = Instant::now();
        let mut callers = self.0.lock();
        // Before the table grows, it drops those who have their whole allowance again.
        if callers.len() == callers.capacity() {
            callers.retain(|_, used| *used > now);
            let left = callers.len();
            callers.reserve(left);
        }
        let used = callers.entry(caller.to_owned()).or_insert(now);
        let next = (*used).max(now) + Duration::from_secs(1) / per_second.get();
        let admitted = next <= now + BURST;
        if admitted {
            *used = next;
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_the_steady_rate_for_that_caller_alone() {
        let limiter = RateLimiter::default();
        let admitted = |caller| {
            (0..100).filter(|_| limiter.admits(caller, NonZeroU32::new(10).unwrap())).count()
        };
        assert_eq!((admitted("a"), admitted("a"), admitted("b")), (20, 0, 20));
        tokio::time::advance(Duration::from_millis(500)).await;
        assert_eq!(admitted("a"), 5);
    }
}
