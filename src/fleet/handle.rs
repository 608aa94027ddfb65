//! [`Fleet`] and its builder.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{ClientTlsConfig, TlsCertificates};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::error::FleetError;
use super::net::{Endpoint, Subscription};
use super::protocol::Node;
use super::settings::Settings;
use super::wire::Namespace;

/// One cache's connection to Redis or Valkey, to be passed to `build_fleet`.
///
/// Caches with the same server and namespace form a fleet. The connections repair themselves, on
/// the Tokio runtime that made them, and close when the cache is dropped.
pub struct Fleet {
    pub(super) node: Arc<Node>,
    upkeep: JoinHandle<()>,
}

impl Fleet {
    /// Connects with the default settings. See [`Fleet::builder`] for the arguments.
    ///
    /// # Errors
    ///
    /// As [`FleetBuilder::connect`].
    pub async fn connect(url: &str, namespace: impl AsRef<[u8]>) -> Result<Self, FleetError> {
        Self::builder(url, namespace).connect().await
    }

    /// Starts to configure a connection.
    ///
    /// `url` is `redis://[[user]:password@]host[:port][/database]`, or `rediss://` for TLS. It
    /// names a single server or any one node of a cluster. `namespace` may hold any bytes; give
    /// each cache its own.
    pub fn builder(url: &str, namespace: impl AsRef<[u8]>) -> FleetBuilder {
        FleetBuilder {
            url: url.to_owned(),
            namespace: Namespace::new(namespace.as_ref()),
            settings: Settings::default(),
            certificates: None,
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.node.is_connected() && !self.upkeep.is_finished()
    }

    fn start(node: Arc<Node>, subscription: Option<Subscription>) -> Self {
        let upkeep = node.runtime.spawn(Arc::clone(&node).maintain(subscription));
        Self { node, upkeep }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.upkeep.abort();
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet")
            .field("namespace", &self.node.namespace.as_str())
            .field("connected", &self.is_connected())
            .finish_non_exhaustive()
    }
}

/// Settings for a [`Fleet`]. Each time must be between 1 ms and 1 hour.
#[must_use = "call `connect` or `connect_lazy`"]
#[derive(Clone)]
pub struct FleetBuilder {
    url: String,
    namespace: Namespace,
    settings: Settings,
    certificates: Option<TlsCertificates>,
}

impl FleetBuilder {
    /// The longest wait for one answer from Redis; 250 ms by default. After it a read loads
    /// locally, and a write returns `Err`. Beyond 256 requests at once the rest queue first, for
    /// at most 8 times this.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long other nodes wait for a loading node that has died; 3 s by default. A live node
    /// renews its lease every third of this, so loads may take longer.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How often each connection is checked; 1 s by default. A connection is replaced when a check
    /// takes more than twice the longer of this and [`timeout`](Self::timeout).
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.settings.heartbeat = interval;
        self
    }

    /// The largest record written to Redis, in bytes; 1 MiB by default. A larger value is still
    /// returned and cached locally, but the nodes load it one after another.
    pub fn max_record_size(mut self, bytes: usize) -> Self {
        self.settings.max_record_size = bytes;
        self
    }

    /// Trusts these PEM certificates instead of the system's. Needs a `rediss://` URL.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates().root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and private key to the server. Needs a `rediss://` URL.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let identity = ClientTlsConfig { client_cert: chain.into(), client_key: key.into() };
        self.certificates().client_tls = Some(identity);
        self
    }

    /// Connects and subscribes.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, or Redis is unreachable, silent or refuses the credentials.
    ///
    /// # Panics
    ///
    /// If the Tokio runtime was built without its I/O or time driver.
    pub async fn connect(self) -> Result<Fleet, FleetError> {
        let node = self.into_node()?;
        let subscription = node.connect().await?;
        Ok(Fleet::start(node, Some(subscription)))
    }

    /// Returns at once and connects in the background, so that a service can start while Redis is
    /// down. Until then the cache loads locally, as in any outage. A wrong address or password
    /// shows only in [`is_connected`](crate::FleetCache::is_connected) and in each write's error.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, or this is called outside a Tokio runtime.
    pub fn connect_lazy(self) -> Result<Fleet, FleetError> {
        Ok(Fleet::start(self.into_node()?, None))
    }

    fn certificates(&mut self) -> &mut TlsCertificates {
        self.certificates.get_or_insert(TlsCertificates { client_tls: None, root_cert: None })
    }

    fn into_node(self) -> Result<Arc<Node>, FleetError> {
        let invalid = |cause: &str| FleetError::Config(cause.to_owned());
        self.settings.validate()?;
        if self.namespace.as_str().is_empty() {
            return Err(invalid("`namespace` must not be empty"));
        }
        let endpoint = Endpoint::new(&self.url, self.certificates, self.settings)?;
        let runtime = Handle::try_current()
            .map_err(|_| invalid("a fleet must connect inside a Tokio runtime"))?;
        Ok(Arc::new(Node::new(endpoint, self.namespace, runtime)))
    }
}

impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder")
            .field("namespace", &self.namespace.as_str())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
