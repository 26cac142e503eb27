//! What the words in phases, and in the names and reasons of conditions, usually mean.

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
    /// One part is well. That counts as ready if nothing is unclear.
    PartReady,
    Unclear,
}

// Whole words.
const GOOD: &str = "ready available healthy bound succeeded successful success complete completed \
    deployed operational online green ok installed synced synchronized reconciled applied \
    established programmed stable up-to-date in-sync";
const RUNNING: &str = "running active serving";
/// As a condition, each is all that some kinds report. As a phase, more may follow it.
const ACCEPTED: &str = "accepted admitted provided";
/// Steps on the way to ready.
const STEPS: &str = "created initialized scheduled resolved released promoted registered launched \
    bootstrapped connected reachable approved verified validated issued attached started done \
    finished configured provisioned valid succeeding passing";
const NEGATIONS: [&str; 4] = ["-no-", "-not-", "-non-", "-without-"];

// Beginnings of words. One that ends with a hyphen is a whole word.
const PAUSE: &str = "paused suspended hibernat stopped";
const ERROR: &str = "fail- fails failed failing failure err- error invalid abort crash fatal";
const UNWELL: &str =
    "degraded unhealthy not-ready notready unready unavailable critical stalled red-";
const BUSY: &str = "pending progress inprogress waiting creating updating upgrading provisioning \
    initializing scaling starting stopping applying deploying migrating reconciling installing \
    deleting terminating issuing rolling restart recovering";
const DOUBTFUL: &str = "unknown yellow warn partial missing out-of outof inconclusive denied \
    rejected refused forbidden unauthorized cancel expired blocked lost terminal conflict fallback \
    exceeded exhausted insufficient mismatch timeout timed-out back-off backoff not-found stale \
    outdated drift incomplete incompatible unreachable unschedulable unsupported unable cannot \
    disconnected offline down- broken stuck disabled cordoned ignored orphan rollback rolled-back \
    deleted terminated";

/// A name or a phrase as words, however it was cased: `NotReady` and `NOT_READY` are `-not-ready-`.
pub(super) struct Words(String);

impl Words {
    pub fn of(text: &str) -> Self {
        let mut words = String::from("-");
        let mut last = ' ';
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            let starts_word = letter.is_uppercase()
                && (!last.is_uppercase() || letters.peek().is_some_and(|next| next.is_lowercase()));
            if (starts_word || !letter.is_alphanumeric()) && !words.ends_with('-') {
                words.push('-');
            }
            words.extend(letter.to_lowercase().filter(|letter| letter.is_alphanumeric()));
            last = letter;
        }
        if !words.ends_with('-') {
            words.push('-');
        }
        Self(words)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split('-').filter(|word| !word.is_empty())
    }

    /// The text from each word on.
    fn tails(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('-').filter_map(|(at, _)| self.0.get(at + 1..))
    }

    pub fn is(&self, list: &str) -> bool {
        list.split_whitespace().any(|word| word == self.0.trim_matches('-'))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        let is_listed = |tail| list.split_whitespace().any(|word| word == tail);
        self.tails().filter_map(|tail| tail.strip_suffix('-')).any(is_listed)
    }

    /// Whether a word begins with one of these.
    pub fn has(&self, stems: &str) -> bool {
        stems.split_whitespace().any(|stem| self.tails().any(|tail| tail.starts_with(stem)))
    }

    fn has_word(&self, list: &str) -> bool {
        list.split_whitespace().any(|listed| self.iter().any(|word| word == listed))
    }

    /// Not so for `NotReady` and `NotFound`, which are words of their own, or for `FailedNoQuota`.
    pub fn is_negated(&self) -> bool {
        let before = NEGATIONS.iter().find_map(|negation| Some(self.0.split_once(negation)?.0));
        before.is_some_and(|before| !Self::of(before).is_trouble())
            && !self.has("not-ready not-found")
    }

    pub fn is_pause(&self) -> bool {
        self.has(PAUSE)
    }

    pub fn asks_to_pause(&self) -> bool {
        self.has_word("pause paused suspend suspended") && !self.is_negated()
    }

    pub fn is_error(&self) -> bool {
        self.has(ERROR)
    }

    pub fn is_trouble(&self) -> bool {
        self.is_error() || self.has(UNWELL) || self.has(DOUBTFUL)
    }

    /// The last word decides, so `ScalingCompleted` is not busy.
    pub fn is_busy(&self) -> bool {
        let is_a_verb = self.0.ends_with("ing-") && self.iter().count() == 1;
        (self.has(BUSY) || is_a_verb) && !self.ends_well() && !self.is_running()
    }

    pub fn is_running(&self) -> bool {
        self.ends_with(RUNNING)
    }

    /// Whether a condition of this name says that something is ready.
    pub fn is_good(&self) -> bool {
        (self.ends_with(GOOD) || self.ends_with(ACCEPTED)) && !self.is_negated()
    }

    fn ends_well(&self) -> bool {
        self.is_good() || self.ends_with(STEPS)
    }

    /// Whether it is bad for a condition of this name to be false.
    pub fn is_wanted(&self) -> bool {
        self.ends_well() || self.has_word(GOOD) || self.has_word("resolved")
    }

    /// Whether, as a reason, it tells of trouble or of work under way. `NoErrors` does not.
    pub fn is_bad_reason(&self) -> bool {
        let is_bad = self.is_trouble() || self.has(BUSY) && self.is_busy();
        is_bad && !self.is_negated() && !self.has("disabled")
    }

    /// What it means as a phase, a state or a word for health, if it is a usual one.
    pub fn as_phase(&self) -> Option<Sign> {
        let denies = |word: &str| word.starts_with("not") || word.starts_with("un");
        Some(match () {
            () if self.is(GOOD) || self.is("valid health-ok") => Sign::Ready,
            () if self.is(RUNNING) => Sign::Running,
            () if self.is_pause() => Sign::Paused,
            () if self.is_error() => Sign::Error,
            () if self.has(UNWELL) => Sign::Unready,
            () if self.has(BUSY) && !self.ends_with("complete completed succeeded successful") => {
                Sign::Unready
            }
            () if self.has(DOUBTFUL) || self.is_negated() || self.iter().any(denies) => Sign::Doubt,
            () if self.is_busy() => Sign::MaybeBusy,
            () if self.is_wanted() || self.is_running() => Sign::Unclear,
            () => return None,
        })
    }
}
