//! kube's client over HTTP/2, for which kube has no switch.
//!
//! All requests then share one connection. With HTTP/1.1, each that is in flight needs a connection
//! of its own, and opening that takes two round trips.

use std::time::Duration;

use http::Request;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use tokio_rustls::rustls::pki_types::ServerName;
use tower::{BoxError, ServiceBuilder, service_fn};

/// The interval between pings, and the timeout for each.
const PING: Duration = Duration::from_secs(15);

/// Marks a request that is to go over HTTP/1.1, and so takes none of the shared connection's streams.
#[derive(Clone)]
pub(super) struct OwnConnection;

/// It reads files, and may run an auth provider's command. A server may still choose HTTP/1.1.
pub(super) fn client(config: Config) -> kube::Result<Client> {
    // Only kube's own stack has connectors for proxies.
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose();
    let server_name = server_name.map_err(|error| kube::Error::Service(error.into()))?;
    let tls = config.rustls_client_config()?;
    let [shared, own] = [true, false].map(|offers_http2| {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let mut connector = TimeoutConnector::new(if offers_http2 {
            https.enable_all_versions().wrap_connector(tcp)
        } else {
            https.enable_http1().wrap_connector(tcp)
        });
        connector.set_connect_timeout(config.connect_timeout);
        legacy::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING)
            .http2_keep_alive_timeout(PING)
            .build::<_, Body>(connector)
    });
    let send = service_fn(move |request: Request<Body>| {
        let is_apart = request.extensions().get::<OwnConnection>().is_some();
        if is_apart { own.request(request) } else { shared.request(request) }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(send);
    Ok(Client::new(service, config.default_namespace))
}
