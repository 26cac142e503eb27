//! How many event streams and long polls each caller has open.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct StreamLimiter(Arc<Mutex<HashMap<String, u32>>>);

/// Counts as one open stream until it is dropped.
pub struct StreamPermit(StreamLimiter, String);

impl StreamLimiter {
    pub fn acquire(&self, caller: &str, most: u32, most_of_one: u32) -> Option<StreamPermit> {
        let mut taken = self.0.lock();
        let total: u32 = taken.values().sum();
        let own = taken.entry(caller.to_owned()).or_default();
        if total >= most || *own >= most_of_one {
            return None;
        }
        *own += 1;
        Some(StreamPermit(self.clone(), caller.to_owned()))
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        if let Some(own) = self.0.0.lock().get_mut(&self.1) {
            *own -= 1;
        }
    }
}
