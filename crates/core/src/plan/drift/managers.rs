//! Tells the field managers that people use from controllers.

use crate::matching::glob_matches;

/// Command lines, terminal and desktop programs, and browsers.
const MANUAL: [&str; 13] = [
    "kubectl*",
    "oc",
    "k9s",
    "helm",
    "curl",
    "dashboard",
    "headlamp*",
    "node-fetch",
    "Lens",
    "Mozilla",
    "OpenAPI-Generator",
    "Terraform",
    "HashiCorp",
];

/// What the configuration adds, as names in which `*` stands for any text.
#[derive(Clone, Default)]
pub struct Managers {
    pub manual: Vec<String>,
    pub ignored: Vec<String>,
}

impl Managers {
    pub fn is_manual(&self, manager: &str) -> bool {
        let mut patterns = MANUAL.into_iter().chain(self.manual.iter().map(String::as_str));
        patterns.any(|pattern| glob_matches(pattern, manager))
    }

    pub(super) fn is_ignored(&self, manager: &str) -> bool {
        self.ignored.iter().any(|pattern| glob_matches(pattern, manager))
    }
}
