//! Values that a chart generates: passwords, certificates, times and checksums.

use crate::chart::{documents, reader, secret_value, settings};
use crate::world::*;

const CHECKSUM: &str = r#"{{ include (print .Template.BasePath "/main.yaml") . | sha256sum }}"#;

async fn generation(w: &World, deployment: &str) -> Value {
    w.live(&format!("deploy/{deployment}")).await["metadata"]["generation"].clone()
}

#[tokio::test]
async fn a_checksum_moves_only_when_its_secret_really_changes() {
    let w = World::new().await;
    let chart = Chart::case("chart-frozen-checksum/chart").with(
        "templates/other.yaml",
        reader("other", "theirs", "{{ randAlphaNum 9 | sha256sum }}"),
    );
    w.deploy("", secret("theirs", "low")).await;
    chart.deploy(&w, "", "").await;
    let key = secret_value(&w.live("secret/portal").await, "SESSION_KEY");
    assert_eq!(chart.is_stable(&w, "").await.warnings(), "");

    let changed = case("chart-frozen-checksum/values-2");
    chart.deploy(&w, "", &changed).await.counts(json!({"update": 2, "unchanged": 1}));
    chart.is_stable(&w, &changed).await;
    assert_eq!(
        (generation(&w, "web").await, secret_value(&w.live("secret/portal").await, "SESSION_KEY")),
        (json!(2), key)
    );

    w.deploy("release=app&action=rollback&settle=0", "").await.counts(json!({"update": 2}));
}

#[tokio::test]
async fn pods_roll_for_a_secret_that_a_failed_deploy_or_a_person_has_changed() {
    let w = World::new().await;
    let gate = job("gate", "{{ .Values.gate }}:1")
        .annotated("argocd.argoproj.io/sync-wave", "1")
        .to_string();
    let web = reader("web", "db", CHECKSUM).replace(
        r#""name":"web"}"#,
        r#""name":"web","annotations":{"argocd.argoproj.io/sync-wave":"2"}}"#,
    );
    let chart =
        Chart::of(settings("Secret", "db", "key: {{ randAlphaNum 20 }}\nhost: {{ .Values.host }}"))
            .with("templates/web.yaml", documents([&gate, &web]));
    chart.deploy(&w, "", "{host: old, gate: good}").await;
    chart.run(&w, "", "{host: new, gate: fail}").await.failed("rollout_failed", "gate");
    assert_eq!(generation(&w, "web").await, 1);
    chart.deploy(&w, "", "{host: new, gate: good}").await;
    assert_eq!(generation(&w, "web").await, 2);

    w.patch("secret/db", json!({"stringData": {"key": "rotated by hand"}})).await;
    chart.deploy(&w, "", "{host: new, gate: good}").await;
    assert_eq!(
        (generation(&w, "web").await, secret_value(&w.live("secret/db").await, "key")),
        (json!(3), "rotated by hand".to_owned())
    );
    chart.is_stable(&w, "{host: new, gate: good}").await;
}

#[tokio::test]
async fn a_password_that_is_looked_up_after_the_install_restarts_nothing() {
    let w = World::new().await;
    w.deploy("", secret("unrelated", "low")).await;
    let secret = r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}{{ $_ := lookup "v1" "Secret" .Release.Namespace "unrelated" }}
"#.to_owned()
        + &settings("Secret", "db", "key: {{ if $old }}{{ b64dec $old.data.key }}{{ else }}{{ randAlpha 20 }}{{ end }}\nuser: {{ .Values.user }}");
    let chart = Chart::of(secret).with("templates/web.yaml", reader("web", "db", CHECKSUM));
    chart.deploy(&w, "", "user: first").await;
    chart.is_stable(&w, "user: first").await;
    chart.is_stable(&w, "user: first").await;
    chart.deploy(&w, "", "user: second").await;
    chart.is_stable(&w, "user: second").await;
    assert_eq!(generation(&w, "web").await, 2);
}

#[tokio::test]
async fn a_checksum_of_someone_elses_secret_follows_that_secret() {
    let w = World::new().await;
    let chart = Chart::of(reader(
        "web",
        "theirs",
        r#"{{ (lookup "v1" "Secret" .Release.Namespace "theirs").data | toJson | sha256sum }}"#,
    ));
    for (word, expected) in [("first", 1), ("first", 1), ("second", 2)] {
        w.deploy("", secret("theirs", word)).await;
        chart.deploy(&w, "", "").await;
        assert_eq!(generation(&w, "web").await, expected);
    }
}

#[tokio::test]
async fn one_generated_value_is_the_same_in_every_place_old_or_new() {
    let w = World::new().await;
    let template = "{{ $word := randAlphaNum 20 }}\n".to_owned()
        + &documents([
            &settings(
                "Secret",
                "db",
                "word: {{ $word }}\nurl: postgres://app:{{ $word }}@{{ .Values.host }}/shop",
            ),
            &("{{ if .Values.more }}\n".to_owned()
                + &settings(
                    "Secret",
                    "login",
                    r#"header: Basic {{ print "app:" $word | b64enc }}"#,
                )),
            &(settings(
                "ConfigMap",
                "file",
                "ini: |\n  host={{ .Values.host }}\n  word={{ $word }}",
            ) + "{{ end }}"),
        ]);
    let chart = Chart::of(template);
    chart.deploy(&w, "", "host: old").await;
    let word = secret_value(&w.live("secret/db").await, "word");
    for values in ["{host: new, more: true}", "{host: newer, more: true}"] {
        let job = chart.deploy(&w, "", values).await;
        assert!(!job.diff().await.contains(&word) && job.warnings().is_empty(), "{:#}", *job);
        chart.is_stable(&w, values).await;
        w.delete("secret/db").await;
    }
    chart.deploy(&w, "", "{host: last, more: true}").await;
    let header = json!({"data": {"login": secret_value(&w.live("secret/login").await, "header").replace("Basic ", "")}});
    assert_eq!(secret_value(&header, "login"), format!("app:{word}"));
    assert_eq!(
        secret_value(&w.live("secret/db").await, "url"),
        format!("postgres://app:{word}@last/shop")
    );
    assert_eq!(w.live("cm/file").await["data"]["ini"], format!("host=last\nword={word}\n"));
}

#[tokio::test]
async fn a_password_hash_is_kept_until_its_password_changes() {
    let w = World::new().await;
    let subchart = Chart::of(settings(
        "Secret",
        "login",
        r#"users: {{ htpasswd "admin" .Values.global.password }}"#,
    ));
    let chart = Chart::of("")
        .with("Chart.yaml", "apiVersion: v2\nname: outer\nversion: 1.0.0")
        .with_packaged(&subchart);
    for password in ["first-word", "second-word"] {
        let values = format!("global: {{password: {password}}}");
        chart.deploy(&w, "", &values).await;
        chart.is_stable(&w, &values).await;
        let users = secret_value(&w.live("secret/login").await, "users");
        assert!(bcrypt::verify(password, users.strip_prefix("admin:").unwrap()).unwrap());
    }
}

#[tokio::test]
async fn certificates_are_kept_together_and_renewed_together() {
    let w = World::new().await;
    let template = r#"{{ $ca := genCA "shop" 365 }}{{ $own := genSignedCert "web" nil (list .Values.host) 365 $ca }}
"#.to_owned()
        + &documents([
            &settings("Secret", "tls", "tls.crt: {{ quote $own.Cert }}\ntls.key: {{ quote $own.Key }}\nca.crt: {{ quote $ca.Cert }}"),
            &settings("ConfigMap", "trust", "bundle: {{ b64enc $ca.Cert }}"),
        ]);
    let chart = Chart::of(template);
    let authority = async |values| {
        chart.deploy(&w, "", values).await;
        let trusted = w.live("cm/trust").await["data"]["bundle"].clone();
        assert_eq!(w.live("secret/tls").await["data"]["ca.crt"], trusted);
        trusted
    };
    let first = authority("host: a.test").await;
    w.delete("cm/trust").await;
    assert_eq!(authority("host: a.test").await, first);
    let for_another_host = authority("host: b.test").await;
    assert_ne!(for_another_host, first);
    w.delete("secret/tls").await;
    assert_ne!(authority("host: b.test").await, for_another_host);
}

#[tokio::test]
async fn a_chart_that_would_restart_every_time_is_held_and_names_the_option() {
    let w = World::new().await;
    for name in ["chart", "chart-now"] {
        let chart = Chart::case(&format!("chart-always-restart/{name}"));
        let query = format!("release={name}");
        let annotations = async |query: &str, values| {
            let job = chart.deploy(&w, query, values).await;
            (w.live(&format!("deploy/{name}")).await["spec"]["template"]["metadata"]["annotations"].clone(), job)
        };
        let (first, installed) = annotations(&query, "").await;
        assert_eq!(installed.warnings(), "");
        for _ in 0..3 {
            let (again, job) = annotations(&query, "").await;
            assert_eq!(again, first);
            assert_has(&job.warnings(), "pass restart=all");
        }
        let (restarted, job) = annotations(&format!("{query}&restart=all"), "").await;
        assert!(restarted != first && job.warnings().is_empty(), "{:#}", *job);
    }
}

#[tokio::test]
async fn a_rollback_restores_a_generated_password_that_a_value_has_replaced() {
    let w = World::new().await;
    let chart =
        Chart::of(settings("Secret", "db", "word: {{ .Values.word | default (randAlpha 16) }}"));
    chart.deploy(&w, "", "").await;
    let generated = w.live("secret/db").await["data"].clone();
    chart.deploy(&w, "", "word: mistaken").await;
    w.deploy("release=app&action=rollback", "").await;
    assert_eq!(w.live("secret/db").await["data"], generated);
}

#[tokio::test]
async fn a_generated_checksum_follows_settings_that_are_looked_up_or_read_through_the_api() {
    let w = World::new().await;
    let looked_up = r#"{{ $_ := lookup "v1" "ConfigMap" .Release.Namespace "theirs" }}"#;
    let chart = Chart::of(documents([
        &settings("Secret", "db", "key: {{ randAlpha 20 }}"),
        &settings("ConfigMap", "api", "mode: {{ .Values.mode }}"),
    ]))
    .with("templates/web.yaml", looked_up.to_owned() + &reader("web", "db", CHECKSUM));
    for (theirs, mode, expected) in
        [("low", "a", 1), ("high", "a", 2), ("high", "b", 3), ("high", "b", 3)]
    {
        w.deploy("", config_map("theirs", theirs)).await;
        chart.deploy(&w, "", &format!("mode: {mode}")).await;
        assert_eq!(generation(&w, "web").await, expected);
    }
}
