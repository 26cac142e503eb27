//! Commit statuses on GitHub, GitLab and Gitea.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use landfall_core::effect::in_brief;
use landfall_core::job::{Job, State};
use landfall_core::matching::{http_url, is_commit, short_ref_name};
use landfall_core::object::Object;
use landfall_core::text::shorten;
use landfall_engine::identity::{Exchange, Token};
use reqwest::Url;
use serde_json::{Value, json};

use super::{Provider, Request, Unsent};

/// GitHub rejects a longer description. GitLab's limit, below, applies to links too.
const GITHUB_CHARACTERS: usize = 140;
const MOST_CHARACTERS: usize = 255;

/// Where and how to post the commit statuses of one repository.
pub struct Forge {
    provider: Provider,
    api: Url,
    /// Such as `example/shop`.
    project: String,
    token: Token,
    /// The sources and webhooks that fetch from it.
    sources: Vec<String>,
}

impl Forge {
    /// `repository` is what git fetches from.
    pub fn new(
        provider: Provider,
        repository: &str,
        api_url: Option<&str>,
        token: Token,
        sources: Vec<String>,
    ) -> Result<Self, &'static str> {
        let web = http_url(repository);
        let (host, path) = match (Url::parse(repository), repository.split_once(':')) {
            (Ok(url), _) if url.has_host() => {
                (url.host_str().map(str::to_owned), url.path().to_owned())
            }
            (_, Some((login, path))) if !path.starts_with("//") => {
                (login.rsplit('@').next().map(str::to_owned), path.to_owned())
            }
            _ => (None, repository.to_owned()),
        };
        let parts: Vec<&str> = path
            .trim_end_matches('/')
            .trim_end_matches(".git")
            .split('/')
            .filter(|part| !part.is_empty())
            .collect();
        // Only GitLab has groups within groups. Elsewhere, what comes before the owner is the server's own path.
        let owner = if provider == Provider::Gitlab && host.is_some() {
            // Over SSH, a project's path has no such prefix.
            web.as_ref().and(api_url).map_or(0, |url| gitlab_prefix(url, &parts))
        } else {
            parts.len().saturating_sub(2)
        };
        let (prefix, project) = parts.split_at(owner);

        let api_path = match provider {
            Provider::Github => "api/v3",
            Provider::Gitlab => "api/v4",
            Provider::Gitea => "api/v1",
        };
        let api = match (api_url.map(|url| url.trim_end_matches('/')), web, host) {
            (Some(url), ..) if provider == Provider::Github || url.ends_with(api_path) => {
                url.to_owned()
            }
            (Some(url), ..) => format!("{url}/{api_path}"),
            (None, _, Some(host)) if host == "github.com" => "https://api.github.com".to_owned(),
            (None, Some(web), _) => format!(
                "{}/{}",
                web.origin().ascii_serialization(),
                [prefix, &[api_path]].concat().join("/")
            ),
            (None, None, Some(host)) => format!("https://{host}/{api_path}"),
            (None, None, None) => {
                return Err("it needs `api_url`, since its repository has no host");
            }
        };
        let api = http_url(&api).ok_or("`api_url` must be http or https")?;
        Ok(Self { provider, api, project: project.join("/"), token, sources })
    }

    /// The job's commit in this repository, and its ref. They come from the caller's OIDC token or
    /// the job's origin, never from a label, which a caller can set freely.
    fn commit_of<'a>(&self, job: &'a Job) -> Option<(&'a str, Option<&'a str>)> {
        let pipeline = job
            .pipeline
            .as_ref()
            .filter(|pipeline| pipeline.repository.eq_ignore_ascii_case(&self.project));
        let claimed =
            pipeline.map(|pipeline| (pipeline.commit.as_str(), pipeline.reference.as_deref()));
        claimed.or_else(|| {
            let origin = job.origin.as_ref().filter(|origin| {
                origin.source.as_ref().is_some_and(|name| self.sources.contains(name))
            })?;
            Some((origin.commit.as_deref()?, origin.reference.as_deref()))
        })
    }

    pub(super) async fn request(
        &self,
        job: &Job,
        message: &str,
        link: Option<String>,
    ) -> Result<Request, Unsent> {
        let (commit, reference) =
            self.commit_of(job).filter(|(commit, _)| is_commit(commit)).ok_or_else(|| {
                Unsent::Never(format!(
                    "the job has no commit of {}, by its origin or by its caller's OIDC token",
                    self.project
                ))
            })?;
        let login = self.login(&self.token.current().await?);
        let commit = match reference {
            Some(name) if self.provider == Provider::Github && is_test_merge(name) => {
                self.head_in(commit, &login.1).await?
            }
            _ => commit.to_owned(),
        };
        let mut body = self.status(job, message, link);
        // Without it, GitLab picks any branch that has the commit.
        let name = reference.map(|name| short_ref_name(name).unwrap_or(name));
        if let Some(name) = name.filter(|name| !commit.starts_with(name))
            && self.provider == Provider::Gitlab
        {
            body["ref"] = name.into();
        }
        let url = self.url(&["statuses", &commit]);
        Ok(Request { url, headers: vec![login], body: body.to_string() })
    }

    /// The head that GitHub has merged for a test. The pull request itself may have a newer one by now.
    async fn head_in(&self, merge: &str, authorization: &str) -> Result<String, Unsent> {
        let url = self.url(&["git", "commits", merge]);
        let commit = Exchange::default().get(url.as_str(), authorization).await.map_err(|why| {
            Unsent::NotYet(format!(
                "cannot find the pull request's head, for which the token must read contents: {why}"
            ))
        })?;
        match commit.items("parents") {
            [_base, head] if is_commit(head.text("sha")) => Ok(head.text("sha").to_owned()),
            _ => Err(Unsent::Never(format!("{merge} is no merge of a pull request's head"))),
        }
    }

    fn status(&self, job: &Job, message: &str, link: Option<String>) -> Value {
        let is_gitlab = self.provider == Provider::Gitlab;
        let state = match job.state() {
            State::Succeeded => "success",
            State::Failed if is_gitlab => "failed",
            State::Failed => "failure",
            State::Cancelled if is_gitlab => "canceled",
            State::Cancelled => "error",
            State::Queued | State::Running | State::AwaitingApproval => "pending",
        };
        let description = match (&job.error, job.state()) {
            (Some(error), _) => error.message.clone(),
            (None, State::Running) => format!("{} is running", job.action),
            (None, State::AwaitingApproval) => {
                format!("awaiting approval: {}{}", job.summary.planned(), in_brief(job.effects()))
            }
            (None, _) => message.to_owned(),
        };
        // GitHub refuses characters of four bytes.
        let description = description.replace(|c: char| c.len_utf8() == 4, "?");
        let most =
            if self.provider == Provider::Github { GITHUB_CHARACTERS } else { MOST_CHARACTERS };
        let mut body = json!({"state": state, "context": job.status_context(), "description": shorten(&description, most - 1)});
        if let Some(link) = link.filter(|link| link.len() <= MOST_CHARACTERS) {
            body["target_url"] = link.into();
        }
        if is_gitlab {
            body["name"] = job.status_context().into();
        }
        body
    }

    /// A URL of the project in the API.
    fn url(&self, rest: &[&str]) -> Url {
        let mut url = self.api.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            match self.provider {
                Provider::Gitlab => path.pop_if_empty().extend(["projects", &self.project]),
                _ => path.pop_if_empty().push("repos").extend(self.project.split('/')),
            };
            path.extend(rest);
        }
        url
    }

    /// A header's name and value.
    fn login(&self, token: &str) -> (&'static str, String) {
        match self.provider {
            Provider::Gitlab => {
                ("private-token", token.rsplit(':').next().unwrap_or_default().to_owned())
            }
            _ if token.contains(':') => {
                ("authorization", format!("Basic {}", STANDARD.encode(token)))
            }
            Provider::Github => ("authorization", format!("Bearer {token}")),
            Provider::Gitea => ("authorization", format!("token {token}")),
        }
    }

    /// GitLab refuses to set the state that a status has already.
    pub fn has_it_already(&self, status: u16, answer: &[u8]) -> bool {
        self.provider == Provider::Gitlab
            && status == 400
            && String::from_utf8_lossy(answer).contains("Cannot transition status")
    }
}

fn is_test_merge(reference: &str) -> bool {
    reference.starts_with("refs/pull/") && reference.ends_with("/merge")
}

/// How many parts of a repository's path are GitLab's own. Only `api_url` tells those from a group.
fn gitlab_prefix(api_url: &str, parts: &[&str]) -> usize {
    let Some(api) = http_url(api_url) else { return 0 };
    let root = api.path().trim_end_matches('/').trim_end_matches("/api/v4");
    let root = Vec::from_iter(root.split('/').filter(|part| !part.is_empty()));
    // A project has at least a group and a name.
    if parts.starts_with(&root) && parts.len() >= root.len() + 2 { root.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn api_and_project(provider: Provider, repository: &str, api_url: Option<&str>) -> String {
        let token = Token::Fixed(String::new());
        let forge = Forge::new(provider, repository, api_url, token, Vec::new()).unwrap();
        format!("{} {}", forge.api, forge.project)
    }

    #[test]
    fn the_api_and_the_project_follow_from_the_repository() {
        for (provider, repository, expected) in [
            (
                Provider::Github,
                "https://github.com/example/shop.git",
                "https://api.github.com/ example/shop",
            ),
            (
                Provider::Github,
                "git@github.com:example/shop.git",
                "https://api.github.com/ example/shop",
            ),
            (
                Provider::Github,
                "ssh://git@hub.test:22/example/shop",
                "https://hub.test/api/v3 example/shop",
            ),
            (
                Provider::Gitlab,
                "https://user@lab.test/a/b/shop.git",
                "https://lab.test/api/v4 a/b/shop",
            ),
            (
                Provider::Gitea,
                "http://tea.test:3000/git/example/shop/",
                "http://tea.test:3000/git/api/v1 example/shop",
            ),
        ] {
            assert_eq!(api_and_project(provider, repository, None), expected);
        }
    }

    #[test]
    fn the_path_of_gitlab_itself_is_no_part_of_the_project() {
        for (repository, project) in [
            ("https://lab.test/tools/git/a/b/shop.git", "a/b/shop"),
            ("https://lab.test/tools/git/tools/git/shop", "tools/git/shop"),
            ("https://other.test/a/b/shop.git", "a/b/shop"),
            ("https://other.test/tools/git/shop.git", "tools/git/shop"),
            ("git@lab.test:tools/git/b/shop.git", "tools/git/b/shop"),
        ] {
            for api_url in ["https://lab.test/tools/git", "https://lab.test/tools/git/api/v4/"] {
                assert_eq!(
                    api_and_project(Provider::Gitlab, repository, Some(api_url)),
                    format!("https://lab.test/tools/git/api/v4 {project}")
                );
            }
        }
    }
}
