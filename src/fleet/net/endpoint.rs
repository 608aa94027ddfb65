//! Where Redis is and how to get in. The only module that sees credentials.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    ProtocolVersion, RedisError, TlsCertificates,
};
use rustls::crypto::{CryptoProvider, ring};

use crate::fleet::error::FleetError;
use crate::fleet::settings::Settings;

/// Enough to follow a redirect or two. Callers fall back rather than wait for more.
const CLUSTER_RETRIES: u32 = 3;

/// An error that may still hold a credential: [`Endpoint::explain`] makes it fit to show.
pub(crate) enum Failure {
    Redis(RedisError),
    TimedOut(Duration),
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}

pub(crate) async fn within<T, E: Into<Failure>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    match tokio::time::timeout(limit, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Failure::TimedOut(limit)),
    }
}

pub(crate) struct Endpoint {
    seed: ConnectionInfo,
    certificates: Option<TlsCertificates>,
    /// A cluster's nodes as last seen, so that losing the one in the URL does no harm.
    known_nodes: ArcSwap<Vec<ConnectionInfo>>,
    pub(crate) settings: Settings,
}

impl Endpoint {
    pub(crate) fn new(
        url: &str,
        certificates: Option<TlsCertificates>,
        settings: Settings,
    ) -> Result<Self, FleetError> {
        // The parser's message is dropped, since it may quote a part of the URL.
        let mut seed = url.into_connection_info().map_err(|_| {
            let expected = "redis[s]://[[user]:password@]host[:port][/database]";
            FleetError::Config(format!("`url` must look like {expected}, percent-encoded"))
        })?;
        // RESP3 lets a subscribed connection run the heartbeat, and reports disconnections.
        let redis = seed.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        seed = seed.set_redis_settings(redis).set_tcp_settings(tcp_settings());
        if let ConnectionAddr::TcpTls { .. } = seed.addr() {
            choose_crypto_provider();
        }
        if let Some(certificates) = &certificates {
            let client = Client::build_with_tls(seed, certificates.clone())
                .map_err(|error| FleetError::Config(format!("TLS certificates: {error}")))?;
            seed = client.get_connection_info().clone();
        }
        Ok(Self { seed, certificates, known_nodes: ArcSwap::default(), settings })
    }

    pub(crate) fn database(&self) -> i64 {
        self.seed.redis_settings().db()
    }

    /// Another node of the same cluster. An empty host stands for the one in the URL.
    pub(super) fn node(&self, node_host: &str, node_port: u16) -> ConnectionInfo {
        let mut address = self.seed.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            *port = node_port;
            if !node_host.is_empty() {
                node_host.trim_matches(['[', ']']).clone_into(host);
            }
        }
        self.seed.clone().set_addr(address)
    }

    pub(super) fn remember(&self, nodes: Vec<ConnectionInfo>) {
        self.known_nodes.store(Arc::new(nodes));
    }

    /// Connects to the node in the URL or, failing that, to any other node of its cluster.
    pub(super) async fn open_any(
        &self,
        pushes: impl AsyncPushSender + Clone,
    ) -> Result<(ConnectionInfo, MultiplexedConnection), Failure> {
        let failure = match self.open(&self.seed, pushes.clone()).await {
            Ok(connection) => return Ok((self.seed.clone(), connection)),
            Err(failure) => failure,
        };
        let mut others = Vec::clone(&self.known_nodes.load());
        others.retain(|node| node.addr() != self.seed.addr());
        fastrand::shuffle(&mut others);
        for node in others {
            if let Ok(connection) = self.open(&node, pushes.clone()).await {
                return Ok((node, connection));
            }
        }
        Err(failure)
    }

    pub(super) async fn open(
        &self,
        node: &ConnectionInfo,
        pushes: impl AsyncPushSender,
    ) -> Result<MultiplexedConnection, Failure> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(pushes);
        let client = Client::open(node.clone())?;
        let connecting = client.get_multiplexed_async_connection_with_config(&config);
        within(self.settings.patience(), connecting).await
    }

    pub(super) async fn open_cluster(
        &self,
        node: ConnectionInfo,
    ) -> Result<ClusterConnection, Failure> {
        let patience = self.settings.patience();
        let mut builder = ClusterClient::builder([node])
            .tcp_settings(tcp_settings())
            .connection_timeout(patience)
            .response_timeout(patience)
            .retries(CLUSTER_RETRIES)
            .min_retry_wait(5)
            .max_retry_wait(20);
        if let Some(certificates) = &self.certificates {
            builder = builder.certs(certificates.clone());
        }
        // Long enough to give up on a silent node and go on with the others.
        within(3 * patience, builder.build()?.get_async_connection()).await
    }

    pub(crate) fn explain(&self, failure: Failure) -> FleetError {
        let error = match failure {
            Failure::Redis(error) => error,
            Failure::TimedOut(limit) => return FleetError::TimedOut(limit),
        };
        let mut cause = error.to_string();
        // A server that lacks a command quotes its arguments, which for HELLO hold the password.
        if let Some(quote) = cause.find(", with args") {
            cause.replace_range(quote.., " (Redis 7 or later is required)");
        }
        let redis = self.seed.redis_settings();
        for secret in [redis.password(), redis.username()].into_iter().flatten() {
            if !secret.is_empty() {
                cause = cause.replace(secret, "<redacted>");
            }
        }
        if error.code().is_some() || error.kind() == ErrorKind::AuthenticationFailed {
            FleetError::Refused(cause)
        } else {
            FleetError::Unreachable(cause)
        }
    }
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// rustls panics if the program links two providers and has chosen neither.
#[allow(deprecated, reason = "ring needs only a C compiler; a program may install another first")]
fn choose_crypto_provider() {
    if CryptoProvider::get_default().is_none() {
        // An error means that another thread has just chosen one, which serves as well.
        let _ = ring::default_provider().install_default();
    }
}

/// Spaces out attempts to reconnect, at random so that a fleet does not return all at once.
pub(super) async fn pause_before_attempt(attempt: u32, settings: &Settings) {
    let longest = Duration::from_millis(10 << attempt.min(10)).min(settings.heartbeat);
    tokio::time::sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
}
