//! One thing that is wrong with an object, and how serious it is.

use crate::job::Diagnosis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A state that every rollout passes through. It is reported only if the wait ends in it.
    Ordinary,
    /// Often heals, so it is reported and never ends the wait.
    Notable,
    /// Ends the wait if it lasts.
    Definite,
    Fatal,
}

/// A kind of fault that can end a wait. It is timed by kind, since its message may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    Pull,
    /// A container cannot be created as it is configured.
    Configuration,
    /// A volume lacks its ConfigMap or Secret.
    Mount,
    Crash,
    /// A quota or an admission rule keeps pods from being created.
    FailedCreate,
    /// A StatefulSet waits for a pod of an earlier revision that is broken.
    BrokenOldPod,
    /// The same, but the pod may only be slow.
    UnreadyOldPod,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub fault: Option<Fault>,
    pub diagnosis: Diagnosis,
    /// Which run of the container has the log worth reading.
    pub log: Option<ContainerRun>,
    /// The container's termination message. It is as confidential as the container's log.
    pub termination_message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerRun {
    Current,
    Previous,
}

impl Finding {
    /// Its diagnosis, with the container's log and its termination message.
    pub fn with_log(self, mut logs: String) -> Diagnosis {
        if let Some(message) = self.termination_message.filter(|message| !logs.contains(message)) {
            let separator = if logs.is_empty() || logs.ends_with('\n') { "" } else { "\n" };
            logs += &format!("{separator}termination message: {message}\n");
        }
        Diagnosis { logs: Some(logs).filter(|logs| !logs.is_empty()), ..self.diagnosis }
    }

    pub(super) fn new(severity: Severity, reason: &str, message: String) -> Self {
        Self {
            severity,
            fault: None,
            diagnosis: Diagnosis { reason: reason.to_owned(), message, ..Diagnosis::default() },
            log: None,
            termination_message: None,
        }
    }

    pub(super) fn definite(fault: Fault, reason: &str, message: String) -> Self {
        Self { fault: Some(fault), ..Self::new(Severity::Definite, reason, message) }
    }
}

/// False for the error text that the kubelet sends in place of a log, with status 200, once it has
/// removed the container.
pub fn is_log(answer: &str) -> bool {
    const KUBELET_ERRORS: [&str; 4] = [
        "unable to retrieve container logs for ",
        "failed to try resolving symlinks in path \"/var/log/pods/",
        "failed to open log file \"/var/log/pods/",
        "rpc error: code = NotFound desc = an error occurred when try to find container ",
    ];
    !answer.is_empty() && !KUBELET_ERRORS.iter().any(|error| answer.starts_with(error))
}

#[cfg(test)]
mod tests {
    use super::is_log;

    #[test]
    fn the_kubelets_words_for_a_log_that_has_gone_are_no_log() {
        let gone =
            r#"failed to try resolving symlinks in path "/var/log/pods/a_b_c/app/1.log": lstat"#;
        assert!(!is_log(gone) && !is_log("unable to retrieve container logs for containerd://a"));
        assert!(is_log(r#"failed to open log file "/data/app.log""#));
    }
}
