//! The routes' own behaviour: statuses, headers, paging and problems.

use crate::world::*;

#[tokio::test]
async fn the_curl_lines_work_as_documented() {
    let w = World::new().await;
    w.files.write("app.yaml", case("wait-paused/1"));
    w.files.write("broken.yaml", job("migrate", "migrate-fail:1").to_string());
    let script = r#"
        set -e
        curl -sS --fail-with-body --data-binary @app.yaml "$URL/v1/jobs?namespace=$NS&release=shop&wait=10m" >/dev/null
        job=$(curl -fsS -o /dev/null -w '%header{location}' --data-binary @app.yaml "$URL/v1/jobs?namespace=$NS&release=shop")
        curl -sN "$URL$job/events" | grep -c '^event: done'
        curl -sS --fail-with-body --retry 20 --retry-connrefused -o result.json "$URL$job/result?wait=30s"
        curl -s --fail-with-body --data-binary @broken.yaml "$URL/v1/jobs?namespace=$NS&wait=10m" >/dev/null || echo "failed with $?"
        curl -s -d @app.yaml "$URL/v1/jobs"
    "#;
    let mut shell = tokio::process::Command::new("sh");
    let output = shell
        .args(["-c", script])
        .current_dir(w.files.join(""))
        .env("URL", &w.url)
        .env("NS", &w.ns)
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.starts_with("1\nfailed with 22\n"), "{output:?}");
    assert_has(&printed, "use `curl --data-binary`");
    assert_has(
        &std::fs::read_to_string(w.files.join("result.json")).unwrap(),
        r#""state":"succeeded""#,
    );
}

#[tokio::test]
async fn an_unfinished_job_is_408_to_a_poll_and_409_to_a_post() {
    let w = World::new().await;
    let answer = w.post("wait=0", deployment("web", "web-stuck:1")).await.is_problem(
        409,
        "not_finished",
        "/result",
    );
    let job = w.job(answer.json["job"].clone());
    assert_eq!(
        job.get("/result?wait=10ms").await.is_problem(408, "not_finished", "goes on").headers["retry-after"],
        "1"
    );
    job.post("/retry").await.is_problem(409, "wrong_state", "only a finished job");
    job.post("/approve").await.is_problem(409, "wrong_state", "awaits approval");

    let pod = w.pod_with("stuck").await;
    let (result, ()) = tokio::join!(job.get("/result?wait=2m"), w.decide(&pod, "healthy"));
    assert_eq!(result.is(200).json["state"], "succeeded");
    let tag = job.get("").await.headers["etag"].clone();
    Answer::of(w.request(Method::GET, &job.path("")).header("if-none-match", tag)).await.is(304);
    Answer::of(w.request(Method::GET, &job.path("")).header("if-none-match", "\"old\""))
        .await
        .is(200);
}

#[tokio::test]
async fn every_error_is_a_problem_and_makes_no_job() {
    let w = World::new().await;
    let map = || config_map("a", "low");
    w.post("acton=diff", map()).await.is_problem(400, "invalid_option", "did you mean `action`?");
    w.post("cluster=defualt", map()).await.is_problem(
        400,
        "invalid_option",
        "did you mean `default`?",
    );
    w.post("wait=soon", map()).await.is_problem(400, "invalid_option", "30s");
    w.post("action=diff", json!({"action": "deploy", "manifests": [map()]})).await.is_problem(
        400,
        "invalid_option",
        "both the query and the body",
    );
    w.post("", json!({"archive": "?"})).await.is_problem(422, "invalid_manifest", "base64");
    w.post("", "").await.is_problem(422, "invalid_manifest", "file is missing");
    w.post("action=delete&release=shop", "").await.is_problem(422, "invalid_manifest", "all=true");
    let bad = w.post("", "apiVersion: v1\nkind: Pod\n---\n\nkind: Pod\n").await.is_problem(
        422,
        "invalid_manifest",
        "body:1",
    );
    let mistakes = json!([{"file": "body", "line": 1, "message": "the object has no `metadata.name`"}, {"file": "body", "line": 5, "message": "the object has no `apiVersion`"}]);
    assert_eq!(bad.json["errors"], mistakes);

    w.get("/v1/job").await.is_problem(404, "not_found", "route");
    w.get("/v1/jobs/unknown/events").await.is_problem(404, "not_found", "job");
    w.get("/v1/jobs/%ff").await.is_problem(400, "bad_request", "path");
    w.get("/v1/jobs?stat=failed").await.is_problem(400, "invalid_option", "did you mean `state`?");
    w.get("/v1/jobs?limit=0").await.is_problem(400, "invalid_option", "from 1");
    let wrong = Answer::of(w.request(Method::PUT, "/v1/jobs")).await.is_problem(
        405,
        "method_not_allowed",
        "Allow",
    );
    assert_has(wrong.headers["allow"].to_str().unwrap(), "POST");
    assert_eq!(w.get("/v1/jobs").await.json, json!({"items": [], "next": null}));
}

#[tokio::test]
async fn an_idempotency_key_gives_one_job_for_one_request() {
    let w = World::new().await;
    let post = |query, value, key| {
        Answer::of(
            w.submission(query)
                .header("idempotency-key", key)
                .body(config_map("a", value).to_string()),
        )
    };
    let answers = futures::future::join_all((0..8).map(|_| post("", "low", "k"))).await;
    assert!(
        answers
            .iter()
            .all(|answer| answer.status == 202 && answer.json["id"] == answers[0].json["id"])
    );
    assert_eq!(post("wait=1m", "low", "\"k\"").await.is(200).json["id"], answers[0].json["id"]);
    post("", "high", "k").await.is_problem(422, "idempotency_key_reused", "new key");
    post("action=diff", "low", "k").await.is_problem(422, "idempotency_key_reused", "new key");
    assert_eq!(items(&w.get("/v1/jobs").await.json["items"]).len(), 1);
}

#[tokio::test]
async fn lists_are_filtered_and_paged() {
    let w = World::new().await;
    let mut ids = Vec::new();
    for query in [
        "release=a&label=team=x&label=q=a%27b",
        "release=b&label=team=x",
        "action=diff",
        "namespace=NS-none",
    ] {
        ids.push(
            w.run(
                query,
                [
                    config_map(&format!("m{}", ids.len()), "1"),
                    secret(&format!("s{}", ids.len()), "1"),
                ],
            )
            .await,
        );
    }
    let list = async |query: &str| {
        let page = w.get(&format!("/v1/jobs?{query}")).await.is(200).json;
        let found = items(&page["items"])
            .iter()
            .map(|job| ids.iter().position(|known| known["id"] == job["id"]).unwrap());
        (found.collect::<Vec<_>>(), page["next"].as_str().map(str::to_owned))
    };
    for (query, expected) in [
        ("", vec![3, 2, 1, 0]),
        ("state=failed", vec![3]),
        ("state=failed&state=succeeded&action=deploy", vec![3, 1, 0]),
        ("release=b", vec![1]),
        ("label=team=x", vec![1, 0]),
        ("label=team=x&label=q=a%27b", vec![0]),
        (&format!("cluster=default&namespace={}", w.ns), vec![2, 1, 0]),
    ] {
        assert_eq!(list(query).await, (expected, None), "{query}");
    }
    let (first, next) = list("limit=3").await;
    assert_eq!(
        (first, list(&format!("limit=3&cursor={}", next.unwrap())).await),
        (vec![3, 2, 1], (vec![0], None))
    );

    let page = ids[0].get("/resources?limit=1").await.json;
    let last = ids[0].get(&format!("/resources?limit=1&cursor={}", text(&page["next"]))).await.json;
    assert_eq!(
        json!([page["items"][0]["name"], last["items"][0]["name"], last["next"]]),
        json!(["m0", "s0", null])
    );
    let page = w.get("/v1/releases?limit=1").await.json;
    let last = w.get(&format!("/v1/releases?limit=1&cursor={}", text(&page["next"]))).await.json;
    assert_eq!(
        json!([page["items"][0]["name"], last["items"][0]["name"], last["next"]]),
        json!(["a", "b", null])
    );
}

#[tokio::test]
async fn a_stream_resumes_from_any_event_and_ends_for_good() {
    let w = World::new().await;
    let job = w.deploy("", [config_map("a", "1"), deployment("web", "web:1")]).await;
    let events = job.events().await;
    for seen in 1..events.len() {
        assert_eq!(job.stream(Some(seen as u64)).await.rest().await, events[seen..]);
    }
    assert_eq!(
        Stream::of(w.request(Method::GET, &job.path("/events?after=2"))).await.rest().await,
        events[2..]
    );
    job.get(&format!("/events?after={}", events.len())).await.is(204);
    assert_eq!(job.get("/log").await.text.lines().count(), events.len());
}

#[tokio::test]
async fn one_stream_tells_of_every_jobs_state_and_resumes_until_it_expires() {
    let mut w = World::new().await;
    w.deploy("release=a", config_map("before", "low")).await;
    let open = async |w: &World, query: &str| {
        Stream::of(w.request(Method::GET, &format!("/v1/events?{query}"))).await
    };
    let (mut all, mut ends) = (open(&w, "").await, open(&w, "release=a&state=succeeded").await);
    let other = w.deploy("release=b", config_map("b", "low")).await;
    let job = w.deploy("release=a", config_map("a", "low")).await;
    assert_eq!(ends.next().await.unwrap().data["job"]["id"], job["id"]);
    let told = all.until("succeeded").await;
    let own: Vec<Value> = other
        .events()
        .await
        .into_iter()
        .filter(|event| event.kind != "resource")
        .map(|event| event.data)
        .collect();
    assert_eq!(told.iter().map(|event| event.data.clone()).collect::<Vec<_>>(), own);

    w.server.restart().await;
    let after = format!("after={}", told.last().unwrap().id);
    assert_has(
        open(&w, &after).await.next().await.unwrap().message(),
        &format!("queued as job {}", job.id()),
    );
    w.server.folder.write("landfall.toml", "[jobs]\nretention = '1ms'");
    w.server.restart().await;
    let resume = || w.request(Method::GET, &format!("/v1/events?{after}"));
    until("it to expire", async || (resume().send().await.unwrap().status() == 410).then_some(()))
        .await;
    Answer::of(resume()).await.is_problem(410, "expired", "list the jobs");
}

#[tokio::test]
async fn a_retry_is_a_new_job_from_the_same_bundle_and_options() {
    let w = World::new().await;
    let failed = w
        .run("namespace=NS-later&label=a=b", config_map("a", "low"))
        .await
        .failed("not_found", "create_namespace=true");
    w.deploy("", namespace("NS-later")).await;
    let retry = w
        .job(failed.post("/retry").await.is(202).json)
        .end()
        .await
        .succeeded()
        .counts(json!({"create": 1}));
    assert_eq!((&retry["retry_of"], &retry["options"]), (&failed["id"], &failed["options"]));
}

#[tokio::test]
async fn the_committed_specification_is_the_one_that_is_served() {
    let w = World::new().await;
    let committed =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/openapi.json"))
            .unwrap();
    let served = w.get("/openapi.json").await.is(200);
    assert!(
        served.text == committed,
        "it is stale: run `cargo run -- openapi > openapi/openapi.json`"
    );
    assert_has(text(&served.json["openapi"]), "3.1");
    // A generated client reads a diff as its first media type.
    assert!(served.text.find("text/markdown") < served.text.find("#/components/schemas/PlanDiff"));
    for reference in committed.split("\"$ref\": \"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(served.json.pointer(pointer).is_some(), "{pointer} is not defined");
    }
    let page = w.get("/docs").await.is(200).text
        + &w.get("/docs/swagger-initializer.js").await.is(200).text;
    assert!(page.contains("/openapi.json") && !page.contains("https://"), "{page}");
    assert!(!page.contains("\"/"), "an absolute path loses a proxy's prefix: {page}");
    w.get("/docs/swagger-ui-bundle.js").await.is(200);
}

#[tokio::test]
async fn log_lines_carry_the_request_and_the_job() {
    let w = World::new().await;
    let answer = Answer::of(
        w.submission("wait=1m")
            .header("x-request-id", "trace-7")
            .body(config_map("a", "low").to_string()),
    )
    .await
    .is(200);
    assert_eq!(answer.headers["x-request-id"], "trace-7");
    let lines: Vec<Value> =
        w.server.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["audit"] == "submit"
        && line["job_id"] == answer.json["id"]
        && line["span"]["request_id"] == "trace-7"));
    assert!(lines.iter().any(|line| line["state"] == "succeeded" && line["span"]["job_id"] == answer.json["id"]));
}

#[tokio::test]
async fn the_json_form_carries_a_chart_and_its_values() {
    let w = World::new().await;
    let template = config_map("a", "{{ .Values.tide }}").to_string();
    let chart = tar(&[
        ("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0"),
        ("templates/a.yaml", &template),
    ]);
    let archive = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, chart);
    for (values, tide) in [(json!({"tide": "high"}), "high"), (json!("tide: low"), "low")] {
        w.deploy("", json!({"archive": archive, "values": values}).to_string().into_bytes()).await;
        assert_eq!(w.live("cm/a").await["data"]["tide"], tide);
    }
}

#[tokio::test]
async fn submits_that_share_a_commit_keep_their_keys_and_the_limit() {
    let w = World::configured("[limits]\nunfinished_jobs = 5").await;
    let submit = |index: usize| {
        let request = w.submission("approval=true").header("idempotency-key", index % 8);
        Answer::of(request.body(config_map("a", "low").to_string()))
    };
    let answers = futures::future::join_all((0..48).map(submit)).await;
    let (accepted, refused): (Vec<_>, Vec<_>) =
        answers.into_iter().partition(|answer| answer.status == 202);
    let jobs: std::collections::HashSet<_> =
        accepted.iter().map(|answer| &answer.json["id"]).collect();
    assert_eq!((jobs.len(), accepted.len()), (5, 30));
    refused.into_iter().for_each(|answer| _ = answer.is_problem(429, "queue_full", ""));
}

#[tokio::test]
async fn a_large_answer_is_gzipped_for_those_who_ask_but_a_stream_never_is() {
    let w = World::new().await;
    let job = w.post("wait=1m", deployment("web", "web:1")).await.is(200).json;
    let job = w.job(job);
    let get = async |path: &str, encoding| {
        w.request(Method::GET, path).header("accept-encoding", encoding).send().await.unwrap()
    };

    let zipped = get("/openapi.json", "gzip").await;
    assert_eq!(zipped.headers()["content-encoding"], "gzip");
    let unzipped =
        std::io::read_to_string(flate2::read::GzDecoder::new(&zipped.bytes().await.unwrap()[..]))
            .unwrap();
    assert_eq!(unzipped, get("/openapi.json", "identity").await.text().await.unwrap());
    for stream in ["/events", "/log"] {
        let answer = get(&job.path(stream), "gzip").await;
        assert_eq!(answer.headers().get("content-encoding"), None);
        assert_has(&answer.text().await.unwrap(), "succeeded");
    }
}
