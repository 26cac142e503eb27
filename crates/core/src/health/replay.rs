//! Plays back what a real kubelet reported, with the default options, and checks each outcome.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::diagnosis::{FaultTracker, Finding, Severity, Writes};
use super::settling::{Settling, Stability};
use super::{RelatedObjects, is_ready};
use crate::object::Object;
use crate::options::Settle;

/// How long the last recorded state is taken to last.
const EPILOGUE_SECONDS: f64 = 40.0;

struct Recording(Value);

fn at(entry: &Value) -> f64 {
    entry["at"].as_f64().unwrap()
}

impl Recording {
    fn read(name: &str) -> Self {
        let path = format!("{}/tests/cases/kubelet/{name}.json", env!("CARGO_MANIFEST_DIR"));
        Self(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
    }

    fn time(&self, seconds: f64) -> Timestamp {
        self.0.time("created").unwrap() + SignedDuration::from_secs_f64(seconds)
    }

    fn related(&self, seconds: f64) -> RelatedObjects {
        let state = self.0.items("states").iter().rfind(|state| at(state) <= seconds).unwrap();
        let metadata = json!({
            "name": "web",
            "uid": "web",
            "creationTimestamp": self.0["created"],
            "deletionTimestamp": state.flag("terminating").then_some("soon"),
        });
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.0["spec"], "status": state["status"],
        });
        let happened = self.0.items("events").iter().filter(|event| at(event) <= seconds);
        let versioned = |event: &Value| {
            let mut event = event.clone();
            let version = event.time("lastTimestamp").unwrap_or_default().as_second();
            event["metadata"] = json!({"resourceVersion": version.to_string()});
            Arc::new(event)
        };
        let events = [("web".to_owned(), happened.map(versioned).collect())];
        RelatedObjects {
            pods: vec![Arc::new(pod)],
            events: Some(events.into()),
            ..RelatedObjects::default()
        }
    }

    /// The pod's Job, if it has one.
    fn job(&self, seconds: f64) -> Option<Value> {
        let failure = self.0.get("job_failure")?;
        let failed =
            json!({"type": "FailureTarget", "status": "True", "reason": failure["reason"]});
        let conditions = Vec::from_iter((at(failure) <= seconds).then_some(failed));
        Some(
            json!({"apiVersion": "batch/v1", "kind": "Job", "status": {"active": 1, "conditions": conditions}}),
        )
    }

    /// `ready`, `failed` or `undecided`; how many seconds into the job; and the last finding.
    fn play(&self) -> (&'static str, f64, Option<Finding>) {
        let began = self.0["deployed_at"].as_f64().unwrap();
        let from = Some(self.time(began));
        let mut fault_tracker = FaultTracker::new(
            Some(Duration::from_secs(20)),
            Writes { from, include_workload: false },
        );
        let mut settling = Settling::new(Settle::Default(Duration::from_secs(10)), from);
        let epilogue = if self.0.flag("is_cut_short") { 0.2 } else { EPILOGUE_SECONDS };
        let length = at(self.0.items("states").last().unwrap()) + epilogue - began;
        let mut worst = None;
        for elapsed in
            (1..).map(|tenth| f64::from(tenth) / 10.0).take_while(|elapsed| *elapsed < length)
        {
            let seconds = began + elapsed + 0.01;
            let now = self.time(seconds);
            let related = self.related(seconds);
            let job = self.job(seconds);
            let pod = related.pods[0].as_ref();
            if job.is_none()
                && is_ready(pod)
                && settling.assess(&[pod], 1, now) == Stability::Settled
            {
                return ("ready", elapsed, worst);
            }
            let findings = fault_tracker.examine(job.as_ref().unwrap_or(pod), &related, now);
            worst = findings.into_iter().next().or(worst);
            if job.as_ref().is_some_and(super::has_failed)
                || worst.as_ref().is_some_and(|worst| worst.severity == Severity::Fatal)
            {
                return ("failed", elapsed, worst);
            }
        }
        ("undecided", length, worst)
    }
}

#[test]
fn every_recorded_pod_reaches_the_right_outcome_in_time() {
    // The recording, the outcome, the second in which it comes, and what is said.
    let table = "
        config-fixed-late     | ready     | 87 | is not ready
        config-fixed-late-2   | ready     | 41 | is not ready
        configmap-env         | failed    | 24 | configmap \"settings\" not found
        configmap-volume      | failed    | 29 | configmap \"settings\" not found
        crash-probe           | failed    | 36 | keeps crashing in container app (exit code 1)
        crash0-install-1      | failed    | 50 | keeps crashing in container app (exit code 1)
        crash0-install-2      | failed    | 37 | keeps crashing in container app (exit code 1)
        crash0-runc           | failed    | 34 | keeps crashing in container app (exit code 1)
        crash0-update-1       | undecided | -  | failed in container app (exit code 1)
        crash2-install-1      | undecided | -  | was restarted after a crash
        crash2-update-1       | failed    | 46 | keeps crashing in container app (exit code 1)
        exit0-1               | undecided | -  | has exited with code 0 in container app, which must stay running
        exit0-probe           | failed    | 27 | keeps exiting with code 0 in container app, which must stay running
        init-fails            | failed    | 24 | keeps crashing in init container migrate (exit code 3)
        job-deadline          | failed    | 19 | is still running in container app at the Job's deadline
        job-deadline-term     | failed    | 20 | is still running in container app at the Job's deadline
        job-fails             | failed    | 5  | failed in container app (exit code 4)
        job-fails-onfailure   | failed    | 19 | a crash in container app (exit code 4)
        liveness              | failed    | 30 | container app fails its liveness probe (Liveness probe failed: HTTP
        liveness-unready      | failed    | 37 | container app fails its liveness probe (Liveness probe failed: HTTP
        missing-key           | failed    | 22 | couldn't find key url in ConfigMap
        missing-key-volume    | failed    | 20 | non-existent config key: url
        missing-tag           | failed    | 28 | (ImagePullBackOff: registry.test/app:missing: not found)
        no-command            | failed    | 23 | cannot start container app: executable file `/app/server` not found
        no-command-runc       | failed    | 23 | cannot start container app: exec: \"/app/server\": stat
        non-root              | failed    | 34 | has runAsNonRoot and image will run as root
        oom                   | failed    | 33 | OOMKilled: out of memory
        oom-probe             | failed    | 24 | OOMKilled: out of memory
        password              | failed    | 28 | 401 Unauthorized); the pod has no imagePullSecrets
        password-fixed-late   | ready     | 98 | the kubelet is backing off
        password-fixed-late-2 | ready     | 56 | the kubelet is backing off
        poststart             | failed    | 28 | exited with 7: cannot register with consul)
        pull-secret-missing   | failed    | 21 | its imagePullSecret regcred does not exist
        readiness             | undecided | -  | (Readiness probe failed: HTTP probe failed with statuscode: 404)
        recovers-1            | ready     | 38 | was restarted after a crash
        recovers-2            | ready     | 26 | was restarted after a crash
        recovers-noprobe      | ready     | 29 | was restarted after a crash
        registry-down         | undecided | -  | connection refused
        sidecar               | failed    | 34 | keeps crashing in sidecar container proxy (exit code 2)
        sidecar-probe         | failed    | 23 | keeps crashing in sidecar container proxy (exit code 2)
        startup               | failed    | 30 | container app fails its startup probe (Startup probe failed: HTTP
        startup-sigkill       | failed    | 41 | container app fails its startup probe (Startup probe failed: HTTP
        termination-message   | failed    | 26 | keeps crashing in container app (exit code 9)";
    for row in table.trim().lines() {
        let [name, outcome, second, words] = row.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        let (got, seconds, finding) = Recording::read(name).play();
        let message = finding.map(|finding| finding.diagnosis.message).unwrap_or_default();
        let got_second = if got == "undecided" { "-".to_owned() } else { format!("{seconds:.0}") };
        assert_eq!((got, got_second.as_str()), (outcome, second), "{name}: {message}");
        assert!(message.contains(words), "{name}: {message}");
    }
}

#[test]
fn a_termination_message_is_kept_apart_from_what_every_reader_sees() {
    let finding = Recording::read("termination-message").play().2.unwrap();
    assert_eq!(finding.termination_message.as_deref(), Some("licence expired"));
    assert!(!json!(finding.diagnosis).to_string().contains("licence"));
}
