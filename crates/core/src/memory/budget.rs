//! A number of bytes, from which parts are reserved in order.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

/// Large reservations may take three quarters of it, and wait in a line of their own. So they never
/// keep out the small ones. One that is larger than that share counts as all of the share.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    limit: usize,
    used: watch::Sender<Amount>,
    small_line: Mutex<()>,
    large_line: Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    all: usize,
    /// The part that counts against the share of large reservations.
    large: usize,
}

/// Given back when it is dropped.
pub struct Reservation {
    budget: Budget,
    amount: Amount,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        let (small_line, large_line) = Default::default();
        Self(Arc::new(Shared { limit, used: watch::Sender::default(), small_line, large_line }))
    }

    fn large_share(&self) -> usize {
        self.0.limit / 4 * 3
    }

    fn amount(&self, bytes: usize) -> Amount {
        let all = bytes.min(self.large_share());
        Amount { all, large: if self.is_large(bytes) { all } else { 0 } }
    }

    pub(super) fn is_large(&self, bytes: usize) -> bool {
        bytes > (self.0.limit / 64).max(512 << 10)
    }

    /// Whether a reservation of this size counts as less than it is.
    pub(super) fn is_oversized(&self, bytes: usize) -> bool {
        bytes > self.large_share()
    }

    fn line(&self, bytes: usize) -> &Mutex<()> {
        if self.is_large(bytes) { &self.0.large_line } else { &self.0.small_line }
    }

    pub(super) fn nothing(&self) -> Reservation {
        Reservation { budget: self.clone(), amount: Amount::default() }
    }

    /// `None` if there is no room, or others are waiting for it.
    pub(super) fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let _first = self.line(bytes).try_lock().ok()?;
        let mut reservation = self.nothing();
        reservation.try_grow(bytes).then_some(reservation)
    }

    /// Waits for room, in the order of asking.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let _first = self.line(bytes).lock().await;
        let mut reservation = self.nothing();
        let mut changes = self.0.used.subscribe();
        while !reservation.try_grow(bytes) {
            _ = changes.changed().await;
        }
        reservation
    }
}

impl Reservation {
    /// Says whether it now covers this many bytes.
    pub(super) fn try_grow(&mut self, bytes: usize) -> bool {
        let limit = self.budget.0.limit;
        let large_share = self.budget.large_share();
        self.budget.amount(bytes).all <= self.amount.all
            || self.resize_if(bytes, |used, new| {
                used.all <= limit && (new.large == 0 || used.large <= large_share)
            })
    }

    /// For memory that is in use already, whether or not there is room.
    pub fn resize(&mut self, bytes: usize) {
        self.resize_if(bytes, |_, _| true);
    }

    /// `fits` is given what would then be used in all, and by this reservation.
    fn resize_if(&mut self, bytes: usize, fits: impl Fn(Amount, Amount) -> bool) -> bool {
        let old = self.amount;
        let new = self.budget.amount(bytes);
        self.budget.0.used.send_if_modified(|used| {
            let then = Amount {
                all: used.all - old.all + new.all,
                large: used.large - old.large + new.large,
            };
            let fits = fits(then, new);
            if fits {
                *used = then;
                self.amount = new;
            }
            fits
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn small_reservations_pass_a_large_one_that_waits() {
        let budget = Budget::new(64 << 20);
        let mut oversized = budget.reserve(usize::MAX).await;
        let mut waiting = std::pin::pin!(budget.reserve(40 << 20));
        assert!(waiting.as_mut().now_or_never().is_none());
        let small: Vec<Reservation> = std::iter::from_fn(|| budget.try_reserve(1 << 20)).collect();
        assert_eq!(small.len(), 16);

        oversized.resize(9 << 20);
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(budget.try_reserve(2 << 20).is_none(), "it would overtake");
        drop(oversized);
        assert!(waiting.now_or_never().is_some());
    }
}
