//! What the names of conditions, and the words in phases, usually mean.

/// What a part of a status suggests about its object, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::health) enum Sign {
    Failed,
    Paused,
    /// Its controller may try again.
    Error,
    Unready,
    /// It looks like trouble, but may be normal for this kind.
    Doubt,
    /// It looks like work under way, but may be normal for this kind.
    MaybeBusy,
    Ready,
    /// Counts as ready, unless the object is meant to end.
    Running,
}

/// The first of these conditions that an object has decides whether it is ready.
pub(super) const MAIN_CONDITIONS: [&str; 11] = [
    "Ready",
    "Available",
    "Healthy",
    "Programmed",
    "Succeeded",
    "Complete",
    "Completed",
    "Established",
    "Reconciled",
    "Synced",
    "Valid",
];

/// Conditions that must not be false.
const NEEDED: &str = "Ready Available Healthy Programmed Synced Reconciled Accepted ResolvedRefs \
    Installed Valid";
/// Conditions that must not be true.
const TROUBLE: &str =
    "NotReady Degraded HasErrors Error ErrorOccurred Invalid InvalidSpec Reconciling";

/// A condition whose name only contains one of these words is read like those above, but counts
/// only as a doubt.
const LIKE_NEEDED: &str = "Ready Available Healthy Programmed Synced Synchronized Reconciled \
    Accepted Resolved Installed Valid Succeeded Success Established Deployed Applied Configured \
    Admitted UpToDate Complete Initialized Provisioned Released Promoted";
const LIKE_TROUBLE: &str = "NotReady Unready Unhealthy Unavailable Degraded Error Invalid Fail \
    Stalled Terminal Conflict Fallback Blocked Partial Missing Rejected Abort OutOf Warning";
const LIKE_BUSY: &str = "Progress Pending Waiting Reconciling Creating Updating Upgrading Scaling \
    Deleting Provisioning Installing Issuing Rolling Restart Migrating Recovering";
const PAUSE: &str = "Paused Suspended Hibernat Stopped";

const GOOD_WORDS: &str = "ready available healthy bound succeeded successful success complete \
    completed deployed operational online green";
const RUNNING_WORDS: &str = "running active serving";
const ERROR_WORDS: &str = "fail error invalid abort crash";
const UNWELL_WORDS: &str = "degraded unhealthy notready unready unavailable critical stalled";
const BUSY_WORDS: &str = "pending progress waiting creating updating upgrading provisioning \
    initializing scaling starting stopping applying deploying migrating reconciling installing \
    deleting terminating";
const DOUBTFUL_WORDS: &str = "unknown yellow warn partial missing outof inconclusive denied \
    rejected cancel expired blocked lost";

fn is_one_of(words: &str, text: &str) -> bool {
    words.split_whitespace().any(|word| word == text)
}

fn has_one_of(words: &str, text: &str) -> bool {
    words.split_whitespace().any(|word| text.contains(word))
}

pub(super) fn is_needed(condition: &str) -> bool {
    is_one_of(NEEDED, condition)
}

/// What a condition other than the main one means. `status` is `None` for Unknown.
pub(super) fn of_condition(name: &str, status: Option<bool>, reason: &str) -> Option<Sign> {
    // `NoWarnings` is read as `Warnings` with the opposite status. `NotReady` is in the lists itself.
    let (name, status) =
        match name.strip_prefix("No").filter(|rest| rest.starts_with(char::is_uppercase)) {
            Some(rest) if has_one_of(LIKE_TROUBLE, rest) => (rest, status.map(|status| !status)),
            Some(_) => return (status == Some(true)).then_some(Sign::Doubt),
            None => (name, status),
        };
    let has_bad_reason =
        has_one_of("Error Fail Abort Exceeded", reason) && !reason.starts_with("No");
    match status {
        Some(true) if matches!(name, "Stalled" | "Failed") => Some(Sign::Failed),
        Some(true) if has_one_of(PAUSE, name) => Some(Sign::Paused),
        Some(true) if is_one_of(TROUBLE, name) => Some(Sign::Unready),
        Some(true) if has_one_of(LIKE_TROUBLE, name) => Some(Sign::Doubt),
        // A Deployment's `Progressing` stays true after its rollout, and many operators copy that.
        Some(true) if name == "Progressing" && has_one_of("Available Complete Succe", reason) => {
            None
        }
        Some(true) if has_one_of(LIKE_BUSY, name) || name == "Running" && reason != "Ready" => {
            Some(Sign::MaybeBusy)
        }
        Some(true) => None,
        _ if reason.ends_with("Paused") && !has_one_of(PAUSE, name) => Some(Sign::Paused),
        _ if has_one_of(LIKE_TROUBLE, name) || has_one_of(PAUSE, name) => None,
        Some(false) if is_needed(name) => Some(Sign::Unready),
        _ => (has_one_of(LIKE_NEEDED, name) || has_bad_reason).then_some(Sign::Doubt),
    }
}

/// [`of_word`] for a field that describes the whole object, where an unknown word casts doubt.
pub(super) fn of_main_word(text: &str) -> Option<Sign> {
    let word = text.to_lowercase();
    let is_harmless = word.ends_with("ed") || word.ends_with("ok") || has_one_of(GOOD_WORDS, &word);
    of_word(text).or((!is_harmless).then_some(Sign::Doubt))
}

/// What a phase, a state or a word for health means, if it is a usual one.
pub(super) fn of_word(text: &str) -> Option<Sign> {
    let word: String = text.chars().filter(char::is_ascii_alphanumeric).collect();
    let word = word.to_lowercase();
    Some(match word.as_str() {
        word if is_one_of(GOOD_WORDS, word) => Sign::Ready,
        word if is_one_of(RUNNING_WORDS, word) => Sign::Running,
        word if has_one_of(&PAUSE.to_lowercase(), word) => Sign::Paused,
        word if has_one_of(ERROR_WORDS, word) || word == "healtherr" => Sign::Error,
        word if has_one_of(UNWELL_WORDS, word) || word == "red" => Sign::Unready,
        word if has_one_of(BUSY_WORDS, word) => Sign::Unready,
        word if has_one_of(DOUBTFUL_WORDS, word) => Sign::Doubt,
        word if word.starts_with("not") || word.starts_with("un") => Sign::Doubt,
        word if word.ends_with("ing") => Sign::MaybeBusy,
        _ => return None,
    })
}
