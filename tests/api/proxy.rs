//! A proxy between landfall and the real API server, which records requests and injects faults.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::{oneshot, watch};

use crate::harness::https;
use crate::harness::process::free_port;

/// What happens to the one request that a trap catches.
#[derive(Clone, Copy)]
pub enum Fault {
    /// The request is held until its trap is dropped.
    Hold,
    /// The request takes effect, and its answer is held until its trap is dropped.
    HoldAnswer,
    /// The request takes effect, and the connection is cut once its trap is dropped.
    LoseAnswer,
    TooManyRequests,
}

/// What happens to every open watch.
#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    Silence,
    Drop,
    /// The next watch is told that its resourceVersion is too old.
    Expire,
}

/// What happens to every request.
#[derive(Clone, Copy)]
pub enum Outage {
    Silence,
    /// 429, with `Retry-After: 0`.
    Overload,
}

struct Rule {
    matches: Box<dyn Fn(&str) -> bool + Send>,
    fault: Fault,
    sprung: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

/// Plays a cloud's authenticator: a bearer token that it takes stands for one of the cluster's own.
struct Authenticator {
    takes: Box<dyn Fn(&str) -> bool + Send>,
    own: String,
}

pub struct Trap {
    sprung: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Trap {
    /// Waits until the trap has caught its request.
    pub async fn sprung(&mut self) {
        tokio::time::timeout(std::time::Duration::from_secs(120), &mut self.sprung)
            .await
            .expect("the request comes")
            .unwrap();
    }
}

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    upstream: String,
    http: reqwest::Client,
    requests: Arc<Mutex<Vec<String>>>,
    peers: Arc<Mutex<HashSet<SocketAddr>>>,
    rules: Arc<Mutex<Vec<Rule>>>,
    breaks: watch::Sender<Break>,
    /// The paths whose next watch gets 410 Expired.
    expired: Arc<Mutex<Vec<String>>>,
    outage: Arc<Mutex<Option<Outage>>>,
    authenticator: Arc<Mutex<Option<Authenticator>>>,
}

/// Whether a request, as `METHOD /path?query`, changes the cluster.
pub fn is_write(request: &str) -> bool {
    !request.starts_with("GET") && !request.contains("dryRun")
}

/// Matches the write of the object whose path ends so.
pub fn write_of(object: &str) -> impl Fn(&str) -> bool + Send + use<> {
    let object = format!("{object}?");
    move |request| request.starts_with("PATCH") && is_write(request) && request.contains(&object)
}

impl Proxy {
    pub async fn to(upstream: &str) -> Self {
        let port = free_port();
        let proxy = Self {
            url: format!("https://127.0.0.1:{port}"),
            upstream: upstream.to_owned(),
            http: https::client(),
            requests: Arc::default(),
            peers: Arc::default(),
            rules: Arc::default(),
            breaks: watch::Sender::new(Break::Drop),
            expired: Arc::default(),
            outage: Arc::default(),
            authenticator: Arc::default(),
        };
        https::serve(port, axum::Router::new().fallback(forward).with_state(proxy.clone())).await;
        proxy
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// How many connections have carried a request since the last call.
    pub fn take_connections(&self) -> usize {
        std::mem::take(&mut *self.peers.lock().unwrap()).len()
    }

    pub fn take_writes(&self) -> Vec<String> {
        self.take_requests().into_iter().filter(|request| is_write(request)).collect()
    }

    /// Applies a fault to the next request that matches.
    pub fn trap(&self, fault: Fault, matches: impl Fn(&str) -> bool + Send + 'static) -> Trap {
        let (sprung, on_sprung) = oneshot::channel();
        let (release, released) = oneshot::channel();
        self.rules.lock().unwrap().push(Rule {
            matches: Box::new(matches),
            fault,
            sprung,
            released,
        });
        Trap { sprung: on_sprung, _release: release }
    }

    /// Puts the token `own` in place of each other one that `takes` accepts.
    pub fn sign_in(&self, own: &str, takes: impl Fn(&str) -> bool + Send + 'static) {
        *self.authenticator.lock().unwrap() =
            Some(Authenticator { takes: Box::new(takes), own: format!("Bearer {own}") });
    }

    pub fn begin(&self, outage: Outage) {
        *self.outage.lock().unwrap() = Some(outage);
    }

    pub fn end_outage(&self) {
        *self.outage.lock().unwrap() = None;
    }

    pub fn open_watches(&self) -> usize {
        self.breaks.receiver_count()
    }

    pub fn break_watches(&self, how: Break) {
        self.breaks.send_replace(how);
    }
}

async fn forward(
    State(proxy): State<Proxy>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    proxy.peers.lock().unwrap().insert(peer);
    let (mut head, body) = request.into_parts();
    if let Some(Authenticator { takes, own }) = &*proxy.authenticator.lock().unwrap()
        && let Some(given) = head.headers.get_mut("authorization").filter(|given| *given != own)
        && takes(given.to_str().unwrap().trim_start_matches("Bearer "))
    {
        *given = own.parse().unwrap();
    }
    let path = head.uri.path().to_owned();
    let target = head.uri.path_and_query().unwrap().to_string();
    let line = format!("{} {target}", head.method);
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return broken() };
    let is_watch = target.contains("watch=true");
    let breaks = is_watch.then(|| proxy.breaks.subscribe());
    proxy.requests.lock().unwrap().push(line.clone());
    let outage = *proxy.outage.lock().unwrap();
    match outage {
        Some(Outage::Silence) => std::future::pending().await,
        Some(Outage::Overload) => return too_many_requests("0"),
        None => {}
    }
    let rule = proxy.rules.lock().unwrap().extract_if(.., |rule| (rule.matches)(&line)).next();
    if is_watch
        && proxy.expired.lock().unwrap().extract_if(.., |expired| *expired == path).count() > 0
    {
        // Imitates the API server, since a test's cluster is too young to have compacted anything.
        let status = serde_json::json!({"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"});
        if let Some(Rule { sprung, released, .. }) = rule {
            _ = sprung.send(());
            _ = released.await;
        }
        return format!("{}\n", serde_json::json!({"type": "ERROR", "object": status}))
            .into_response();
    }

    let send = proxy
        .http
        .request(head.method, format!("{}{target}", proxy.upstream))
        .headers(head.headers)
        .body(body)
        .send();
    let answer = match rule {
        None => send.await,
        Some(Rule { fault, sprung, released, .. }) => {
            let mut send = Box::pin(send);
            let mut answer = None;
            if matches!(fault, Fault::HoldAnswer | Fault::LoseAnswer) {
                answer = Some((&mut send).await);
            }
            _ = sprung.send(());
            match fault {
                Fault::TooManyRequests => return too_many_requests("1"),
                _ => _ = released.await,
            }
            if matches!(fault, Fault::LoseAnswer) {
                return broken();
            }
            match answer {
                Some(answer) => answer,
                None => send.await,
            }
        }
    };
    let Ok(answer) = answer else { return broken() };
    relay(proxy, path, answer, breaks)
}

/// Streams an answer on. `breaks` is given for a watch, and interrupts it.
fn relay(
    proxy: Proxy,
    path: String,
    answer: reqwest::Response,
    breaks: Option<watch::Receiver<Break>>,
) -> Response {
    let status = answer.status();
    let headers = answer.headers().clone();
    let chunks = futures::stream::unfold((answer, breaks), move |(mut answer, mut breaks)| {
        let expired = Arc::clone(&proxy.expired);
        let path = path.clone();
        async move {
            let broken = async { Some(breaks.as_mut()?.changed().await) };
            let chunk = tokio::select! {
                biased;
                Some(_) = broken => {
                    let how = *breaks.as_ref()?.borrow();
                    match how {
                        Break::Silence => std::future::pending().await,
                        Break::Expire => expired.lock().unwrap().push(path),
                        Break::Drop => {}
                    }
                    Err("the watch is cut".to_owned())
                }
                chunk = answer.chunk() => chunk.transpose()?.map_err(|error| error.to_string()),
            };
            Some((chunk, (answer, breaks)))
        }
    });
    (status, headers, Body::from_stream(chunks.boxed())).into_response()
}

fn too_many_requests(retry_after: &'static str) -> Response {
    (http::StatusCode::TOO_MANY_REQUESTS, [("retry-after", retry_after)], "Too many requests")
        .into_response()
}

/// Ends the connection without a whole answer.
fn broken() -> Response {
    Body::from_stream(futures::stream::iter([Err::<Vec<u8>, _>("the connection is cut")]))
        .into_response()
}
