//! The `from` option: whose stored inputs a job reuses.

use std::str::FromStr;

#[derive(Debug, PartialEq)]
pub enum Reuse {
    /// The revision that the job's own release is running.
    Current,
    Job(String),
    Release {
        cluster: String,
        namespace: String,
        name: String,
        revision: Option<u32>,
    },
}

impl FromStr for Reuse {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected current, a job's id, or CLUSTER/NAMESPACE/RELEASE with an optional @REVISION";
        let (release, revision) = match text.split_once('@') {
            Some((release, number)) => (release, Some(number.parse().map_err(|_| EXPECTED)?)),
            None => (text, None),
        };
        match release.split('/').collect::<Vec<_>>()[..] {
            _ if text == "current" => Ok(Self::Current),
            [_] => Ok(Self::Job(text.parse::<ulid::Ulid>().map_err(|_| EXPECTED)?.to_string())),
            [cluster, namespace, name] if ![cluster, namespace, name].contains(&"") => {
                Ok(Self::Release {
                    cluster: cluster.to_owned(),
                    namespace: namespace.to_owned(),
                    name: name.to_owned(),
                    revision,
                })
            }
            _ => Err(EXPECTED),
        }
    }
}
