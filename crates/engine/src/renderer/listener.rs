//! Serves a [`View`] on loopback, to one run of Helm.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use landfall_core::random;
use landfall_core::redact::StandIns;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::view::{Refusal, View};
use crate::tools::helm::ViewAddress;

const MOST_CONNECTIONS: usize = 64;

/// It stops, with all its connections, when it is dropped.
pub(super) struct Listener {
    pub address: ViewAddress,
    _task: JoinSet<()>,
}

#[derive(Clone)]
struct Handler {
    view: Arc<View>,
    stand_ins: Option<StandIns>,
    /// Keeps out the machine's other processes. Helm sends no token over plain HTTP.
    prefix: String,
}

impl Listener {
    pub async fn bind(view: Arc<View>, stand_ins: Option<StandIns>) -> std::io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let prefix = format!("/{}", hex::encode(random::secure_bytes::<16>()));
        let address = ViewAddress { port: socket.local_addr()?.port(), prefix: prefix.clone() };
        let mut task = JoinSet::new();
        task.spawn(accept(socket, Handler { view, stand_ins, prefix }).in_current_span());
        Ok(Self { address, _task: task })
    }
}

async fn accept(socket: TcpListener, handler: Handler) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = socket.accept().await {
        let handler = handler.clone();
        let service = service_fn(move |request| handler.clone().answer(request));
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(connection.in_current_span());
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
    }
}

impl Handler {
    async fn answer(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let is_get = request.method() == Method::GET;
        let answer = match request.uri().path().split_at_checked(self.prefix.len()) {
            Some((prefix, path)) if is_get && self.is_own(prefix) => {
                self.view.get(path, self.stand_ins).await
            }
            _ => Err(Refusal::forbidden("this is a read-only view for one render")),
        };
        let status = answer.as_ref().err().map(|refusal| refusal.code).unwrap_or_default();
        let mut response =
            Response::new(answer.unwrap_or_else(|refusal| refusal.status()).to_string().into());
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response)
    }

    fn is_own(&self, prefix: &str) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(prefix.as_bytes(), self.prefix.as_bytes())
            .is_ok()
    }
}
