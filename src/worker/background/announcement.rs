//! Which changes of a release's status callbacks hear of.

use landfall_core::job::{ReleaseHealth, ReleaseStatus};
use landfall_core::object::json;
use serde::{Deserialize, Serialize};

/// What callbacks have last been told. Until then they take a release to be healthy.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Announced {
    is_degraded: bool,
    /// A digest of which fields have drifted, if any.
    drift: Option<String>,
}

impl Announced {
    /// Takes in a new status, and names the event if it is news. `progressing` and `unknown` are
    /// not: they come with each autoscaling, and for all releases at once with each outage.
    pub fn update(&mut self, status: &ReleaseStatus) -> Option<&'static str> {
        let fields = status.drift().map(|(object, drift)| (object, &drift.path, drift.change));
        let drift = status.summary.drifted.then(|| json::fingerprint(&Vec::from_iter(fields)));
        let has_new_drift = drift.is_some() && drift != self.drift;
        let is_degraded = match status.summary.health {
            ReleaseHealth::Healthy => false,
            ReleaseHealth::Degraded => true,
            ReleaseHealth::Progressing if has_new_drift => self.is_degraded,
            ReleaseHealth::Progressing | ReleaseHealth::Unknown => return None,
        };
        if (is_degraded, &drift) == (self.is_degraded, &self.drift) {
            return None;
        }
        *self = Self { is_degraded, drift };
        Some(match self {
            Self { is_degraded: true, .. } if !has_new_drift => "release.degraded",
            Self { drift: Some(_), .. } => "release.drifted",
            Self { drift: None, .. } => "release.healthy",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(health: &str, paths: &[&str]) -> ReleaseStatus {
        let drift = |path| json!({"path": path, "change": "added", "next_deploy": "keeps"});
        let resource = json!({
            "api_version": "v1", "kind": "ConfigMap", "name": "a", "status": "ready", "message": "",
            "diagnosis": [], "drift": Vec::from_iter(paths.iter().map(drift)), "drift_left_out": 0,
        });
        let status = json!({
            "cluster": "prod", "namespace": "shop", "name": "shop", "checked_at": "2030-01-01T00:00:00Z",
            "revision": 1, "health": health, "drifted": !paths.is_empty(), "images": [], "resources": [resource],
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn each_change_is_news_once_and_an_outage_or_a_rollout_is_none() {
        let mut announced = Announced::default();
        for (health, paths, event) in [
            ("healthy", &[][..], None),
            ("progressing", &["a"], Some("release.drifted")),
            ("healthy", &["a"], None),
            ("unknown", &[], None),
            ("unknown", &["b"], None),
            ("healthy", &["a"], None),
            ("healthy", &["a", "b"], Some("release.drifted")),
            ("degraded", &["a", "b"], Some("release.degraded")),
            ("progressing", &[], None),
            ("healthy", &[], Some("release.healthy")),
        ] {
            assert_eq!(announced.update(&status(health, paths)), event, "{health} {paths:?}");
        }
    }
}
