//! What signing in and out costs, and a session beside a caller's token, in one group and in fifty.

use std::process::Stdio;
use std::time::Instant;

use aws_lc_rs::digest::{SHA256, digest};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::https;
use crate::harness::provider::{Provider, Registration};
use crate::report::{at_most, median};
use crate::rig::{Landfall, Rig, seconds};
use crate::rivals;

const TEAMS: usize = 50;
const JOBS: usize = 1000;
const TOKEN: &str = "token-of-ci";
const MANIFEST: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

async fn answer(request: RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

pub async fn run(rig: &Rig) {
    let registration = Registration::new();
    let teams = Vec::from_iter((0..TEAMS).map(|number| format!("team-{number:02}")));
    let mut config =
        "[limits]\nrequests_per_second = 100000\n".to_owned() + &registration.sign_in_table();
    let hash = hex::encode(digest(&SHA256, TOKEN.as_bytes()));
    config += &format!("[callers.ci]\nallow = ['read', 'diff']\ntoken_sha256 = '{hash}'\n");
    for team in &teams {
        let settings = format!("allow = ['read', 'diff']\nnamespaces = ['{team}']");
        config += &registration.caller(team, &settings);
    }
    let landfall = rig.landfall(&config).await;
    let (url, last) = (&landfall.server.url, &teams[TEAMS - 1]);
    let people = json!({"one": {"groups": [last]}, "all": {"groups": teams}});
    let provider = registration.start(url, &people).await;

    let diff = |team: &str| {
        let query = format!("action=diff&namespace={team}&create_namespace=true&wait=1m");
        landfall.submission(&query).body(MANIFEST)
    };
    for team in teams.iter().cycle().take(JOBS) {
        answer(diff(team).bearer_auth(TOKEN)).await;
    }

    let (mut tokens, mut sign_ins) = (vec![TOKEN.to_owned()], Vec::new());
    for person in ["one", "all"] {
        let code = provider.authorization_code(url, person).await;
        let redeem = answer(https::client().post(format!("{url}/v1/sign-in")).json(&code));
        let keep = async { tokens.push(redeem.await["token"].as_str().unwrap().to_owned()) };
        sign_ins.push(seconds(keep).await * 1e3);
    }
    println!("- Signing in: {:.0} ms the first time, then {:.0} ms", sign_ins[0], sign_ins[1]);

    let (mut logins, mut logouts) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        logins.push(time_of_login(&landfall, &provider).await * 1e3);
        let logout = async { rivals::run(landfall.client().arg("logout"), &[0]) };
        logouts.push(seconds(logout).await * 1e3);
    }
    at_most("`landfall login`, but for the provider's form", median(logins), " ms", 500.0);
    at_most("`landfall logout`", median(logouts), " ms", 500.0);

    let requests: [(&str, &dyn Fn() -> RequestBuilder); 3] = [
        ("Who am I", &|| landfall.get("/v1/me")),
        ("A page of 20 jobs", &|| landfall.get("/v1/jobs?limit=20")),
        ("A diff that only the last caller may make", &|| diff(last)),
    ];
    for (what, request) in requests {
        let mut times: [Vec<f64>; 3] = Default::default();
        for _ in 0..101 {
            for (times, token) in times.iter_mut().zip(&tokens) {
                times.push(seconds(answer(request().bearer_auth(token))).await * 1e3);
            }
        }
        let [token, one, all] = times.map(median);
        let what = format!("{what}: {token:.2} ms with a token, {one:.2} in one group; in {TEAMS}");
        at_most(&what, all, " ms", (token + 10.0).round());
    }
}

/// The seconds until the program prints its link, and from the pasted code to its end.
async fn time_of_login(landfall: &Landfall, provider: &Provider) -> f64 {
    let mut command = tokio::process::Command::from(landfall.client());
    command.args(["login", &landfall.server.url, "--no-browser"]).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());

    let began = Instant::now();
    let mut login = command.spawn().unwrap();
    let mut lines = BufReader::new(login.stderr.take().unwrap()).lines();
    let mut link = String::new();
    while !link.starts_with("  http") {
        link = lines.next_line().await.unwrap().unwrap();
    }
    let until_link = began.elapsed();

    let code = provider.sign_in(link.trim(), "all");
    let began = Instant::now();
    login.stdin.take().unwrap().write_all(code.as_bytes()).await.unwrap();
    assert!(login.wait().await.unwrap().success());
    (until_link + began.elapsed()).as_secs_f64()
}
