//! Callbacks: the webhooks that landfall sends.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use http::{HeaderMap, StatusCode};

use crate::harness::process::Folder;
use crate::world::*;

const SECRET: &str = "whsec_dGlkZXMgYW5kIHdpbmRzIGFuZCBzYWZlIGhhcmJvdXJz";

#[derive(Clone)]
pub struct Receiver {
    /// Its `[callbacks.portal]` table.
    pub config: String,
    pub url: String,
    received: Arc<Mutex<VecDeque<(HeaderMap, Bytes)>>>,
    _files: Arc<Folder>,
}

impl Receiver {
    /// Answers with `statuses` in turn, and then with 204.
    pub async fn start(statuses: &[u16]) -> Self {
        let (listener, files) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Folder::new());
        let url = format!("http://{}/in", listener.local_addr().unwrap());
        let config = format!(
            "[callbacks.portal]\nurl = '{url}'\nsecret_file = '{}'\n",
            files.write("secret", SECRET).display()
        );
        let receiver = Self { config, url, received: Arc::default(), _files: Arc::new(files) };
        let (received, statuses) = (
            Arc::clone(&receiver.received),
            Arc::new(Mutex::new(VecDeque::from(statuses.to_vec()))),
        );
        let take = async move |headers: HeaderMap, body: Bytes| {
            received.lock().unwrap().push_back((headers, body));
            (
                StatusCode::from_u16(statuses.lock().unwrap().pop_front().unwrap_or(204)).unwrap(),
                [("location", "/elsewhere")],
            )
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        receiver
    }

    pub async fn next(&self) -> (HeaderMap, Bytes) {
        until("a callback", async || self.received.lock().unwrap().pop_front()).await
    }

    /// The next delivery's id and payload, once the Standard Webhooks library has verified it.
    pub async fn verified(&self) -> (String, Value) {
        let ((headers, body), verifier) =
            (self.next().await, standardwebhooks::Webhook::new(SECRET).unwrap());
        verifier.verify(&body, &headers).unwrap();
        assert_has(headers["user-agent"].to_str().unwrap(), "landfall/");
        assert!(verifier.verify(b"{}", &headers).is_err());
        (headers["webhook-id"].to_str().unwrap().to_owned(), serde_json::from_slice(&body).unwrap())
    }
}

async fn settled(job: &Job) -> Value {
    let is_settled = |callbacks: &Value| {
        callbacks.is_array()
            && items(callbacks).iter().all(|delivery| delivery["state"] != "pending")
    };
    until("the deliveries", async || Some(job.now().await["callbacks"].clone()).filter(is_settled))
        .await
}

#[tokio::test]
async fn a_callback_hears_of_the_plan_and_the_result_but_not_of_logs() {
    let receiver = Receiver::start(&[]).await;
    let w = World::configured(&receiver.config).await;
    w.post(&format!("callback={}", receiver.url), config_map("a", "low")).await.is_problem(
        400,
        "invalid_option",
        "never a URL",
    );
    let job = w.run("callback=portal&approval=true", job("once", "once-fail:1")).await;
    let (first_id, plan) = receiver.verified().await;
    assert_eq!((text(&plan["type"]), &plan["data"]["id"]), ("job.awaiting_approval", &job["id"]));
    job.post("/approve").await.is(200);
    let (second_id, result) = receiver.verified().await;
    assert_eq!(
        json!([result["type"], result["data"]["error"]["code"]]),
        json!(["job.failed", "rollout_failed"])
    );
    assert!(first_id != second_id && !result.to_string().contains("starting main"));
    assert_eq!(
        items(&settled(&job).await)
            .iter()
            .map(|delivery| text(&delivery["state"]))
            .collect::<Vec<_>>(),
        ["delivered"; 2]
    );
}

#[tokio::test]
async fn a_delivery_is_retried_under_one_id_across_a_restart_and_never_redirected() {
    let receiver = Receiver::start(&[307, 410]).await;
    let mut w = World::configured(&receiver.config).await;
    let job = w.deploy("callback=portal", config_map("a", "low")).await;
    let (id, _) = receiver.verified().await;
    until("the attempt", async || job.now().await["callbacks"][0]["attempts"].get(0).cloned())
        .await;
    w.server.restart().await;
    assert_eq!(receiver.verified().await.0, id);
    let delivery = &settled(&job).await[0];
    let attempts: Vec<Value> = items(&delivery["attempts"])
        .iter()
        .map(|attempt| json!([attempt["status"], attempt["error"]]))
        .collect();
    assert_eq!(
        (text(&delivery["state"]), json!(attempts)),
        ("failed", json!([[307, "a redirect is not followed"], [410, null]]))
    );
}

#[tokio::test]
async fn the_slack_format_is_text_that_mentions_nobody() {
    let receiver = Receiver::start(&[]).await;
    let w =
        World::configured(&format!("[callbacks.chat]\nurl = '{}'\nformat = 'slack'", receiver.url))
            .await;
    w.run("callback=chat&release=shop", config_map("<!channel>", "low")).await;
    let message: Value = serde_json::from_slice(&receiver.next().await.1).unwrap();
    assert_has(
        text(&message["text"]),
        &format!(
            ":x: deploy of shop in default/{0}: failed (invalid_manifest): ConfigMap {0}/&lt;!channel&gt;",
            w.ns
        ),
    );
}
