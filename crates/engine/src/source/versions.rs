//! Helm's [version ranges](https://github.com/Masterminds/semver#checking-version-constraints).
//!
//! Cargo's differ: there, a bare version is a caret, and there is no "or".

use std::cmp::Ordering;

use landfall_core::text::some_of;
use semver::{Prerelease, Version};

use super::allowed_refs::AllowedRefs;
use super::error::Error;

/// Alternatives that are separated by `||`. A version fits if it passes every comparison of one of
/// them.
pub(super) struct Range(Vec<Vec<Comparison>>);

struct Comparison {
    operator: &'static str,
    /// With zeros for the numbers that are left open.
    version: Version,
    /// How many of the three numbers are given.
    given: usize,
}

/// Longer ones first.
const OPERATORS: [&str; 11] = [">=", "=>", "<=", "=<", "!=", "~>", ">", "<", "=", "~", "^"];

/// Parses a version whose numbers may be missing or wildcards. Also returns how many numbers are
/// given.
fn partial(text: &str) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text).split('+').next()?;
    let (numbers, prerelease) = text.split_once('-').unwrap_or((text, ""));
    let parts = numbers.split('.').take_while(|part| !["x", "X", "*"].contains(part));
    let given = parts
        .map(|part| part.parse().ok())
        .collect::<Option<Vec<u64>>>()
        .filter(|given| given.len() <= 3)?;
    let number = |index: usize| given.get(index).copied().unwrap_or(0);
    let version = Version {
        pre: Prerelease::new(prerelease).ok()?,
        ..Version::new(number(0), number(1), number(2))
    };
    Some((version, given.len()))
}

/// Whether it is one version, and no range.
pub(super) fn is_exact(text: &str) -> bool {
    partial(text).is_some_and(|(_, given)| given == 3)
}

/// Whether a tag is a version. As for Helm, a date, a build number or a commit id is none.
pub(super) fn is_version(tag: &str) -> bool {
    Version::parse(tag.strip_prefix('v').unwrap_or(tag)).is_ok()
}

impl Comparison {
    fn holds(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let (own, other) = (numbers(&self.version), numbers(version));
        let by_first = |count: usize| other[..count].cmp(&own[..count]);
        let order = version.cmp(&self.version);
        let by_given = if self.given == 3 { order } else { by_first(self.given) };
        let shares = |count: usize| order.is_ge() && by_first(count.min(self.given)).is_eq();
        match self.operator {
            ">=" | "=>" => order.is_ge(),
            "<" => order.is_lt(),
            ">" => by_given.is_gt(),
            "<=" | "=<" => by_given.is_le(),
            "!=" => by_given != Ordering::Equal,
            "~" | "~>" if self.given == 3 && own == [0; 3] => order.is_ge(),
            "~" | "~>" => shares(2),
            "^" => shares(own.iter().position(|number| *number > 0).map_or(3, |first| first + 1)),
            _ => order.is_ge() && by_given.is_eq(),
        }
    }
}

impl Range {
    /// `None` also for a version that names its build, for which no other build may stand in.
    pub fn parse(text: &str) -> Option<Self> {
        if text.contains('+') && is_version(text) {
            return None;
        }
        let alternative = |text: &str| {
            let mut comparisons: Vec<Comparison> = Vec::new();
            let mut rest = text.trim();
            while !rest.is_empty() {
                let (operator, after) = match rest.strip_prefix("- ") {
                    Some(after) => {
                        comparisons.last_mut()?.operator = ">=";
                        ("<=", after)
                    }
                    None => OPERATORS
                        .into_iter()
                        .find_map(|operator| Some((operator, rest.strip_prefix(operator)?)))
                        .unwrap_or(("=", rest)),
                };
                let after = after.trim_start();
                let (word, after) = after.split_once([' ', ',']).unwrap_or((after, ""));
                let (version, given) = partial(word)?;
                comparisons.push(Comparison { operator, version, given });
                rest = after.trim_start_matches([' ', ',']);
            }
            (!comparisons.is_empty()).then_some(comparisons)
        };
        text.split("||").map(alternative).collect::<Option<_>>().map(Self)
    }

    /// A prerelease fits only an alternative that names one.
    pub fn has(&self, version: &str) -> bool {
        let Some((version, 1..)) = partial(version) else { return false };
        self.0.iter().any(|comparisons| {
            (version.pre.is_empty() || comparisons.iter().any(|each| !each.version.pre.is_empty()))
                && comparisons.iter().all(|each| each.holds(&version))
        })
    }
}

/// Chooses as Helm does: the version whose text equals `wanted`, or else the highest in that range.
pub(super) fn choose<'a>(
    versions: &[&'a str],
    wanted: Option<&str>,
    allowed: &AllowedRefs,
) -> Result<&'a str, Error> {
    let wanted = wanted.unwrap_or("*");
    let mut versions = versions.to_vec();
    versions.sort_by_cached_key(|version| std::cmp::Reverse(partial(version)));
    let range = Range::parse(wanted).filter(|_| !versions.contains(&wanted));
    let fitting = Vec::from_iter(versions.iter().copied().filter(|version| {
        *version == wanted || range.as_ref().is_some_and(|range| range.has(version))
    }));
    match fitting.iter().find(|version| allowed.has_version(version)) {
        Some(version) => Ok(version),
        None if !fitting.is_empty() => Err(allowed.refuse(wanted).into()),
        None => Err(Error::Fetch(format!(
            "no version fits {wanted}; the highest are {}",
            some_of(&versions, 5)
        ))),
    }
}
