//! Finds one chart in a Helm repository's index. An index can be tens of megabytes, so no tree is built of it.

use std::io::BufRead;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libyaml_safer::{EventData, Parser};
use serde::{Deserialize, Serialize};

const DEEPEST: usize = 64;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ChartVersion {
    pub version: String,
    pub url: Option<String>,
    /// The archive's SHA-256, in hex. It may be empty.
    pub digest: String,
}

enum Within {
    /// With the key whose value comes next.
    Map(Option<String>),
    List,
}

/// `None` if `index` is not a valid index.
pub(super) fn entries_of(index: impl BufRead, chart: &str) -> Option<Vec<ChartVersion>> {
    // libyaml-safer panics on some malformed tags.
    catch_unwind(AssertUnwindSafe(|| walk(index, chart))).ok()?
}

fn walk(index: impl BufRead, chart: &str) -> Option<Vec<ChartVersion>> {
    use Within::{List, Map};

    let mut parser = Parser::new();
    parser.set_input(index);
    let mut path: Vec<Within> = Vec::new();
    let mut entries: Option<Vec<ChartVersion>> = None;
    while path.len() < DEEPEST {
        let event = parser.parse().ok()?.data;
        let in_chart = match &path[..] {
            [Map(Some(top)), Map(Some(name)), List, rest @ ..]
                if top == "entries" && name == chart =>
            {
                Some(rest)
            }
            _ => None,
        };
        match event {
            EventData::StreamEnd => return entries,
            EventData::MappingStart { .. } => {
                if let Some([]) = in_chart {
                    entries.as_mut()?.push(ChartVersion::default());
                }
                path.push(Map(None));
                continue;
            }
            EventData::SequenceStart { .. } => {
                path.push(List);
                continue;
            }
            EventData::Scalar { value, .. } if matches!(path.last(), Some(Map(None))) => {
                if path.len() == 1 && value == "entries" {
                    entries = Some(Vec::new());
                }
                *path.last_mut()? = Map(Some(value));
                continue;
            }
            EventData::Scalar { value, .. } => {
                match (in_chart, entries.as_mut().and_then(|entries| entries.last_mut())) {
                    (Some([Map(Some(field))]), Some(entry)) if field == "version" => {
                        entry.version = value
                    }
                    (Some([Map(Some(field))]), Some(entry)) if field == "digest" => {
                        entry.digest = value
                    }
                    (Some([Map(Some(field)), List]), Some(entry)) if field == "urls" => {
                        _ = entry.url.get_or_insert(value)
                    }
                    _ => {}
                }
            }
            EventData::MappingEnd | EventData::SequenceEnd => _ = path.pop(),
            _ => {}
        }
        // A value has ended, so a key comes next.
        if let Some(Map(key)) = path.last_mut() {
            *key = None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_charts_own_fields_are_read() {
        let index = b"entries:\n  db: [{version: 9.0.0}]\n  web:\n  - dependencies: [{version: 5.0.0}]\n    version: 1.10\n    urls: [a, b]\n";
        assert_eq!(
            entries_of(&index[..], "web").unwrap(),
            [ChartVersion { version: "1.10".into(), url: Some("a".into()), digest: String::new() }]
        );
        assert_eq!(entries_of(&index[..], "absent").unwrap(), []);
        assert_eq!(entries_of(&b"<html>Sign in</html>"[..], "web"), None);
    }
}
