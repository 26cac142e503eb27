//! Durations as users write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// A duration in Go's style (`90s`, `1m30s`), in days or weeks, or in bare seconds. It may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GoDuration(SignedDuration);

/// The cap on durations, so that computing a deadline cannot overflow.
const LONGEST: Duration = Duration::from_hours(24 * 3650);

impl GoDuration {
    pub fn is_negative(self) -> bool {
        self.0.is_negative()
    }

    /// The duration, with zero for a negative one.
    pub fn duration(self) -> Duration {
        Duration::try_from(self.0).unwrap_or_default().min(LONGEST)
    }
}

impl From<Duration> for GoDuration {
    fn from(duration: Duration) -> Self {
        Self(duration.try_into().unwrap_or(SignedDuration::MAX))
    }
}

impl FromStr for GoDuration {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = match text.parse::<f64>() {
            Ok(seconds) => SignedDuration::try_from_secs_f64(seconds).ok(),
            Err(_) => text.parse().ok().or_else(|| {
                text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
            }),
        };
        duration
            .map(Self)
            .ok_or("expected a duration such as 90s, 1m30s, 2h or 3d, or a number of seconds")
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative() { "-" } else { "" };
        let words = format!("{:#}", self.0.max(-SignedDuration::MAX).abs());
        write!(f, "{sign}{}", words.replace(' ', ""))
    }
}

impl Serialize for GoDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_and_bare_seconds_are_read_and_written_back() {
        for (text, shown) in [
            ("90s", "1m30s"),
            ("1m30s", "1m30s"),
            ("90", "1m30s"),
            ("1.5h", "1h30m"),
            ("300ms", "300ms"),
            ("1d12h", "36h"),
            ("2w", "336h"),
            ("0", "0s"),
            ("-1s", "-1s"),
            ("-1", "-1s"),
        ] {
            let span: GoDuration = text.parse().unwrap();
            assert_eq!(span.to_string(), shown);
            assert_eq!(shown.parse(), Ok(span));
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "soon", "5x", "NaN", "inf", "1e300", "m", "1mo"] {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }
}
