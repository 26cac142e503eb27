//! Which revision the ready pods are of, whatever the record says has succeeded.

/// One workload of a release, or a custom resource that owns some.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadyPods {
    /// Whether a ready pod runs the object as it is now.
    pub has_current: bool,
    /// Whether a ready pod runs an earlier version of it.
    pub has_old: bool,
}

/// What has become of a workload's pods in the revisions after the last that has succeeded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SinceSuccess {
    Unchanged,
    Changed,
    Added,
}

/// The revision of which every workload has a ready pod: the last that has `succeeded`, or else the
/// `latest`. If the pods are partly of each, it is neither.
pub fn by_pods(
    succeeded: Option<u32>,
    latest: u32,
    workloads: &[(ReadyPods, SinceSuccess)],
) -> Option<u32> {
    let runs_succeeded = workloads.iter().all(|(pods, since)| match since {
        SinceSuccess::Unchanged => pods.has_current || pods.has_old,
        SinceSuccess::Changed => pods.has_old,
        SinceSuccess::Added => true,
    });
    let runs_latest = !workloads.is_empty() && workloads.iter().all(|(pods, _)| pods.has_current);
    succeeded.filter(|_| runs_succeeded).or(runs_latest.then_some(latest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_serves_only_while_each_of_its_workloads_has_a_ready_pod_of_it() {
        for (succeeded, workloads, expected) in [
            (Some(1), "", Some(1)),
            (None, "", None),
            (Some(2), "unchanged:current", Some(2)),
            (Some(2), "unchanged:current unchanged:", None),
            (Some(1), "changed:old unchanged:current added:", Some(1)),
            (Some(1), "changed:old+current", Some(1)),
            (Some(1), "changed:", None),
            (Some(1), "changed:old changed:current", None),
            (Some(1), "changed:current unchanged:current", Some(2)),
            (None, "added:current", Some(2)),
        ] {
            let parse = |text: &str| {
                let pods = ReadyPods {
                    has_current: text.contains("current"),
                    has_old: text.contains("old"),
                };
                match text.split(':').next() {
                    Some("changed") => (pods, SinceSuccess::Changed),
                    Some("added") => (pods, SinceSuccess::Added),
                    _ => (pods, SinceSuccess::Unchanged),
                }
            };
            let parsed = Vec::from_iter(workloads.split_whitespace().map(parse));
            assert_eq!(by_pods(succeeded, 2, &parsed), expected, "{workloads}");
        }
    }
}
