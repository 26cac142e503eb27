//! Accepts connections. axum's own loop has neither TLS nor a timeout for a request's head.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::api::Router;
use crate::auth::Peer;
use crate::config::{Limits, Tls};

/// For each connection. A request's head must fit in it.
const BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Listener {
    socket: TcpListener,
    pub certificate: Option<Certificate>,
    read_timeout: Duration,
    places: Arc<Semaphore>,
}

/// What each new connection is accepted with.
#[derive(Clone)]
pub(super) struct Certificate(Arc<RwLock<TlsAcceptor>>);

impl Certificate {
    pub fn read(files: &Tls) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(acceptor(files)?.into())))
    }

    pub fn replace(&self, files: &Tls) -> anyhow::Result<()> {
        acceptor(files).map(|new| *self.0.write() = new)
    }
}

impl Listener {
    pub async fn bind(
        address: SocketAddr,
        tls: Option<&Tls>,
        limits: &Limits,
    ) -> anyhow::Result<Self> {
        // Each open stream is a file, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(4096)
        };
        let socket = listen().with_context(|| format!("cannot listen on {address}"))?;
        let read_timeout = limits.read_timeout.duration();
        let places = Arc::new(Semaphore::new(limits.connections()));
        Ok(Self {
            socket,
            certificate: tls.map(Certificate::read).transpose()?,
            read_timeout,
            places,
        })
    }

    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!(
            "{}://{}",
            if self.certificate.is_some() { "https" } else { "http" },
            self.socket.local_addr()?
        ))
    }

    /// Returns after a shutdown, once the requests in progress have been answered.
    pub async fn serve(self, router: Router, shutdown: CancellationToken) {
        let Self { socket, certificate, read_timeout, places } = self;
        let connections = GracefulShutdown::new();
        // Beyond the limit, connections wait in the kernel's backlog.
        let accept = async || (Arc::clone(&places).acquire_owned().await, socket.accept().await);
        while let Some((place, accepted)) = shutdown.run_until_cancelled(accept()).await {
            let (stream, peer) = match accepted {
                Ok((stream, address)) => (stream, Peer(address.ip())),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            _ = stream.set_nodelay(true);
            let tls = certificate.as_ref().map(|it| it.0.read().clone());
            let router = router.clone();
            let watcher = connections.watcher();
            tokio::spawn(async move {
                let _place = place;
                match tls {
                    None => serve_connection(stream, peer, router, watcher, read_timeout).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(read_timeout, tls.accept(stream)).await {
                            serve_connection(stream, peer, router, watcher, read_timeout).await;
                        }
                    }
                }
            });
        }
        drop(socket);
        connections.shutdown().await;
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
    watcher: Watcher,
    read_timeout: Duration,
) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(read_timeout).max_buf_size(BUFFER_BYTES);
    let service =
        TowerToHyperService::new(router.map_request(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            request
        }));
    _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await;
}

fn acceptor(Tls { cert_file, key_file }: &Tls) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(cert_file).and_then(Iterator::collect);
    let chain =
        chain.with_context(|| format!("cannot read the certificate {}", cert_file.display()))?;
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("cannot read the key {}", key_file.display()))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?;
    let config = builder
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("cannot use the TLS certificate and key")?;
    Ok(Arc::new(config).into())
}
