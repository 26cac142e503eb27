//! A real Git repository, and the webhooks that its host would send.

use std::process::Command;

use aws_lc_rs::hmac;

use crate::harness::process::Folder;
use crate::world::*;

pub const SECRET: &str = "the hook's secret";

pub struct Repository(pub Folder);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(Folder::new());
        repository.0.write("secret", SECRET);
        repository.0.write("git/.gitattributes", "k8s export-ignore\n");
        repository.0.write("git/.github/ci.yaml", "not: a manifest");
        repository.git(&["init", "--quiet", "--initial-branch=main"]);
        repository
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"])
            .args(arguments)
            .current_dir(self.0.join("git"));
        let output = git.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn commit(&self, manifest: Value) -> String {
        self.commit_files(&[("k8s/app.json", &manifest.to_string())])
    }

    pub fn commit_files(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files {
            self.0.write(&format!("git/{path}"), text);
        }
        self.git(&["add", "."]);
        self.git(&["commit", "--quiet", "--message=change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// It is not checked out, and goes into the next commit.
    pub fn add_submodule(&self, path: &str, url: &str, commit: &str) {
        std::fs::create_dir_all(self.0.join("git").join(path)).unwrap();
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        for (key, value) in [("path", path), ("url", url)] {
            self.git(&["config", "--file=.gitmodules", &format!("submodule.{path}.{key}"), value]);
        }
    }

    /// Its `[sources.shop]` table.
    pub fn source(&self, settings: &str) -> String {
        format!("[sources.shop]\ngit = '{}'\n{settings}\n", self.0.join("git").display())
    }

    pub fn hook(&self, name: &str, settings: &str) -> String {
        let options = if settings.contains("options") {
            ""
        } else {
            "options = { path = 'k8s', namespace = 'NS' }"
        };
        let repository = if settings.contains("repository") {
            String::new()
        } else {
            format!("repository = '{}'", self.0.join("git").display())
        };
        format!(
            "[hooks.{name}]\nsecret_file = '{}'\n{repository}\n{options}\n{settings}\n",
            self.0.join("secret").display()
        )
    }
}

/// Sends a payload with the headers of all three hosts. Each webhook reads only its own host's.
pub async fn deliver(w: &Client, hook: &str, event: &str, payload: &Value) -> Answer {
    let body = payload.to_string();
    let signature = hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()),
        body.as_bytes(),
    ));
    let mut request = w
        .request(Method::POST, &format!("/v1/hooks/{hook}"))
        .header("x-hub-signature-256", format!("sha256={signature}"));
    request = request.header("x-gitea-signature", signature).header("x-gitlab-token", SECRET);
    Answer::of(
        ["x-github-event", "x-gitea-event", "x-gitlab-event"]
            .into_iter()
            .fold(request, |request, name| request.header(name, event))
            .body(body),
    )
    .await
}

/// The revisions and other jobs of a release, oldest first, once there are `count` and all have ended.
pub async fn jobs_of(w: &Client, release: &str, count: usize) -> Vec<Job> {
    let list = async || {
        items(&w.get(&format!("/v1/jobs?release={release}")).await.is(200).json["items"]).to_vec()
    };
    let mut jobs = Vec::new();
    for job in until("the jobs", async || Some(list().await).filter(|jobs| jobs.len() >= count))
        .await
        .into_iter()
        .rev()
    {
        jobs.push(w.job(job).end().await);
    }
    assert_eq!(jobs.len(), count);
    jobs
}
