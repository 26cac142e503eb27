//! Requests that ride out a dropped connection or a restart of the server.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use landfall_core::object::{Object, json};
use landfall_core::text::{one_line, shorten, with_causes};
use landfall_engine::http_client;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::arguments::{Output, Server};
use super::contexts;
use crate::auth::CHOSEN_CALLER;

/// A server that has never answered is more likely absent than restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
/// Three of the server's heartbeats.
const SILENCE: Duration = Duration::from_secs(45);

pub struct ApiClient {
    pub url: String,
    token: RefCell<Option<String>>,
    /// Used in place of `token` once the server rejects that.
    share_token: Cell<Option<String>>,
    http: reqwest::Client,
    timeout: Duration,
    has_answered: Cell<bool>,
}

/// Text as one segment of a path.
pub fn segment(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

pub fn job_path(id: &str, suffix: &str) -> String {
    format!("/v1/jobs/{}{suffix}", segment(id))
}

/// A JSON answer, both as it came and parsed.
pub struct Answer<T> {
    pub document: String,
    pub value: T,
}

impl<T: DeserializeOwned> Answer<T> {
    pub fn of(document: String) -> anyhow::Result<Self> {
        let value = json::parse(document.as_bytes())
            .context("the server's answer cannot be read; is this client older than the server?")?;
        Ok(Self { document, value })
    }
}

/// One page of a list.
#[derive(Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor of the next page.
    pub next: Option<String>,
}

impl ApiClient {
    pub fn new(server: &Server) -> anyhow::Result<Self> {
        Self::at(server, contexts::Context::of(server)?)
    }

    pub fn at(server: &Server, context: contexts::Context) -> anyhow::Result<Self> {
        if matches!(server.output, Some(Output::Markdown | Output::Summary)) {
            bail!("-o markdown and -o summary are for `landfall diff`; the other format is json");
        }
        let mut http = http_client().connect_timeout(FIRST_CONTACT);
        if context.url.starts_with("http:") {
            // A slim CI image may have no certificates to load.
            http = http.tls_certs_only([]);
        }
        if let Some(caller) = &server.chosen_caller {
            let name = caller.parse().context("--as takes a caller's name")?;
            http = http.default_headers(HeaderMap::from_iter([(CHOSEN_CALLER, name)]));
        }
        Ok(Self {
            url: context.url,
            token: context.token.into(),
            share_token: Cell::default(),
            http: http.build()?,
            timeout: server.reconnect.duration(),
            has_answered: Cell::new(false),
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &*self.token.borrow() {
            Some(token) => request.bearer_auth(token.trim()),
            None => request,
        }
    }

    /// Fetches a share token for the job, as a fallback. An OIDC token may expire before the job
    /// ends, which also ends its event stream.
    pub async fn outlast_token(&self, job: &str) {
        if self.token.borrow().as_ref().is_some_and(|token| token.split('.').count() == 3) {
            let share = self.text(|| self.request(Method::POST, &job_path(job, "/share"))).await;
            let share: Value = serde_json::from_str(&share.unwrap_or_default()).unwrap_or_default();
            self.share_token.set(share["token"].as_str().map(str::to_owned));
        }
    }

    /// For a request with no body.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
    ) -> anyhow::Result<Answer<T>> {
        Answer::of(self.text(|| self.request(method.clone(), path)).await?)
    }

    /// The body of a successful answer.
    pub async fn text(&self, request: impl Fn() -> RequestBuilder) -> anyhow::Result<String> {
        self.persist(|| request().timeout(Duration::from_mins(5)), Response::text).await
    }

    /// A successful answer whose body has yet to be read.
    pub async fn open(&self, request: impl Fn() -> RequestBuilder) -> anyhow::Result<Response> {
        self.persist(request, async |response| Ok(response)).await
    }

    /// The next part of a stream. `None` if it has ended, broken or gone silent.
    pub async fn chunk(response: &mut Response) -> Option<bytes::Bytes> {
        tokio::time::timeout(SILENCE, response.chunk()).await.ok()?.ok()?
    }

    async fn persist<T>(
        &self,
        request: impl Fn() -> RequestBuilder,
        read: impl AsyncFn(Response) -> reqwest::Result<T>,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        let mut pause = Duration::from_millis(100);
        let mut told = false;
        loop {
            let trouble = match request().send().await {
                Ok(response) if response.status().is_success() => match read(response).await {
                    Ok(body) => {
                        self.has_answered.set(true);
                        return Ok(body);
                    }
                    Err(error) => with_causes(&error.without_url()),
                },
                Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 502..=504) => {
                    self.has_answered.set(true);
                    problem(response).await
                }
                Ok(response)
                    if response.status() == 401
                        && let Some(token) = self.share_token.take() =>
                {
                    self.token.replace(Some(token));
                    continue;
                }
                Ok(response) => bail!("{}", problem(response).await),
                Err(error) if error.is_builder() => {
                    bail!("the request cannot be made; is LANDFALL_TOKEN one line of text?")
                }
                Err(error) => {
                    // A request that broke after it was sent may have made a job.
                    self.has_answered.set(self.has_answered.get() || !error.is_connect());
                    with_causes(&error.without_url())
                }
            };
            let timeout = if self.has_answered.get() {
                self.timeout
            } else {
                self.timeout.min(FIRST_CONTACT)
            };
            if began.elapsed() >= timeout {
                return Err(anyhow!(
                    "cannot reach landfall at {} (set LANDFALL_URL): {trouble}",
                    self.url
                ));
            }
            if began.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut told, true) {
                eprintln!("waiting for {}: {trouble}", self.url);
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }
}

async fn problem(response: Response) -> String {
    let status = response.status();
    let needs_token = status == 401 && !response.url().path().ends_with("/sign-in");
    let text = response.text().await.unwrap_or_default();
    let problem: Value = serde_json::from_str(&text).unwrap_or_default();
    let mistake = |mistake: &Value| {
        let line = mistake["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
        one_line(&format!("{}{line}: {}", mistake.text("file"), mistake.text("message")))
    };
    match (problem.items("errors"), problem.text("detail")) {
        (_, "") => format!("the server answered {status}: {}", shorten(&one_line(&text), 200)),
        ([], detail) if needs_token => {
            format!("{}; set LANDFALL_TOKEN, or run `landfall login`", one_line(detail))
        }
        ([], detail) => one_line(detail),
        (mistakes, _) => mistakes.iter().map(mistake).collect::<Vec<_>>().join("\n       "),
    }
}
