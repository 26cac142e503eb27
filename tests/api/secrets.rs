//! How Secrets are compared and masked, and the key that seals stored bundles.

use std::os::unix::fs::PermissionsExt;

use crate::secret_leaks::{assert_no_canary, files_under};
use crate::world::*;

#[tokio::test]
async fn a_key_dropped_from_string_data_is_removed_from_the_secret() {
    let w = World::new().await;
    w.deploy("", case("secret-string-data/1")).await;
    let job = w.deploy("", case("secret-string-data/2")).await;
    assert_eq!(
        job.get("/diff?format=json").await.json["items"][0]["changes"],
        json!([{"path": ".data.back", "old": "***", "new": null}])
    );
    assert_eq!(w.live("secret/keyring").await["data"], json!({"front": "b25l"}));
}

#[tokio::test]
async fn a_wrong_key_loses_nothing_and_the_key_can_be_rotated() {
    let mut w = World::new().await;
    let job = w.run("approval=true", secret("key", "word")).await;
    let key_file = w.server.data_dir().join("landfall.key");
    for private in [&key_file, &w.server.data_dir().join("landfall.db")] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let (old, new) = (std::fs::read_to_string(&key_file).unwrap(), "ab".repeat(32));
    w.server.process.kill();
    std::fs::remove_file(&key_file).unwrap();
    assert_has(&w.server.failed_start().await, "its key is not at");
    w.server.command.env("LANDFALL_SEALING_KEY", "short");
    assert_has(&w.server.failed_start().await, "64 hex digits");
    w.server.command.env("LANDFALL_SEALING_KEY", &new);
    assert_has(&w.server.failed_start().await, "Nothing was changed");

    w.server.command.env("LANDFALL_PREVIOUS_SEALING_KEY", &old);
    w.server.restart().await;
    w.server.command.env_remove("LANDFALL_PREVIOUS_SEALING_KEY");
    w.server.restart().await;
    job.post("/approve").await.is(200);
    job.end().await.succeeded();
    w.server.process.kill();
    w.server.command.env("LANDFALL_SEALING_KEY", &old);
    assert_has(&w.server.failed_start().await, "not the one");
}

#[tokio::test]
async fn a_long_value_is_masked_before_its_message_is_cut() {
    let w = World::new().await;
    for length in [500, 1500, 5000] {
        let value: String = (0..length / 10).map(|n| format!("canary{n:04}")).collect();
        let echo = config_map("echo", "low")
            .with("metadata.labels.a", format!("{}{value}", "x".repeat(length)));
        let job = w
            .run("", [secret("key", &value), echo])
            .await
            .failed("invalid_manifest", "must be no more than 63");
        assert!(job.error().chars().count() < 2200, "{}", job.error());
        for suffix in ["", "/resources", "/events"] {
            assert_no_canary(job.get(suffix).await.text.as_bytes());
        }
    }
    for bytes in files_under(&w.server.data_dir()) {
        assert_no_canary(&bytes);
    }
}

#[tokio::test]
async fn the_old_value_of_a_renamed_secret_is_masked() {
    let w = World::new().await;
    let overlay = |password: &str| {
        let url =
            json!([{"name": "DATABASE_URL", "value": format!("postgres://shop:{password}@db")}]);
        let web = deployment("web", "web:1").with("spec.template.spec.containers.0.env", url);
        let generator = format!(
            "resources: [web.json]\nsecretGenerator: [{{name: db, literals: [word={password}]}}]"
        );
        tar(&[("kustomization.yaml", &generator), ("web.json", &web.to_string())])
    };
    w.deploy("release=shop", overlay("canary-first")).await;
    for query in ["action=diff", "action=deploy"] {
        let diff =
            w.deploy(&format!("release=shop&{query}"), overlay("canary-second")).await.diff().await;
        assert_has(&diff, "postgres://shop:***@db (before)");
        assert_no_canary(diff.as_bytes());
    }
    for query in ["action=rollback", "action=delete&resource=deploy/web"] {
        assert_no_canary(
            w.deploy(&format!("release=shop&{query}"), "").await.diff().await.as_bytes(),
        );
    }
}

#[tokio::test]
async fn masking_does_not_tell_which_guess_is_a_live_value() {
    let w = World::new().await;
    w.deploy(
        "release=shop",
        [secret("key", "password-417"), config_map("url", "u:password-417@h")],
    )
    .await;
    let answers = async |guess: &str| {
        let guesses = [
            secret("key", "wrong-value").annotated("a", guess),
            config_map("url", guess),
            config_map(guess, guess),
        ];
        let diff = w.deploy("release=shop&action=diff", guesses).await.diff().await;
        let invalid = [
            secret("key", "wrong-value"),
            config_map("a", "low").with("metadata.labels.a", format!("! {guess}")),
        ];
        let refused =
            w.run("release=shop&action=diff", invalid).await.failed("invalid_manifest", "labels");
        let wait = w
            .run(&format!("action=wait&resource=secret/key&for=condition={guess}&timeout=0"), "")
            .await;
        format!("{diff}{}{}", refused.error(), wait.error()).replace(guess, "GUESS")
    };
    let wrong = answers("password-418").await;
    assert!(!wrong.contains("password-417"), "{wrong}");
    assert_eq!(answers("password-417").await, wrong);
}
