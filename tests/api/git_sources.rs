//! Jobs that name a Git source.

use crate::callers::{ALL, as_caller, caller};
use crate::chart::settings;
use crate::harness::process::{Folder, free_port};
use crate::repository::Repository;
use crate::stub::Stub;
use crate::world::*;

pub async fn tide(w: &World) -> String {
    text(&w.live("cm/a").await["data"]["tide"]).to_owned()
}

#[tokio::test]
async fn a_tag_that_moves_changes_no_approval_retry_or_rollback() {
    let repository = Repository::new();
    let mut w = World::configured(&repository.source("")).await;
    let tag = |value: &str| {
        let commit = repository.commit(config_map("a", value));
        repository.git(&["tag", "--force", "--annotate", "--message=release", "v1"]);
        commit
    };
    let first = tag("first");
    let plan = w.run("source=shop&ref=v1&path=k8s&release=shop&approval=true", "").await;
    assert_eq!(plan["origin"], json!({"source": "shop", "ref": "v1", "commit": first}));
    let second = tag("second");
    w.server.restart().await;
    plan.post("/approve").await.is(200);
    plan.end().await.succeeded();
    assert_eq!(tide(&w).await, "first");

    assert_eq!(
        w.deploy("source=shop&ref=v1&path=k8s&release=shop", "").await["origin"]["commit"],
        second
    );
    assert_eq!(w.deploy("action=rollback&release=shop", "").await["origin"]["commit"], first);
    let retry = w.job(plan.post("/retry").await.is(202).json).end().await;
    assert_eq!((&retry["origin"], &retry["changed"]), (&plan["origin"], &json!(false)));
    let reused = w.deploy("from=current&release=shop", "").await;
    assert_eq!(
        (text(&reused["origin"]["commit"]), tide(&w).await.as_str()),
        (first.as_str(), "first")
    );
}

#[tokio::test]
async fn only_allowed_callers_get_the_commits_of_allowed_refs() {
    let repository = Repository::new();
    let old = repository.commit(config_map("a", "old"));
    let tip = repository.commit(config_map("a", "tip"));
    repository.git(&["switch", "--quiet", "--create", "wip"]);
    let stranger = repository.commit(config_map("a", "stranger"));
    repository.git(&["update-ref", "refs/pull/1/head", &stranger]);
    repository.git(&["branch", "v2"]);
    repository.git(&["tag", "v2", &old]);
    repository.git(&["switch", "--quiet", "main"]);
    let config = repository.source("refs = ['main', 'refs/tags/v*']\ncallers = ['adm*']")
        + &repository.source("").replace("shop]", "all]");
    let w = World::configured(&(config + &caller("admin", ALL) + &caller("other", ALL))).await;
    let admin = as_caller(&w, "admin");

    for (reference, commit) in [
        (String::new(), &tip),
        (format!("&ref={}", &old[..8]), &old),
        (format!("&ref={tip}"), &tip),
        ("&ref=v2".to_owned(), &old),
    ] {
        assert_eq!(
            admin.deploy(&format!("source=shop&path=k8s{reference}"), "").await["origin"]["commit"],
            **commit
        );
    }
    as_caller(&w, "other").post("source=shop", "").await.is_problem(
        403,
        "forbidden",
        "may not use the source",
    );
    admin.post("source=shop&ref=wip", "").await.is_problem(403, "forbidden", "it allows main");
    admin.post("source=all&ref=refs/pull/1/head", "").await.is_problem(
        403,
        "forbidden",
        "branches and tags",
    );
    admin.post("source=https://example.test/shop.git", "").await.is_problem(
        400,
        "invalid_option",
        "never a URL",
    );
    admin.post("source=shop", config_map("a", "low")).await.is_problem(
        400,
        "invalid_option",
        "either manifests",
    );
    admin
        .run(&format!("source=shop&path=k8s&ref={stranger}"), "")
        .await
        .failed("fetch_failed", "no ref that the source allows");
    admin.run("source=all&ref=v2", "").await.failed("fetch_failed", "both a branch and a tag");
    admin
        .run("source=all&ref=--upload-pack=false", "")
        .await
        .failed("fetch_failed", "no branch or tag");
    admin.run("source=all&path=k9s", "").await.failed("fetch_failed", "no folder of commit");
}

#[tokio::test]
async fn a_chart_in_git_gets_its_values_files_and_local_dependencies() {
    let repository = Repository::new();
    let template = settings("ConfigMap", "a", "tide: {{ .Values.tide }}");
    repository.commit_files(&[
        ("plain/Chart.yaml", "{apiVersion: v2, name: plain, version: 1.0.0}"),
        ("plain/templates/a.yaml", &template),
        ("plain/prod.yaml", "tide: beside"),
        ("envs/prod.yaml", "tide: from-the-top"),
        ("outer/Chart.yaml", "{apiVersion: v2, name: outer, version: 1.0.0, dependencies: [{name: plain, version: 1.x, repository: 'file://../plain'}]}"),
        ("outer/values.yaml", "plain: {tide: inherited}"),
    ]);
    let w = World::configured(&repository.source("")).await;
    for (query, expected) in [
        ("source=shop&path=plain&values_file=prod.yaml", "beside"),
        ("from=current&values_file=envs/prod.yaml", "from-the-top"),
        ("source=shop&path=outer", "inherited"),
    ] {
        w.deploy(&format!("release=app&{query}"), "").await;
        assert_eq!(tide(&w).await, expected);
    }
}

#[tokio::test]
async fn a_source_that_is_down_fails_its_job_by_name_and_without_its_token() {
    let port = free_port();
    let files = Folder::new();
    let token = format!("token_file = '{}'", files.write("token", "user:hunter2hunter2").display());
    let config = ["git", "helm", "oci"]
        .map(|kind| format!("[sources.{kind}]\n{kind} = 'http://127.0.0.1:{port}/x'\n{token}\n"));
    let w = World::configured(&config.concat()).await;
    for source in ["git", "helm/web", "oci/web"] {
        let job = w
            .run(&format!("source={source}"), "")
            .await
            .failed("fetch_failed", &format!("the source {source}"));
        assert!(
            job.error().contains(&port.to_string()) && !job.to_string().contains("hunter2"),
            "{:#}",
            *job
        );
    }
}

#[tokio::test]
async fn a_repository_that_is_too_large_is_refused() {
    let repository = Repository::new();
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(2 << 20).collect();
    repository
        .commit_files(&[("noise", &noise), ("k8s/a.json", &config_map("a", "low").to_string())]);
    let w = World::configured(&(repository.source("") + "[limits]\ncache_bytes = 800000")).await;
    w.run("source=shop&path=k8s", "").await.failed("fetch_failed", "800000 bytes");
}

#[tokio::test]
async fn a_redirect_takes_no_token_to_another_server() {
    let seen = Stub::start().await;
    let first = Stub::start().await;
    seen.answer("/shop/info/refs", 401, &[("www-authenticate", "Basic")], "");
    first.answer(
        "/shop/info/refs",
        302,
        &[("location", &format!("{}/shop/info/refs?service=git-upload-pack", seen.url))],
        "",
    );
    let token = first.files.write("token", "hunter2hunter2");
    let w = World::configured(&format!(
        "[sources.shop]\ngit = '{}/shop'\ntoken_file = '{}'",
        first.url,
        token.display()
    ))
    .await;
    w.run("source=shop", "").await.failed("fetch_failed", "the source shop");
    assert_eq!(seen.logins(), [None]);
}
