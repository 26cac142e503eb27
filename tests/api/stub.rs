//! An HTTP server on loopback with fixed answers, which notes the login of each request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};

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
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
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

    /// Those of the requests since the last call.
    pub fn logins(&self) -> Vec<Option<String>> {
        std::mem::take(&mut self.logins.lock().unwrap())
    }
}
