//! The key service that one run of `sops` asks for a file's data key, in gRPC over a private socket.
//!
//! So `sops` has no credential and no network, and what a file says of roles, profiles and other
//! keys has no effect.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::ready;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::UnixListener;

use crate::identity::{self, KmsKey, WrappedKey};

const SOCKET: &str = "keys";
/// The socket's address is relative to the folder in which `sops` runs.
pub(super) const ARGUMENTS: [&str; 2] =
    ["--enable-local-keyservice=false", "--keyservice=unix:keys"];

const LARGEST_REQUEST: usize = 64 << 10;
/// A file can name a key any number of times, and each call counts against the account's quota.
const MOST_CALLS: usize = 8;
/// Before each message of gRPC: a byte that says whether it is compressed, and four for its length.
const PREFIX_BYTES: usize = 5;
const OK: u16 = 0;
const PERMISSION_DENIED: u16 = 7;

pub(super) struct KeyService {
    socket: UnixListener,
    keyring: Arc<Keyring>,
}

struct Keyring {
    keys: Arc<[KmsKey]>,
    calls: AtomicUsize,
    failure: Mutex<Option<identity::Error>>,
}

impl KeyService {
    pub fn bind(folder: &Path, keys: Arc<[KmsKey]>) -> std::io::Result<Self> {
        let keyring = Keyring { keys, calls: AtomicUsize::new(0), failure: Mutex::default() };
        let socket = UnixListener::bind(folder.join(SOCKET)).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => std::io::Error::other(
                "the data folder's path is too long for the socket of sops; give it a shorter one",
            ),
            _ => error,
        })?;
        Ok(Self { socket, keyring: Arc::new(keyring) })
    }

    /// It returns only if the socket fails.
    pub async fn serve(&self) -> std::io::Result<Infallible> {
        loop {
            let (stream, _) = self.socket.accept().await?;
            let service = service_fn(|request| answer(Arc::clone(&self.keyring), request));
            let http = http2::Builder::new(TokioExecutor::new());
            _ = http.serve_connection(TokioIo::new(stream), service).await;
        }
    }

    /// Why the KMS has not unwrapped a data key, if it was asked.
    pub fn failure(self) -> Option<identity::Error> {
        self.keyring.failure.lock().take()
    }
}

async fn answer(
    keyring: Arc<Keyring>,
    request: Request<Incoming>,
) -> http::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let (status, body) = match keyring.data_key(request).await {
        Some(plaintext) => {
            let message = DecryptResponse { plaintext }.encode_to_vec();
            (OK, [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat())
        }
        None => (PERMISSION_DENIED, Vec::new()),
    };
    let trailers =
        HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(status))]);
    let body = Full::new(Bytes::from(body)).with_trailers(ready(Some(Ok(trailers))));
    Response::builder().header(CONTENT_TYPE, "application/grpc").body(body)
}

impl Keyring {
    async fn data_key(&self, request: Request<Incoming>) -> Option<Vec<u8>> {
        if request.uri().path() != "/KeyService/Decrypt" {
            return None;
        }
        let body = Limited::new(request.into_body(), LARGEST_REQUEST).collect().await.ok()?;
        let wrapped =
            DecryptRequest::decode(body.to_bytes().get(PREFIX_BYTES..)?).ok()?.wrapped()?;
        let key = self.keys.iter().find(|key| key.has_wrapped(&wrapped))?;
        if self.calls.fetch_add(1, Ordering::Relaxed) >= MOST_CALLS {
            return None;
        }
        key.unwrap(&wrapped).await.map_err(|error| *self.failure.lock() = Some(error)).ok()
    }
}

// The messages of the protocol, with only the fields that count here.

#[derive(Message)]
struct DecryptRequest {
    #[prost(message, tag = 1)]
    key: Option<Key>,
    #[prost(string, tag = 2)]
    ciphertext: String,
}

#[derive(Message)]
struct Key {
    #[prost(message, tag = 1)]
    aws: Option<AwsKey>,
    #[prost(message, tag = 3)]
    gcp: Option<GcpKey>,
    #[prost(message, tag = 4)]
    azure: Option<AzureKey>,
}

#[derive(Message)]
struct AwsKey {
    #[prost(string, tag = 1)]
    arn: String,
    #[prost(btree_map = "string, string", tag = 3)]
    context: BTreeMap<String, String>,
}

#[derive(Message)]
struct GcpKey {
    #[prost(string, tag = 1)]
    resource: String,
}

#[derive(Message)]
struct AzureKey {
    #[prost(string, tag = 1)]
    vault: String,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, tag = 3)]
    version: String,
}

#[derive(Message)]
#[prost(skip_debug)]
struct DecryptResponse {
    #[prost(bytes = "vec", tag = 1)]
    plaintext: Vec<u8>,
}

impl DecryptRequest {
    fn wrapped(self) -> Option<WrappedKey> {
        let wrapped = WrappedKey { ciphertext: self.ciphertext, ..WrappedKey::default() };
        Some(match self.key? {
            Key { aws: Some(AwsKey { arn, context }), .. } => {
                WrappedKey { key_name: arn, context, ..wrapped }
            }
            Key { gcp: Some(GcpKey { resource }), .. } => {
                WrappedKey { key_name: resource, ..wrapped }
            }
            Key { azure, .. } => {
                let AzureKey { vault, name, version } = azure?;
                let key_name = format!("{}/keys/{name}", vault.trim_end_matches('/'));
                WrappedKey { key_name, key_version: version, ..wrapped }
            }
        })
    }
}
