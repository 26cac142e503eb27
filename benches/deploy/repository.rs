//! A Git repository to deploy from.

use std::process::Command;

use crate::harness::process::Folder;
use crate::harness::tools::run;

pub struct Repository(pub Folder);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(Folder::new());
        repository.git("init --quiet --initial-branch=main");
        repository
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.0.join("").display())
    }

    /// Its table in landfall's configuration, as the source `git`.
    pub fn source(&self) -> String {
        format!("[sources.git]\ngit = '{}'\n", self.url())
    }

    pub fn commit(&self) -> String {
        self.git("add .");
        self.git("commit --quiet --allow-empty --message=change");
        self.git("rev-parse HEAD")
    }

    pub fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=bench", "-c", "user.email=bench@example.test"])
            .args(arguments.split(' '));
        run(git.current_dir(self.0.join("")).env("GIT_CONFIG_GLOBAL", "/dev/null"))
            .unwrap()
            .trim()
            .to_owned()
    }
}
