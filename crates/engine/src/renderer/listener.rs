//! Serves one run of Helm on loopback: a [`View`] of the cluster, and the answers to its draws.

use std::net::Ipv4Addr;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use landfall_core::chart::Dice;
use landfall_core::kinds::ApiResource;
use landfall_core::random;
use landfall_core::redact::StandIns;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::discovery::resource_list;
use super::view::{Refusal, View};
use crate::tools::Slot;

const MOST_CONNECTIONS: usize = 64;
/// The API through which a rewritten call asks landfall. Discovery does not list it.
const QUESTIONS: &str = "/apis/landfall.invalid/v1";
const LONGEST_QUESTION: usize = 16 << 20;
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub(super) struct Listener {
    socket: TcpListener,
    pub port: u16,
    /// Keeps out the machine's other processes. Helm sends no token over plain HTTP.
    pub prefix: String,
}

pub(super) struct Handler<'a, 'dice> {
    pub view: &'a View<'a>,
    pub stand_ins: Option<StandIns>,
    pub dice: &'a Mutex<Dice<'dice>>,
    pub slot: &'a Slot,
    /// The pieces of a question that have come so far.
    pub question: Mutex<Vec<u8>>,
}

impl Listener {
    pub async fn bind() -> std::io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let prefix = format!("/{}", hex::encode(random::secure_bytes::<16>()));
        Ok(Self { port: socket.local_addr()?.port(), socket, prefix })
    }

    /// It returns only if Helm cannot wait for a lookup without holding up other jobs, with its path.
    pub async fn serve(&self, handler: &Handler<'_, '_>) -> String {
        let (blocker, mut blocked) = mpsc::channel(1);
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(path) = blocked.recv() => return path,
                Some(_) = connections.next() => {}
                Ok((stream, _)) = self.socket.accept(), if connections.len() < MOST_CONNECTIONS => {
                    _ = stream.set_nodelay(true);
                    let service = service_fn(|request| self.answer(request, handler, &blocker));
                    let http = hyper::server::conn::http1::Builder::new();
                    connections.push(http.serve_connection(TokioIo::new(stream), service));
                }
            }
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        handler: &Handler<'_, '_>,
        blocker: &mpsc::Sender<String>,
    ) -> Result<Response<Full<Bytes>>, std::convert::Infallible> {
        let is_own = |prefix: &str| {
            aws_lc_rs::constant_time::verify_slices_are_equal(
                prefix.as_bytes(),
                self.prefix.as_bytes(),
            )
            .is_ok()
        };
        let path = request.uri().path().split_at_checked(self.prefix.len());
        let path = path.filter(|(prefix, _)| request.method() == Method::GET && is_own(prefix));
        let answer = match path.map(|(_, path)| (path, path.strip_prefix(QUESTIONS))) {
            None => Err(Refusal::forbidden("this is a read-only view for one render")),
            Some((_, Some(rest))) => handler.answer_question(rest),
            Some((path, None)) => {
                if handler.view.must_ask_cluster(path) && !handler.slot.step_aside() {
                    _ = blocker.try_send(path.to_owned());
                    std::future::pending::<()>().await;
                }
                handler.view.get(path, handler.stand_ins).await
            }
        };
        let status = answer.as_ref().err().map(|refusal| refusal.code).unwrap_or_default();
        let body = answer.unwrap_or_else(|refusal| refusal.status());
        let media_type =
            if body["kind"] == "APIGroupDiscoveryList" { AGGREGATED } else { "application/json" };
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        Ok(response)
    }
}

impl Handler<'_, '_> {
    /// A question comes as the names of objects: `more-HEX`, and at its end `last-HEX`.
    fn answer_question(&self, path: &str) -> Result<Value, Refusal> {
        let api = ApiResource::cluster_scoped(("landfall.invalid", "Question"), "v1", "questions");
        let Some((mark, piece)) =
            path.strip_prefix("/questions/").and_then(|it| it.split_once('-'))
        else {
            return Ok(resource_list(&api.api_version, &[&api]));
        };
        let mut question = self.question.lock();
        question.extend(hex::decode(piece).map_err(Refusal::forbidden)?);
        if question.len() > LONGEST_QUESTION {
            return Err(Refusal::forbidden(format!(
                "a function may be given {LONGEST_QUESTION} bytes"
            )));
        }
        let mut reply = json!({"apiVersion": api.api_version, "kind": api.kind});
        if mark == "last"
            && let Some(answer) = self
                .dice
                .lock()
                .answer(&std::mem::take(&mut *question))
                .map_err(Refusal::forbidden)?
        {
            reply["answer"] = answer;
        }
        Ok(reply)
    }
}
