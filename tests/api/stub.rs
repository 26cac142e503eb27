//! An HTTP server on loopback with fixed answers, which notes the login of each request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};

use serde_json::{Value, json};

use crate::chart::Chart;
use crate::harness::process::Folder;

type Answers = HashMap<String, (StatusCode, HeaderMap, Vec<u8>)>;

pub struct Stub {
    pub url: String,
    pub files: Folder,
    answers: Arc<Mutex<Answers>>,
    logins: Arc<Mutex<Vec<Option<String>>>>,
}

impl Stub {
    pub async fn start() -> Self {
        Self::with(axum::Router::new()).await
    }

    /// The fixed answers are for the paths that `routes` has not.
    pub async fn with(routes: axum::Router) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stub =
            Self { url, files: Folder::new(), answers: Arc::default(), logins: Arc::default() };
        let (answers, logins) = (Arc::clone(&stub.answers), Arc::clone(&stub.logins));
        let serve = async move |uri: Uri, headers: HeaderMap| {
            logins
                .lock()
                .unwrap()
                .push(headers.get("authorization").map(|login| login.to_str().unwrap().to_owned()));
            answers.lock().unwrap().get(uri.path()).cloned().unwrap_or((
                StatusCode::NOT_FOUND,
                HeaderMap::new(),
                Vec::new(),
            ))
        };
        tokio::spawn(axum::serve(listener, routes.fallback(serve)).into_future());
        stub
    }

    pub fn answer(
        &self,
        path: &str,
        status: u16,
        headers: &[(&'static str, &str)],
        body: impl Into<Vec<u8>>,
    ) {
        let headers = headers
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
            .collect();
        self.answers
            .lock()
            .unwrap()
            .insert(path.to_owned(), (StatusCode::from_u16(status).unwrap(), headers, body.into()));
    }

    /// Makes it a Helm repository of these names, versions and charts.
    pub fn serve_charts(&self, charts: &[(&str, &str, &Chart)]) {
        let entries = charts.iter().map(|(name, version, chart)| {
            let file = format!("{name}-{version}.tgz");
            self.answer(&format!("/{file}"), 200, &[], chart.packed_as(name));
            (*name, json!([{"apiVersion": "v2", "name": name, "version": version, "urls": [file]}]))
        });
        let index = json!({"apiVersion": "v1", "entries": Value::from_iter(entries)});
        self.answer("/index.yaml", 200, &[], index.to_string());
    }

    /// Those of the requests since the last call.
    pub fn logins(&self) -> Vec<Option<String>> {
        std::mem::take(&mut self.logins.lock().unwrap())
    }
}
