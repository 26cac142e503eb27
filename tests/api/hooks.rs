//! Git webhooks, with a real repository.
//!
//! The hooks here have a pattern for their branch, so that they deploy only what they are told of.

use crate::repository::{Repository, deliver};
use std::io::Write;
use std::process::{Command, Stdio};

use axum::extract::Request;
use axum::response::IntoResponse;

use crate::callbacks::Receiver;
use crate::callers::{ALL, as_caller, caller};
use crate::harness::https;
use crate::harness::process::{Folder, free_port};
use crate::world::*;

async fn push(w: &Client, hook: &str, event: &str, reference: &str, commit: &str) -> Job {
    let payload = json!({"ref": reference, "after": commit, "before": fastrand::u64(..), "repository": {"clone_url": "/nowhere"}});
    w.job(deliver(w, hook, event, &payload).await.is(202).json).end().await
}

#[tokio::test]
async fn a_signed_push_is_rolled_out_and_reported_across_a_restart() {
    let (repository, receiver) = (Repository::new(), Receiver::start(&[]).await);
    let hook = "provider = 'github'\nbranch = 'main*'\ncaller = 'git'\noptions = { path = 'k8s', namespace = 'NS', callback = ['portal'] }";
    let callers = caller("admin", ALL) + "[callers.git]\nallow = ['deploy']\nnamespaces = ['NS']\n";
    let mut w =
        World::configured(&(repository.hook("shop", hook) + &receiver.config + &callers)).await;
    repository.0.write("git/k8s/kustomization.yaml", "resources: [app.json, ../base]");
    repository.0.write("git/base/kustomization.yaml", "configMapGenerator: [{name: base}]");
    let commit = repository.commit(deployment("web", "web-stuck:1"));
    let payload = json!({"ref": "refs/heads/main", "after": commit});

    let unsigned =
        w.request(Method::POST, "/v1/hooks/shop").header("x-github-event", "push").json(&payload);
    Answer::of(unsigned).await.is_problem(401, "bad_signature", "secret");
    for (event, payload, why) in [
        ("ping", json!({}), "ping"),
        ("push", payload.clone().with("ref", "refs/heads/wip"), "not on refs/heads/wip"),
        ("push", payload.clone().with("after", "0".repeat(40)), "deleted"),
    ] {
        assert_has(text(&deliver(&w, "shop", event, &payload).await.is(200).json["ignored"]), why);
    }
    let job = as_caller(&w, "admin").job(deliver(&w, "shop", "push", &payload).await.is(202).json);
    assert_eq!(
        json!([job["labels"]["commit"], job["created_by"], job["release"]]),
        json!([commit, "git", "shop"])
    );
    let pod = w.pod_with("stuck").await;
    w.server.restart().await;
    assert_eq!(deliver(&w, "shop", "push", &payload).await.is(202).json["id"], job["id"]);

    w.decide(&pod, "healthy").await;
    let (_, result) = receiver.verified().await;
    assert_eq!(
        json!([result["type"], result["data"]["id"], result["data"]["summary"]["ready"]]),
        json!(["job.succeeded", job["id"], 2])
    );
    assert_eq!(job.says("fetching commit").await.data["job"]["phase"], "fetch");
}

#[tokio::test]
async fn an_older_commit_never_goes_over_a_newer_one_unless_the_branch_was_put_back() {
    let repository = Repository::new();
    let w =
        World::configured(&repository.hook("shop", "provider = 'gitlab'\nbranch = 'main*'")).await;
    let commits = ["1", "2", "3"].map(|value| repository.commit(config_map("a", value)));
    let deploy = async |index: usize, state: &str, value: &str| {
        let job = push(&w, "shop", "Push Hook", "refs/heads/main", &commits[index]).await;
        assert_eq!(
            (text(&job["state"]), text(&w.live("cm/a").await["data"]["tide"])),
            (state, value),
            "{:#}",
            *job
        );
        job
    };
    deploy(1, "succeeded", "2").await;
    assert_has(deploy(0, "cancelled", "2").await.error(), "is older than");
    deploy(2, "succeeded", "3").await;
    deploy(1, "cancelled", "3").await;
    repository.git(&["reset", "--quiet", "--hard", &commits[0]]);
    deploy(0, "succeeded", "1").await;
    assert_has(deploy(2, "cancelled", "1").await.error(), "does not lead to commit");
}

#[tokio::test]
async fn tags_and_workflow_runs_deploy_their_commit() {
    let repository = Repository::new();
    let built = "provider = 'github'\nbranch = 'main'\nworkflow = 'CI'\noptions = { path = 'k8s', namespace = 'NS', release = 'tags' }";
    let w = World::configured(
        &(repository.hook("tags", "provider = 'gitea'\ntag = 'v*'")
            + &repository.hook("built", built)),
    )
    .await;
    let tag = |name: &str| {
        let commit = repository.commit(config_map("a", name));
        repository.git(&["tag", "--annotate", "--message=release", name]);
        (commit, repository.git(&["rev-parse", name]))
    };
    let ((first, first_tag), (_, second_tag)) = (tag("v1"), tag("v2"));
    push(&w, "tags", "push", "refs/tags/v1", &first_tag).await.succeeded();
    push(&w, "tags", "push", "refs/tags/v2", &second_tag).await.succeeded();
    assert_eq!(push(&w, "tags", "push", "refs/tags/v1", &first).await["state"], "cancelled");
    assert_eq!(w.live("cm/a").await["data"]["tide"], "v2");

    let run = json!({"name": "CI", "conclusion": "success", "event": "push", "head_branch": "main", "head_sha": first});
    w.job(
        deliver(&w, "built", "workflow_run", &json!({"action": "completed", "workflow_run": run}))
            .await
            .is(202)
            .json,
    )
    .end()
    .await
    .succeeded();
    assert_eq!(w.live("cm/a").await["data"]["tide"], "v1");
}

#[tokio::test]
async fn a_private_repository_is_fetched_with_its_token() {
    let repository = Repository::new();
    let commit = repository.commit(config_map("a", "private"));
    let (port, root) = (free_port(), repository.0.join(""));
    let settings = |token: &str| {
        let file = repository.0.write(token, token);
        format!(
            "provider = 'github'\nbranch = 'main*'\nrepository = 'https://127.0.0.1:{port}/git'\ntoken_file = '{}'",
            file.display()
        )
    };
    let config = repository.hook("right", &settings("right-token"))
        + &repository.hook("wrong", &settings("wrong-token"));
    let backend = async move |request: Request| {
        let (head, body) = request.into_parts();
        // `x-access-token:right-token`
        if head
            .headers
            .get("authorization")
            .is_none_or(|login| login != "Basic eC1hY2Nlc3MtdG9rZW46cmlnaHQtdG9rZW4=")
        {
            return (http::StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")])
                .into_response();
        }
        let mut git = Command::new("git");
        git.arg("http-backend")
            .env("GIT_PROJECT_ROOT", &root)
            .env("GIT_HTTP_EXPORT_ALL", "1")
            .env("REQUEST_METHOD", head.method.as_str());
        git.env("PATH_INFO", head.uri.path())
            .env("QUERY_STRING", head.uri.query().unwrap_or_default())
            .env("CONTENT_TYPE", "application/x-git-upload-pack-request");
        let mut git = git
            .env("GIT_PROTOCOL", "version=2")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        git.stdin
            .take()
            .unwrap()
            .write_all(&axum::body::to_bytes(body, usize::MAX).await.unwrap())
            .unwrap();
        let output = git.wait_with_output().unwrap().stdout;
        let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
        let kind = if head.method == "GET" { "advertisement" } else { "result" };
        (
            [("content-type", format!("application/x-git-upload-pack-{kind}"))],
            output[end + 4..].to_vec(),
        )
            .into_response()
    };
    https::serve(port, axum::Router::new().fallback(backend)).await;
    let mut w = World::configured(&config).await;
    push(&w, "right", "push", "refs/heads/main", &commit)
        .await
        .failed("fetch_failed", "certificate");
    w.server.command.env("SSL_CERT_FILE", w.files.write("ca.pem", https::IDENTITY.cert.pem()));
    w.server.restart().await;
    assert!(
        !push(&w, "wrong", "push", "refs/heads/main", &commit)
            .await
            .failed("fetch_failed", "refuses the token")
            .error()
            .contains("-token")
    );
    push(&w, "right", "push", "refs/heads/main", &commit).await.succeeded();
    assert_eq!(w.live("cm/a").await["data"]["tide"], "private");
}

#[tokio::test]
async fn a_webhook_takes_no_options_and_one_that_cannot_run_is_warned_of() {
    let files = Folder::new();
    let config = format!(
        "[hooks.shop]\nprovider = 'gitea'\nsecret_file = '{}'\nrepository = 'unused'\nbranch = 'main*'\ncaller = 'ci'\n\
         options = {{ prune = true }}\n{}",
        files.write("secret", "a-word-known-to-both-sides").display(),
        caller("ci", "allow = ['deploy']")
    );
    let w = World::configured(&config).await;
    assert_has(&w.server.process.log(), "refuse every delivery: prune takes the right `delete`");
    let delivery = Answer::of(w.request(Method::POST, "/v1/hooks/shop?action=diff")).await;
    delivery.is_problem(400, "invalid_option", "takes none");
}

#[tokio::test]
async fn unfinished_deliveries_are_cut_off_and_keep_out_no_real_one() {
    use tokio::io::AsyncWriteExt;
    let repository = Repository::new();
    let commit = repository.commit(config_map("a", "low"));
    let w = World::configured(
        &(repository.hook("shop", "provider = 'github'\nbranch = 'main*'")
            + "[limits]\nread_timeout = '3s'"),
    )
    .await;
    let trickle = async |_| {
        let mut stream =
            tokio::net::TcpStream::connect(w.url.trim_start_matches("http://")).await.unwrap();
        let mut sent = stream
            .write_all(
                b"POST /v1/hooks/shop HTTP/1.1\r\nHost: a\r\nContent-Length: 32000000\r\n\r\n",
            )
            .await;
        while sent.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            sent = stream.write_all(b" ").await;
        }
    };
    let (_, job) = tokio::join!(
        futures::future::join_all((0..12).map(trickle)),
        push(&w, "shop", "push", "refs/heads/main", &commit)
    );
    job.succeeded();
}
