//! A request's query string. A parameter that a route does not know is an error.

use std::convert::Infallible;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jiff::Timestamp;
use landfall_core::duration::GoDuration;
use landfall_core::options::{unknown_choice, unknown_option};
use landfall_core::text::shorten;

use super::{Problem, Result};

const LARGEST_PAGE: u32 = 1000;

pub struct Params {
    pairs: Vec<(String, String)>,
    /// The names that the route has asked for.
    known: Vec<&'static str>,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let pairs =
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned();
        // The credential is not the route's business, and must not be quoted in its errors.
        Ok(Self { pairs: pairs.filter(|(name, _)| name != "token").collect(), known: Vec::new() })
    }
}

impl Params {
    pub fn all(&mut self, name: &'static str) -> Result<Vec<String>> {
        self.known.push(name);
        let values: Vec<String> =
            self.pairs.extract_if(.., |(given, _)| given == name).map(|(_, value)| value).collect();
        if values.iter().any(String::is_empty) {
            return Err(Problem::bad_option(format!(
                "`{name}=`: the value is empty; is a shell variable unset?"
            )));
        }
        if values.len() > 50 {
            return Err(Problem::bad_option(format!("`{name}` may be given 50 times at most")));
        }
        Ok(values)
    }

    pub fn one(&mut self, name: &'static str) -> Result<Option<String>> {
        let mut values = self.all(name)?;
        values.dedup();
        if values.len() > 1 {
            Err(Problem::bad_option(format!("`{name}` is given twice; give it once")))
        } else {
            Ok(values.pop())
        }
    }

    pub fn parsed<T: FromStr>(
        &mut self,
        name: &'static str,
        expected: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let parse = |text: String| {
            let value = text.parse().ok().filter(&is_valid);
            value.ok_or_else(|| {
                Problem::bad_option(format!("`{name}={}`: expected {expected}", shorten(&text, 64)))
            })
        };
        self.one(name)?.map(parse).transpose()
    }

    pub fn choice(&mut self, name: &'static str, choices: &[&str]) -> Result<Option<String>> {
        self.one(name)?.map(|value| chosen(name, value, choices)).transpose()
    }

    pub fn duration(&mut self, name: &'static str) -> Result<Option<Duration>> {
        Ok(self
            .parsed(name, "a duration such as 30s or 10m", |span: &GoDuration| !span.is_negative())?
            .map(GoDuration::duration))
    }

    /// A time, or how long ago it was.
    pub fn time(&mut self, name: &'static str) -> Result<Option<Timestamp>> {
        let parse = |text: String| {
            let ago = || {
                Timestamp::now()
                    .checked_sub(
                        text.parse::<GoDuration>()
                            .ok()
                            .filter(|span| !span.is_negative())?
                            .duration(),
                    )
                    .ok()
            };
            // A `+` that was not escaped has become a space.
            text.replace(' ', "+").parse().ok().or_else(ago).ok_or_else(|| {
                Problem::bad_option(format!(
                    "`{name}={}`: expected a time such as 2026-03-01T08:00:00Z, or how long \
                     ago, such as 24h",
                    shorten(&text, 64)
                ))
            })
        };
        self.one(name)?.map(parse).transpose()
    }

    pub fn labels(&mut self) -> Result<Vec<String>> {
        let labels = self.all("label")?;
        if labels.iter().all(|label| label.contains('=')) {
            Ok(labels)
        } else {
            Err(Problem::bad_option("`label` takes key=value"))
        }
    }

    pub fn limit(&mut self, default: u32) -> Result<u32> {
        let limit =
            self.parsed("limit", &format!("a number from 1 to {LARGEST_PAGE}"), |limit| {
                (1..=LARGEST_PAGE).contains(limit)
            })?;
        Ok(limit.unwrap_or(default))
    }

    pub fn cursor(&mut self) -> Result<Option<i64>> {
        self.parsed("cursor", "the `next` of the page before", |cursor| *cursor >= 0)
    }

    /// For a route that takes no other parameter.
    pub fn only_wait(mut self) -> Result<Option<Duration>> {
        let wait = self.duration("wait")?;
        self.finish().map(|()| wait)
    }

    pub fn finish(self) -> Result<()> {
        self.pairs.first().map_or(Ok(()), |(name, _)| Err(unknown_option(name, &self.known).into()))
    }

    /// The parameters that the route has not read, and the names of those that it has.
    pub fn rest(self) -> (Vec<(String, String)>, Vec<&'static str>) {
        (self.pairs, self.known)
    }
}

/// Takes one more item than a page holds, drops it, and gives the next page's cursor if it was there.
pub fn cut_page<T>(
    items: &mut Vec<T>,
    limit: u32,
    cursor: impl FnOnce(&T) -> String,
) -> Option<String> {
    let has_more = items.len() > limit as usize;
    items.truncate(limit as usize);
    if has_more { items.last().map(cursor) } else { None }
}

pub fn chosen(name: &str, value: String, choices: &[&str]) -> Result<String> {
    if choices.contains(&value.as_str()) {
        Ok(value)
    } else {
        Err(unknown_choice(name, &value, choices).into())
    }
}
