//! Commit statuses on GitHub and GitLab, against stubs that refuse what those are documented to refuse.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::get;

use crate::callbacks::Receiver;
use crate::oidc::Issuer;
use crate::repository::Repository;
use crate::world::*;

const TOKEN: &str = "a-status-token";

#[derive(Default)]
struct Forge {
    /// Each with its `path`.
    statuses: Mutex<Vec<Value>>,
    is_down: AtomicBool,
    /// The parents of the commits that can be read.
    parents: Mutex<HashMap<String, Vec<String>>>,
}

impl Forge {
    /// With its `[callbacks.status]` table.
    async fn start(format: &'static str, repository: &Repository) -> (Arc<Self>, String) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let token = repository.0.write("token", TOKEN);
        let address = listener.local_addr().unwrap();
        let config = format!(
            "[callbacks.status]\nformat = '{format}'\nsource = 'shop'\napi_url = 'http://{address}'\ntoken_file = '{}'\n",
            token.display()
        );
        let forge = Arc::new(Self::default());
        let served = Arc::clone(&forge);
        let take = async move |uri: Uri, headers: HeaderMap, Json(status): Json<Value>| {
            let (code, why) = served.take(format, &headers, status.with("path", uri.path()));
            (StatusCode::from_u16(code).unwrap(), why)
        };
        let served = Arc::clone(&forge);
        let commit = async move |Path(id): Path<String>, headers: HeaderMap| {
            let parents = served.parents.lock().unwrap().get(&id).cloned();
            let parents = parents.filter(|_| headers["authorization"] == format!("Bearer {TOKEN}"));
            let parents = parents.ok_or(StatusCode::NOT_FOUND)?.into_iter();
            let parents = Value::from_iter(parents.map(|id| json!({"sha": id})));
            Ok::<_, StatusCode>(Json(json!({"sha": id, "parents": parents})))
        };
        let routes = axum::Router::new().route("/repos/example/shop/git/commits/{id}", get(commit));
        tokio::spawn(axum::serve(listener, routes.fallback(take)).into_future());
        (forge, config)
    }

    fn take(&self, format: &str, headers: &HeaderMap, status: Value) -> (u16, &'static str) {
        let (login, states, most) = match format {
            "github" => (
                ("authorization", format!("Bearer {TOKEN}")),
                ["pending", "success", "failure", "error"],
                140,
            ),
            _ => (
                ("private-token", TOKEN.to_owned()),
                ["pending", "success", "failed", "canceled"],
                255,
            ),
        };
        let description = text(&status["description"]);
        let mut statuses = self.statuses.lock().unwrap();
        if self.is_down.load(Ordering::SeqCst) {
            (503, "")
        } else if headers.get(login.0).is_none_or(|given| *given != login.1)
            || !headers.contains_key("user-agent")
        {
            (401, "")
        } else if !states.contains(&text(&status["state"]))
            || description.chars().count() > most
            || description.chars().any(|c| c.len_utf8() == 4)
        {
            (422, "")
        } else if format == "gitlab"
            && status["state"] == "pending"
            && statuses.last().is_some_and(|last| last["state"] == "pending")
        {
            (400, "Cannot transition status via :enqueue from :pending")
        } else {
            statuses.push(status);
            (201, "")
        }
    }

    /// What it has taken, once all of the job's deliveries have ended.
    async fn after(&self, job: &Job) -> (Vec<Value>, Vec<Value>) {
        let has_ended = |job: &Job| {
            items(&job["callbacks"]).iter().all(|delivery| delivery["state"] != "pending")
        };
        let job = until("the deliveries", async || Some(job.now().await).filter(has_ended)).await;
        (std::mem::take(&mut self.statuses.lock().unwrap()), each(&job["callbacks"], "state"))
    }
}

fn each(list: &Value, member: &str) -> Vec<Value> {
    items(list).iter().map(|item| item[member].clone()).collect()
}

#[tokio::test]
async fn github_gets_the_cause_within_its_limits_and_no_late_pending() {
    let repository = Repository::new();
    let commit = repository.commit(config_map(&format!("\u{1f30a}{}", "a".repeat(200)), "low"));
    let (forge, callback) = Forge::start("github", &repository).await;
    let w = World::configured(&(repository.source("") + &callback)).await;
    let (statuses, _) =
        forge.after(&w.run("source=shop&path=k8s&release=shop&callback=status", "").await).await;
    assert_eq!(each(&statuses.clone().into(), "state"), ["pending", "failure"]);
    assert!(text(&statuses[1]["path"]).ends_with(&format!("/git/statuses/{commit}")));
    assert_has(text(&statuses[1]["description"]), "ConfigMap");

    repository.commit(config_map("a", "low"));
    forge.is_down.store(true, Ordering::SeqCst);
    let job = w.deploy("source=shop&path=k8s&release=shop&callback=status", "").await;
    until("the result to be tried", async || {
        job.now().await["callbacks"][1]["attempts"].get(0).cloned()
    })
    .await;
    forge.is_down.store(false, Ordering::SeqCst);
    let (statuses, deliveries) = forge.after(&job).await;
    assert_eq!(
        (each(&statuses.into(), "state"), deliveries),
        (vec![json!("success")], vec![json!("superseded"), json!("delivered")])
    );

    let labelled = w
        .deploy(
            &format!("release=shop&callback=status&label=commit={commit}"),
            config_map("a", "low"),
        )
        .await;
    assert_eq!(forge.after(&labelled).await, (Vec::new(), vec![json!("failed")]));
}

#[tokio::test]
async fn gitlab_gets_its_own_words_for_a_plan_that_is_rejected() {
    let repository = Repository::new();
    repository.commit(config_map("a", "low"));
    let (forge, callback) = Forge::start("gitlab", &repository).await;
    let w = World::configured(&(repository.source("") + &callback)).await;
    let job = w.run("source=shop&path=k8s&release=shop&callback=status&approval=true", "").await;
    job.post("/reject").await.is(200);
    let (statuses, deliveries) = forge.after(&job.end().await).await;
    assert_eq!(
        (each(&statuses.clone().into(), "state"), deliveries),
        (vec![json!("pending"), json!("canceled")], vec![json!("delivered"); 3])
    );
    assert_eq!(
        json!([statuses[1]["name"], statuses[1]["ref"]]),
        json!(["landfall/default/shop", "main"])
    );
    assert_has(text(&statuses[1]["path"]), "%2Fgit/statuses/");
}

#[tokio::test]
async fn a_pipelines_token_gives_the_commit_and_the_actor_and_tells_approvers_apart() {
    let (repository, issuer, chat) =
        (Repository::new(), Issuer::start().await, Receiver::start(&[]).await);
    let (forge, callback) = Forge::start("github", &repository).await;
    let w = World::configured(&format!(
        "public_url = 'https://landfall.example.test'\n[sources.shop]\ngit = 'https://git.example.test/example/shop.git'\n{callback}\
         [callbacks.chat]\nurl = '{}'\nformat = 'slack'\n\
         [callers.team]\nallow = ['read', 'deploy', 'approve']\nrequire_approval = true\n\
         oidc = {{ issuer = '{}', audience = 'landfall', claims = {{ team = 'shop' }} }}",
        chat.url, issuer.url
    ))
    .await;
    let commit = "c".repeat(40);
    let person =
        |actor: &str, project: &str| {
            w.with_token(&issuer.token(
                json!({"team": "shop", "actor": actor, "repository": project, "sha": commit}),
            ))
        };

    let job = person("first", "example/shop")
        .run("release=shop&callback=status&callback=chat", config_map("a", "low"))
        .await;
    let message: Value = serde_json::from_slice(&chat.next().await.1).unwrap();
    for part in [&commit, "by first", &format!("https://landfall.example.test/#/jobs/{}", job.id())]
    {
        assert_has(text(&message["text"]), part);
    }
    job.post("/approve").await.is_problem(403, "forbidden", "another person");
    job.seen_by(&person("second", "")).post("/approve").await.is(200);
    let job = job.end().await.succeeded();
    assert_eq!(json!([job["actor"], job["approval"]["actor"]]), json!(["first", "second"]));
    let (statuses, _) = forge.after(&job).await;
    let last = statuses.last().unwrap();
    assert_eq!(
        json!([last["state"], last["path"]]),
        json!(["success", format!("/repos/example/shop/statuses/{commit}")])
    );

    let of_a_fork = person("first", "stranger/shop")
        .run("release=shop&callback=status", config_map("a", "high"))
        .await;
    assert!(forge.after(&of_a_fork).await.0.is_empty());
}

/// A server with the source `shop`, and a caller for every token of the issuer's team.
async fn world_of_pipelines(issuer: &Issuer, repository: &str, callback: &str) -> World {
    World::configured(&format!(
        "[sources.shop]\ngit = '{repository}'\n{callback}[callers.team]\nallow = ['read', 'diff']\n\
         oidc = {{ issuer = '{}', audience = 'landfall', claims = {{ team = 'shop' }} }}",
        issuer.url
    ))
    .await
}

#[tokio::test]
async fn a_pull_requests_status_goes_to_the_head_that_was_merged_for_its_run() {
    let (repository, issuer) = (Repository::new(), Issuer::start().await);
    let (forge, callback) = Forge::start("github", &repository).await;
    let w = world_of_pipelines(&issuer, "https://git.example.test/example/shop", &callback).await;
    let [base, head, merge, named] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
    let diff = async |reference: &str| {
        let claims =
            json!({"team": "shop", "repository": "example/shop", "sha": merge, "ref": reference});
        let query = format!("action=diff&release=shop&callback=status&label=commit={named}");
        w.with_token(&issuer.token(claims)).deploy(&query, config_map("a", "low")).await
    };
    let assert_goes_to = async |job: &Job, commit: &str| {
        let (statuses, _) = forge.after(job).await;
        assert_eq!(statuses.last().unwrap()["state"], "success");
        for status in statuses {
            assert_eq!(status["path"], format!("/repos/example/shop/statuses/{commit}"));
        }
    };

    // While the merge cannot be read, no commit gets the status.
    let job = diff("refs/pull/7/merge").await;
    let attempt = until("an attempt", async || {
        items(&job.now().await["callbacks"]).last()?["attempts"].get(0).cloned()
    })
    .await;
    assert_has(text(&attempt["error"]), "the token must read contents");
    forge.parents.lock().unwrap().insert(merge.clone(), vec![base, head.clone()]);
    assert_goes_to(&job, &head).await;
    assert_goes_to(&diff("refs/heads/main").await, &merge).await;
}

#[tokio::test]
async fn gitlab_under_a_path_gets_the_status_of_its_project() {
    let (repository, issuer) = (Repository::new(), Issuer::start().await);
    let (forge, callback) = Forge::start("gitlab", &repository).await;
    let callback = callback.replace("'\ntoken_file", "/gitlab'\ntoken_file");
    let w = world_of_pipelines(&issuer, "https://example.test/gitlab/a/b/shop", &callback).await;
    let commit = "c".repeat(40);
    let claims = json!({"team": "shop", "project_path": "a/b/shop", "sha": commit, "ref": "main"});
    let pipeline = w.with_token(&issuer.token(claims));
    let job = pipeline.deploy("action=diff&callback=status", config_map("a", "low")).await;
    let (statuses, _) = forge.after(&job).await;
    let expected = format!("/gitlab/api/v4/projects/a%2Fb%2Fshop/statuses/{commit}");
    assert_eq!(statuses.last().unwrap()["path"], expected);
}
