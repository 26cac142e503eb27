//! What the Action asks of GitHub, on loopback: OIDC tokens, comments and a release's files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::routing::{get, patch};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, Uri};

use crate::oidc::Issuer;
use crate::world::*;

pub const REQUEST_TOKEN: &str = "for-oidc-tokens";
pub const WORKFLOW_TOKEN: &str = "for-comments";
const LONGEST_COMMENT: usize = 65_536;

pub struct GitHub {
    pub url: String,
    stored: Arc<Stored>,
}

struct Stored {
    issuer: Issuer,
    comments: Mutex<Vec<Value>>,
    files: Mutex<HashMap<String, Vec<u8>>>,
}

type Site = State<Arc<Stored>>;
type Reply = Result<Json<Value>, StatusCode>;

impl GitHub {
    pub async fn start() -> Self {
        let issuer = Issuer::start().await;
        let stored =
            Arc::new(Stored { issuer, comments: Mutex::default(), files: Mutex::default() });
        let router = Router::new()
            .route("/token", get(token))
            .route("/repos/example/shop/issues/7/comments", get(list).post(add))
            .route("/repos/example/shop/issues/comments/{id}", patch(edit))
            .route("/example/landfall/releases/download/{*file}", get(download))
            .with_state(Arc::clone(&stored));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, stored }
    }

    pub fn issuer_url(&self) -> &str {
        &self.stored.issuer.url
    }

    pub fn comments(&self) -> Vec<String> {
        let comments = self.stored.comments.lock().unwrap();
        comments.iter().map(|comment| text(&comment["body"]).to_owned()).collect()
    }

    pub fn only_comment(&self) -> String {
        let [comment] = self.comments().try_into().unwrap();
        comment
    }

    pub fn prepend_by_people(&self, count: usize, body: &str) {
        let mut comments = self.stored.comments.lock().unwrap();
        for _ in 0..count {
            let comment = json!({"id": comments.len(), "body": body, "user": {"type": "User"}});
            comments.insert(0, comment);
        }
    }

    pub fn publish(&self, tag: &str, name: &str, content: Vec<u8>) {
        self.stored.files.lock().unwrap().insert(format!("{tag}/{name}"), content);
    }
}

fn check(headers: &HeaderMap, token: &str) -> Result<(), StatusCode> {
    let is_right = headers["authorization"] == format!("Bearer {token}");
    is_right.then_some(()).ok_or(StatusCode::FORBIDDEN)
}

fn parameter(uri: &Uri, name: &str) -> String {
    let mut pairs = form_urlencoded::parse(uri.query().unwrap().as_bytes());
    pairs.find(|(key, _)| key == name).unwrap().1.into_owned()
}

fn body_of(comment: &Value) -> Result<&str, StatusCode> {
    let body = comment["body"].as_str().filter(|body| body.chars().count() <= LONGEST_COMMENT);
    body.ok_or(StatusCode::UNPROCESSABLE_ENTITY)
}

async fn token(site: Site, headers: HeaderMap, uri: Uri) -> Reply {
    check(&headers, REQUEST_TOKEN)?;
    // This issuer signs for no other audience.
    if parameter(&uri, "audience") != "landfall" {
        return Err(StatusCode::BAD_REQUEST);
    }
    let claims = json!({"repository_id": "42", "event_name": parameter(&uri, "event")});
    Ok(Json(json!({"value": site.issuer.token(claims)})))
}

async fn list(site: Site, headers: HeaderMap, uri: Uri) -> Reply {
    check(&headers, WORKFLOW_TOKEN)?;
    let [size, page] =
        ["per_page", "page"].map(|name| parameter(&uri, name).parse::<usize>().unwrap());
    let comments = site.comments.lock().unwrap();
    Ok(Json(comments.chunks(size).nth(page - 1).unwrap_or_default().into()))
}

async fn add(site: Site, headers: HeaderMap, sent: Json<Value>) -> Reply {
    check(&headers, WORKFLOW_TOKEN)?;
    let mut comments = site.comments.lock().unwrap();
    let comment = json!({"id": comments.len(), "body": body_of(&sent)?, "user": {"type": "Bot"}});
    comments.push(comment.clone());
    Ok(Json(comment))
}

async fn edit(site: Site, Path(id): Path<usize>, headers: HeaderMap, sent: Json<Value>) -> Reply {
    check(&headers, WORKFLOW_TOKEN)?;
    let mut comments = site.comments.lock().unwrap();
    let comment = comments.iter_mut().find(|it| it["id"] == id).ok_or(StatusCode::NOT_FOUND)?;
    comment["body"] = body_of(&sent)?.into();
    Ok(Json(comment.clone()))
}

async fn download(site: Site, Path(file): Path<String>) -> Result<Vec<u8>, StatusCode> {
    site.files.lock().unwrap().get(&file).cloned().ok_or(StatusCode::NOT_FOUND)
}
