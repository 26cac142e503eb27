//! How often Helm runs, and what keeps one job's render from holding up another's.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use crate::callers::{ALL, as_caller, caller};
use crate::chart::{reader, secret_value, settings};
use crate::harness::process::Folder;
use crate::harness::tools;
use crate::world::*;

/// A `helm` that takes a byte from a pipe for each run, since a renderer can write no file.
struct CountingHelm {
    folder: Folder,
    pipe: std::fs::File,
}

impl CountingHelm {
    const TICKETS: usize = 100;

    fn new() -> Self {
        let folder = Folder::new();
        let (pipe, helm) = (folder.join("pipe"), tools::folder().join("helm"));
        tools::run(std::process::Command::new("mkfifo").arg(&pipe)).unwrap();
        let script = format!(
            "#!/bin/sh\ndd bs=1 count=1 if='{}' >/dev/null 2>&1\nexec '{}' \"$@\"\n",
            pipe.display(),
            helm.display()
        );
        std::fs::set_permissions(folder.write("helm", script), PermissionsExt::from_mode(0o755))
            .unwrap();
        let mut pipe = std::fs::OpenOptions::new().read(true).write(true).open(pipe).unwrap();
        pipe.write_all(&[0; Self::TICKETS]).unwrap();
        Self { folder, pipe }
    }

    fn config(&self) -> String {
        let (own, tools) = (self.folder.join(""), tools::folder().display());
        format!("[render]\nhelm = '{0}/helm'\nreadable = ['{0}', '{tools}']\n", own.display())
    }

    /// Since the last call.
    fn runs(&mut self) -> usize {
        let left = self.pipe.read(&mut [0; Self::TICKETS]).unwrap();
        self.pipe.write_all(&[0; Self::TICKETS]).unwrap();
        Self::TICKETS - left
    }
}

#[tokio::test]
async fn a_chart_is_rendered_once_for_each_input_and_caller() {
    let mut helm = CountingHelm::new();
    let config = helm.config() + &caller("one", ALL) + &caller("other", ALL);
    let w = World::with_own_cluster_and(&config).await;
    let (one, other) = (as_caller(&w, "one"), as_caller(&w, "other"));
    let facts = r#"tide: {{ .Values.tide | default (ternary "low" "high" (.Capabilities.APIVersions.Has "example.test/v1")) }}"#;
    let unused = "{{ if .Values.never }}{{ randAlpha 5 }}{{ now }}{{ end }}";
    let chart = Chart::of(settings("ConfigMap", "a", facts) + unused);
    for (client, values, runs) in
        [(&one, "", 1), (&one, "", 0), (&other, "", 1), (&one, "tide: ebb", 1), (&one, "", 0)]
    {
        chart.deploy(client, "", values).await;
        assert_eq!(helm.runs(), runs, "{values}");
    }
    one.deploy(
        "",
        widget_crd()
            .with("metadata.name", "widgets.example.test")
            .with("spec.group", "example.test"),
    )
    .await;
    chart.deploy(&one, "", "").await;
    assert_eq!((helm.runs(), &w.live("cm/a").await["data"]["tide"]), (1, &json!("low")));
}

#[tokio::test]
async fn a_render_is_not_reused_once_a_lookup_the_revision_or_the_clock_has_moved_on() {
    let mut helm = CountingHelm::new();
    let w = World::with_own_cluster_and(&helm.config()).await;
    let theirs = r#"tide: {{ dig "data" "tide" "none" (lookup "v1" "ConfigMap" .Release.Namespace "theirs") }}"#;
    let chart = Chart::of(settings("ConfigMap", "a", theirs));
    for (tide, runs) in [("none", 1), ("none", 0), ("low", 1), ("low", 0), ("high", 1)] {
        if tide != "none" {
            w.deploy("", config_map("theirs", tide)).await;
        }
        chart.deploy(&w, "", "").await;
        assert_eq!((helm.runs(), &w.live("cm/a").await["data"]["tide"]), (runs, &json!(tide)));
    }
    for (name, entry) in
        [("named", "n: r{{ .Release.Revision }}"), ("printed", "n: {{ toJson .Release | quote }}")]
    {
        let chart = Chart::of(settings("ConfigMap", name, entry));
        for _ in 0..3 {
            assert_eq!(chart.deploy(&w, &format!("release={name}"), "").await["changed"], true);
        }
    }
    let late = Chart::of(settings("ConfigMap", "late", "is: a{{ gt now.Unix 0 }}"));
    late.deploy(&w, "release=late", "").await;
    helm.runs();
    late.deploy(&w, "release=late", "").await;
    assert_eq!(helm.runs(), 2);
}

#[tokio::test]
async fn a_reused_render_gives_no_job_its_generated_values() {
    let mut helm = CountingHelm::new();
    let w = World::with_own_cluster_and(&helm.config()).await;
    let chart = Chart::of(settings("Secret", "db", "word: {{ randAlpha 20 }}"));
    chart.deploy(&w, "", "").await;
    let first = secret_value(&w.live("secret/db").await, "word");
    assert_eq!(helm.runs(), 2);
    chart.is_stable(&w, "").await;
    assert_eq!(helm.runs(), 0);
    w.delete("secret/db").await;
    chart.deploy(&w, "", "").await;
    assert_ne!(secret_value(&w.live("secret/db").await, "word"), first);
}

#[tokio::test]
async fn a_reused_render_still_rolls_the_pods_of_a_secret_that_was_rotated_by_hand() {
    let w = World::new().await;
    let checksum = r#"{{ include (print .Template.BasePath "/main.yaml") . | sha256sum }}"#;
    let chart = Chart::of(settings("Secret", "db", "word: {{ randAlpha 20 }}"))
        .with("templates/web.yaml", reader("web", "db", checksum));
    chart.deploy(&w, "", "").await;
    w.patch("secret/db", json!({"stringData": {"word": "rotated"}})).await;
    chart.deploy(&w, "restart=never", "").await;
    assert_eq!(w.live("deploy/web").await["metadata"]["generation"], 2);
}

#[tokio::test]
async fn lookups_that_get_no_answer_hold_up_no_other_chart_and_are_named() {
    let w = World::new().await;
    let chart = |name: &str| {
        let lookups = format!(
            r#"n: a{{{{ len (lookup "v1" "Secret" .Release.Namespace "{name}") }}}}{{{{ len (lookup "v1" "Secret" .Release.Namespace "next") }}}}"#
        );
        Chart::of(settings("ConfigMap", "{{ .Release.Name }}", &lookups))
    };
    let (mut traps, mut waiting) = (Vec::new(), Vec::new());
    // More than may wait as processes.
    for number in 0..14 {
        let mut trap = w.proxy.trap(Fault::Hold, |request| request.contains("/secrets/silent"));
        waiting.push(chart("silent").submit(&w, &format!("release=far{number}"), "").await);
        trap.sprung().await;
        traps.push(trap);
    }
    chart("answered").deploy(&w, "release=near", "").await;

    let _trap = w.proxy.trap(Fault::Hold, |request| request.contains("/secrets/silent"));
    let late = chart("silent").run(&w, "release=late&timeout=5s", "").await;
    late.failed("timeout", "the cluster default has not answered the chart's lookup of /api/v1");
    drop(traps);
    for job in waiting {
        job.end().await.succeeded();
    }
}

#[tokio::test]
async fn a_list_that_is_too_large_is_stopped_before_it_has_been_read() {
    let w = World::with_own_cluster().await;
    let path = format!("/api/v1/namespaces/{}/configmaps", w.ns);
    for number in 0..90 {
        w.api
            .send(Method::POST, &path, &config_map(&format!("a{number}"), &"x".repeat(1_000_000)))
            .await;
    }
    let count = r#"n: a{{ len (lookup "v1" "ConfigMap" .Release.Namespace "").items }}"#;
    w.proxy.take_requests();
    Chart::of(settings("ConfigMap", "count", count))
        .run(&w, "", "")
        .await
        .failed("render_failed", "64 MiB in all");
    let requests = w.proxy.take_requests();
    let limits = requests.iter().filter(|it| it.contains("/configmaps?")).map(|request| {
        let digits = request.split("limit=").nth(1).unwrap().split(['&', ' ']).next().unwrap();
        digits.parse::<usize>().unwrap()
    });
    assert!((64..=76).contains(&limits.sum::<usize>()), "{requests:#?}");
}
