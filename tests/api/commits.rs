//! What a job takes from a commit, and how often git runs for it.

use std::os::unix::fs::{PermissionsExt, symlink};

use futures::future::join_all;

use crate::callers::{ALL, as_caller, caller};
use crate::harness::process::Folder;
use crate::repository::Repository;
use crate::shell::exits;
use crate::world::*;

const CHART: &str = "{apiVersion: v2, name: app, version: 1.0.0}";
const LFS: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";

fn map(name: &str) -> String {
    config_map(name, "low").to_string()
}

#[tokio::test]
async fn what_moves_behind_a_link_or_into_a_submodule_is_not_pruned() {
    let (repository, team) = (Repository::new(), Repository::new());
    let moved = [("k8s/linked/a.json", map("a")), ("k8s/team/b.json", map("b"))];
    repository.commit_files(&moved.each_ref().map(|(path, text)| (*path, text.as_str())));
    let config =
        repository.source("") + &team.source("callers = ['admin']").replace("shop]", "team]");
    let w = World::configured(&(config + &caller("admin", ALL) + &caller("other", ALL))).await;
    let (admin, query) = (as_caller(&w, "admin"), "source=shop&path=k8s&release=app&prune=true");
    admin.deploy(query, "").await;

    team.git(&["rm", "-r", "--cached", "--ignore-unmatch", "."]);
    std::fs::remove_dir_all(team.0.join("git/.github")).unwrap();
    let pinned = team.commit_files(&[("b.json", &map("b"))]);
    team.commit_files(&[("b.json", &map("later"))]);
    repository.git(&["mv", "k8s/linked", "shared"]);
    symlink("../shared", repository.0.join("git/k8s/linked")).unwrap();
    repository.git(&["rm", "-r", "k8s/team"]);
    repository.add_submodule(
        "k8s/team",
        &format!("file://{}.git", team.0.join("git").display()),
        &pinned,
    );
    repository.commit_files(&[]);
    admin.deploy(query, "").await.counts(json!({"unchanged": 2}));
    as_caller(&w, "other").run(query, "").await.failed("forbidden", "may not use the source team");

    repository.add_submodule("k8s/stranger", "https://u:hunter2@example.test/a.git", &pinned);
    repository.commit_files(&[]);
    let words =
        "the submodule k8s/stranger: no configured source has its repository, example.test/a.git";
    admin.run(query, "").await.failed("fetch_failed", words);
    let clone = format!("git clone -q {} clone", repository.0.join("git").display());
    let (_, said) = exits(&w, 1, &format!("{clone} && landfall deploy -R -f clone/k8s")).await;
    assert_has(&said, "this Git submodule is empty");
    repository.commit_files(&[(".gitattributes", "")]);
    for name in ["archive.tar", "archive.zip"] {
        let archive = repository.0.join(name);
        repository.git(&["archive", "-o", archive.to_str().unwrap(), "HEAD", "k8s", "shared"]);
        let answer = admin.post("release=app&prune=true", std::fs::read(archive).unwrap()).await;
        answer.is_problem(422, "invalid_manifest", "this Git submodule is empty");
    }
    assert_eq!(w.names("cm").await, ["a", "b"]);
}

#[tokio::test]
async fn only_what_a_folder_needs_can_stop_it() {
    let repository = Repository::new();
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(400_000).collect();
    repository.commit_files(&[
        ("base/kustomization.yaml", "resources: [a.json]"),
        ("base/a.json", &map("a")),
        ("overlay/kustomization.yaml", "resources: [../base]"),
        ("plain/a.json", &map("a")),
        ("plain/film.bin", LFS),
        ("chart/Chart.yaml", CHART),
        ("chart/templates/a.json", &map("a")),
        ("chart/icon.png", LFS),
        ("dangling/a.json", &map("a")),
        ("circle/a.json", &map("a")),
        ("noise", &noise),
    ]);
    for (link, target) in
        [("base/out", "/etc/hostname"), ("dangling/more", "../gone"), ("circle/up", "..")]
    {
        symlink(target, repository.0.join("git").join(link)).unwrap();
    }
    repository.add_submodule("vendor", "https://example.test/a.git", &"1".repeat(40));
    repository.commit_files(&[]);
    let w = World::configured(&(repository.source("") + "[limits]\nunpacked_bytes = 200000")).await;
    for path in ["overlay", "plain"] {
        w.deploy(&format!("source=shop&path={path}"), "").await;
    }
    w.run("source=shop&path=chart", "")
        .await
        .failed("invalid_manifest", "chart/icon.png: this file is in Git LFS");
    w.run("source=shop&path=dangling", "")
        .await
        .failed("invalid_manifest", "dangling/more: this link leads to no file");
    assert_eq!(w.run("source=shop&path=circle", "").await["state"], "failed");
    repository.commit_files(&[("chart/.helmignore", "*.png")]);
    w.deploy("source=shop&path=chart", "").await;
}

#[tokio::test]
async fn a_commit_is_fetched_once_for_all_jobs_and_no_longer_given_once_no_ref_leads_to_it() {
    let repository = Repository::new();
    let old = repository.commit(config_map("a", "old"));
    let tip = repository.commit(config_map("a", "tip"));
    let bin = Folder::new();
    let script = format!(
        "#!/bin/sh\necho \"$*\" >> {}\nexec /usr/bin/git \"$@\"\n",
        bin.join("log").display()
    );
    std::fs::set_permissions(bin.write("git", script), PermissionsExt::from_mode(0o755)).unwrap();
    let mut w = World::configured(&repository.source("")).await;
    w.server.command.env("PATH", bin.join(""));
    w.server.restart().await;

    let fetches = || std::fs::read_to_string(bin.join("log")).unwrap().matches(" fetch ").count();
    for (reference, expected) in [("main", 1), (&tip, 1), (&old, 2), (&old[..9], 2)] {
        let query = format!("action=diff&source=shop&path=k8s&ref={reference}");
        join_all((0..6).map(|_| w.deploy(&query, ""))).await;
        assert_eq!(fetches(), expected, "{reference}");
    }
    repository.git(&["reset", "--hard", &old]);
    assert_eq!(w.deploy("source=shop&path=k8s", "").await["origin"]["commit"], old);
    let query = format!("source=shop&path=k8s&ref={}", &tip[..12]);
    w.run(&query, "").await.failed("fetch_failed", "no ref that the source allows");
}

#[tokio::test]
async fn a_repository_with_sha256_ids_is_read_too() {
    let repository = Repository::new();
    std::fs::remove_dir_all(repository.0.join("git/.git")).unwrap();
    repository.git(&["init", "--quiet", "--object-format=sha256"]);
    let commit = repository.commit(config_map("a", "low"));
    let w = World::configured(&repository.source("")).await;
    assert_eq!(w.deploy("source=shop&path=k8s", "").await["origin"]["commit"], commit);
}

#[tokio::test]
async fn silent_sources_fail_their_own_jobs_by_name_and_hold_up_no_other() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let repository = Repository::new();
    repository.commit(config_map("a", "low"));
    let address = silent.local_addr().unwrap();
    let config = ["git", "helm", "oci"]
        .map(|kind| format!("[sources.{kind}]\n{kind} = 'http://{address}/x'\n"));
    let w = World::configured(&(config.concat() + &repository.source(""))).await;
    let mut stalled = Vec::new();
    for source in ["git", "helm/web", "oci/web"].repeat(10) {
        stalled.push(w.submit(&format!("action=diff&source={source}"), "").await);
    }
    w.deploy("source=shop&path=k8s", "").await;
    for job in stalled {
        assert_eq!(job.cancel().await["state"], "cancelled");
    }
    for source in ["git", "helm/web", "oci/web"] {
        let job = w.run(&format!("action=diff&source={source}&timeout=1s"), "").await;
        job.failed("timeout", &format!("it was fetching the source {source}"));
    }
}

#[tokio::test]
async fn a_job_whose_files_do_not_fit_waits_for_room() {
    let repository = Repository::new();
    let large = |name: &str| config_map(name, &"x".repeat(600_000));
    repository.commit_files(&[
        ("k8s/a.json", &large("a").to_string()),
        ("k8s/b.json", &large("b").to_string()),
    ]);
    let w = World::configured(&(repository.source("") + "[limits]\nmemory_bytes = 16777216")).await;
    let first = w.submit("", [large("c"), large("d"), deployment("web", "stuck:1")]).await;
    first.says("waiting until all is ready").await;
    let second = w.submit("source=shop&path=k8s", "").await;
    second.says("limits.memory_bytes").await;
    assert!(second.now().await["origin"].is_null(), "it has read nothing yet");
    first.cancel().await;
    second.end().await.succeeded();
}
