//! The API server's clock, which stamps objects. This machine's may differ from it.

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// How far the API server is ahead of this machine.
#[derive(Default)]
pub(super) struct Clock(Mutex<SignedDuration>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        let own = Timestamp::now();
        own.checked_add(*self.0.lock()).unwrap_or(own)
    }

    /// Learns from the `Date` header of an answer. It is in whole seconds, so the offset moves only
    /// as far as it must to agree.
    pub fn observe(&self, date: &[u8], sent: Timestamp, received: Timestamp) {
        let Ok(date) = DateTimeParser::new().parse_timestamp(date) else { return };
        let least = date.duration_since(received);
        let most = date.duration_since(sent) + SignedDuration::from_secs(1);
        let mut offset = self.0.lock();
        *offset = (*offset).max(least).min(most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_moves_only_when_the_date_contradicts_it() {
        let asked: Timestamp = "2031-04-05T06:07:08.5Z".parse().unwrap();
        for (date, milliseconds) in [
            ("Sat, 05 Apr 2031 06:07:08 GMT", 0),
            ("Sat, 05 Apr 2031 06:08:08 GMT", 59_500),
            ("Sat, 05 Apr 2031 06:06:08 GMT", -59_500),
            ("soon", 0),
        ] {
            let clock = Clock::default();
            clock.observe(date.as_bytes(), asked, asked);
            assert_eq!(clock.0.lock().as_millis(), milliseconds, "{date}");
        }
    }
}
