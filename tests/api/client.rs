//! A client of landfall's API, with assertions on what it answers.

use std::ops::Deref;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub ns: String,
    pub token: Option<String>,
    pub http: reqwest::Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub text: String,
    pub json: Value,
}

#[expect(clippy::wrong_self_convention, reason = "these assert, and hand the answer on")]
impl Answer {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await.unwrap();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    /// Asserts a problem with this status and code, whose detail says `words`.
    #[track_caller]
    pub fn is_problem(self, status: u16, code: &str, words: &str) -> Self {
        assert_eq!(
            (self.status, text_or_empty(&self.json["code"]), &self.json["status"]),
            (status, code, &json!(status)),
            "{}",
            self.text
        );
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_has(text(&self.json["detail"]), words);
        self
    }
}

pub trait InNamespace {
    /// With the word `NS` replaced. A job's id or a folder's name may have those letters by chance.
    fn in_namespace(&self, ns: &str) -> String;
}

impl InNamespace for str {
    fn in_namespace(&self, ns: &str) -> String {
        let ends_word = |c: char| !c.is_ascii_alphanumeric();
        let fill = |piece: &str| {
            if piece.trim_end_matches(ends_word) == "NS" {
                piece.replacen("NS", ns, 1)
            } else {
                piece.to_owned()
            }
        };
        self.split_inclusive(ends_word).map(fill).collect()
    }
}

/// A body. In text, `NS` stands for the test's namespace.
pub trait Payload {
    fn encode(self, ns: &str) -> Vec<u8>;
}

impl Payload for &str {
    fn encode(self, ns: &str) -> Vec<u8> {
        self.in_namespace(ns).into_bytes()
    }
}

impl Payload for String {
    fn encode(self, ns: &str) -> Vec<u8> {
        self.as_str().encode(ns)
    }
}

impl Payload for Value {
    fn encode(self, ns: &str) -> Vec<u8> {
        self.to_string().encode(ns)
    }
}

impl<const N: usize> Payload for [Value; N] {
    fn encode(self, ns: &str) -> Vec<u8> {
        Value::from(self).encode(ns)
    }
}

impl Payload for Vec<u8> {
    fn encode(self, _: &str) -> Vec<u8> {
        self
    }
}

impl Client {
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::of(self.request(Method::GET, path)).await
    }

    /// `POST /v1/jobs`, in the test's namespace unless the query names one.
    pub fn submission(&self, query: &str) -> RequestBuilder {
        let names_one = query.split('&').any(|pair| pair.starts_with("namespace="));
        let query = if names_one { query.to_owned() } else { format!("namespace=NS&{query}") };
        self.request(Method::POST, &format!("/v1/jobs?{}", query.in_namespace(&self.ns)))
    }

    pub async fn post(&self, query: &str, body: impl Payload) -> Answer {
        Answer::of(self.submission(query).body(body.encode(&self.ns))).await
    }

    pub async fn submit(&self, query: &str, body: impl Payload) -> Job {
        self.job(self.post(query, body).await.is(202).json)
    }

    /// Submits a job and waits for its end, or until it awaits approval.
    pub async fn run(&self, query: &str, body: impl Payload) -> Job {
        self.submit(query, body).await.end().await
    }

    /// Runs a job that must succeed.
    pub async fn deploy(&self, query: &str, body: impl Payload) -> Job {
        self.run(query, body).await.succeeded()
    }

    pub fn job(&self, document: Value) -> Job {
        Job { client: self.clone(), document }
    }

    pub async fn release(&self, name: &str) -> Value {
        self.get(&format!("/v1/releases/default/{}/{name}", self.ns)).await.is(200).json
    }

    /// The names of the objects in a release's inventory, sorted.
    pub async fn inventory(&self, release: &str) -> Vec<String> {
        let mut names: Vec<String> = items(&self.release(release).await["resources"])
            .iter()
            .map(|entry| text(&entry["name"]).to_owned())
            .collect();
        names.sort();
        names
    }
}

#[derive(Clone)]
pub struct Job {
    client: Client,
    document: Value,
}

impl Deref for Job {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.document
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: u64,
    pub kind: String,
    pub data: Value,
}

impl Event {
    pub fn message(&self) -> &str {
        text(&self.data["message"])
    }
}

impl Job {
    pub fn id(&self) -> &str {
        text(&self["id"])
    }

    pub fn path(&self, suffix: &str) -> String {
        format!("/v1/jobs/{}{suffix}", self.id())
    }

    /// The same job, with requests made by another client.
    pub fn seen_by(&self, client: &Client) -> Self {
        client.job(self.document.clone())
    }

    pub async fn get(&self, suffix: &str) -> Answer {
        self.client.get(&self.path(suffix)).await
    }

    pub async fn post(&self, suffix: &str) -> Answer {
        Answer::of(self.client.request(Method::POST, &self.path(suffix))).await
    }

    pub async fn cancel(&self) -> Self {
        self.post("/cancel").await.is(200);
        let job = self.end().await;
        assert_eq!(job["state"], "cancelled", "{:#}", *job);
        job
    }

    /// Reads the job again.
    pub async fn now(&self) -> Self {
        self.client.job(self.get("").await.is(200).json)
    }

    /// Waits until the job has finished or awaits approval.
    pub async fn end(&self) -> Self {
        self.end_within("150s").await
    }

    pub async fn end_within(&self, limit: &str) -> Self {
        let job = self.client.job(self.get(&format!("?wait={limit}")).await.is(200).json);
        assert!(
            !matches!(text(&job["state"]), "queued" | "running"),
            "it hangs:\n{}",
            self.describe().await
        );
        job
    }

    async fn describe(&self) -> String {
        format!("{:#}\n{:#}", *self.now().await, self.get("/resources").await.json)
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self["state"], "succeeded", "{:#}", *self);
        self
    }

    #[track_caller]
    pub fn failed(self, code: &str, words: &str) -> Self {
        assert_eq!(
            (text(&self["state"]), text_or_empty(&self["error"]["code"])),
            ("failed", code),
            "{:#}",
            *self
        );
        assert_has(self.error(), words);
        self
    }

    /// Asserts those counts of the summary that `expected` names.
    #[track_caller]
    pub fn counts(self, expected: Value) -> Self {
        let actual: Value = expected
            .as_object()
            .unwrap()
            .keys()
            .map(|key| (key.clone(), self["summary"][key].clone()))
            .collect();
        assert_eq!(actual, expected, "{:#}", *self);
        self
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        text(&self["error"]["message"])
    }

    pub fn warnings(&self) -> String {
        items(&self["warnings"]).iter().map(text).collect::<Vec<_>>().join("\n")
    }

    pub async fn resources(&self) -> Vec<Value> {
        items(&self.get("/resources").await.is(200).json["items"]).to_vec()
    }

    pub async fn resource(&self, name: &str) -> Value {
        let name = name.in_namespace(&self.client.ns);
        self.resources()
            .await
            .into_iter()
            .find(|resource| resource["name"] == *name)
            .unwrap_or_else(|| panic!("no resource {name}"))
    }

    pub async fn diff(&self) -> String {
        self.get("/diff").await.is(200).text
    }

    /// The changed paths of all objects.
    pub async fn changed_paths(&self) -> Vec<String> {
        let diff = self.get("/diff?format=json").await.is(200).json;
        items(&diff["items"])
            .iter()
            .flat_map(|item| items(&item["changes"]))
            .map(|change| text(&change["path"]).to_owned())
            .collect()
    }

    pub async fn stream(&self, last_event: Option<u64>) -> Stream {
        let mut request = self.client.request(Method::GET, &self.path("/events"));
        if let Some(id) = last_event {
            request = request.header("last-event-id", id);
        }
        Stream::of(request).await
    }

    pub async fn events(&self) -> Vec<Event> {
        self.stream(None).await.rest().await
    }

    /// Follows the job until an event says `words`.
    pub async fn says(&self, words: &str) -> Event {
        self.stream(None).await.until(words).await.pop().unwrap()
    }
}

pub struct Stream {
    response: reqwest::Response,
    buffer: Vec<u8>,
}

impl From<reqwest::Response> for Stream {
    fn from(response: reqwest::Response) -> Self {
        Self { response, buffer: Vec::new() }
    }
}

impl Stream {
    pub async fn of(request: RequestBuilder) -> Self {
        request.send().await.unwrap().error_for_status().unwrap().into()
    }

    /// `None` once the stream has ended, in whatever way.
    pub async fn next(&mut self) -> Option<Event> {
        let deadline = tokio::time::Instant::now() + std::time::Duration::from_secs(150);
        loop {
            let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") else {
                let chunk = tokio::time::timeout_at(deadline, self.response.chunk())
                    .await
                    .expect("an event comes");
                self.buffer.extend(chunk.ok()??);
                continue;
            };
            let block = String::from_utf8(self.buffer.drain(..end + 2).collect()).unwrap();
            let field = |name: &str| {
                block.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
            };
            if let Some(data) = field("data") {
                return Some(Event {
                    id: field("id").unwrap().parse().unwrap(),
                    kind: field("event").unwrap().to_owned(),
                    data: serde_json::from_str(data).unwrap(),
                });
            }
        }
    }

    /// The events up to and including the first that says `words`.
    pub async fn until(&mut self, words: &str) -> Vec<Event> {
        let mut events: Vec<Event> = Vec::new();
        while !events.last().is_some_and(|event| event.message().contains(words)) {
            let next = self.next().await;
            events.push(next.unwrap_or_else(|| {
                panic!(
                    "no event says {words:?}: {:#?}",
                    events.iter().map(Event::message).collect::<Vec<_>>()
                )
            }));
        }
        events
    }

    pub async fn rest(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }
}

/// Asserts that events are numbered from 1 with no gap or repeat, and end in the one `done`.
#[track_caller]
pub fn assert_whole(events: &[Event]) {
    assert!(
        events.iter().zip(1..).all(|(event, seq)| event.id == seq && event.data["seq"] == seq),
        "{events:#?}"
    );
    assert_eq!(
        events.iter().position(|event| event.kind == "done"),
        Some(events.len() - 1),
        "{events:#?}"
    );
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

/// Panics if the value is absent or not a string, since every text would contain `""`.
#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("expected a string, found {value}"),
    }
}

/// For a member that may be absent.
pub fn text_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty if the value is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
