//! A TCP proxy that delays, holds back or cuts a node's traffic.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::server::Server;

/// A part of a node's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// To the server, on a connection that has not subscribed.
    Requests,
    /// From the server, on such a connection.
    Replies,
    /// Both ways on a connection that has subscribed.
    Subscription,
}

#[derive(Default)]
struct Faults {
    held: Vec<Lane>,
    longest_delay: Duration,
    /// Connections accepted before the latest increment are closed.
    cuts: u64,
    /// Connections accepted before the latest increment carry nothing more, but stay open.
    blackouts: u64,
}

#[derive(Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    /// Cloned by each read that is held back.
    holding: Arc<()>,
}

/// Listens on a loopback port and forwards to one [`Server`], until dropped.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    listening: JoinHandle<()>,
}

impl Proxy {
    /// Starts with no fault.
    pub async fn to(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("redis://{}", listener.local_addr().expect("it is bound"));
        let shared = Arc::<Shared>::default();
        let listening = tokio::spawn(accept(listener, server.port(), Arc::clone(&shared)));
        Self { url, shared, listening }
    }

    /// The URL to connect to.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Holds back these lanes, on present and future connections, and lets the others flow.
    pub fn hold(&self, lanes: &[Lane]) {
        self.shared.faults.send_modify(|faults| faults.held = lanes.to_vec());
    }

    /// Whether any bytes are being held back.
    pub fn is_holding(&self) -> bool {
        Arc::strong_count(&self.shared.holding) > 1
    }

    /// Delays each read by a random time up to `longest`.
    pub fn delay(&self, longest: Duration) {
        self.shared.faults.send_modify(|faults| faults.longest_delay = longest);
    }

    /// Closes the present connections, and loses whatever they hold back.
    pub fn cut(&self) {
        self.shared.faults.send_modify(|faults| faults.cuts += 1);
    }

    /// Silences the present connections for good, as a firewall that forgets them does.
    pub fn black_out(&self) {
        self.shared.faults.send_modify(|faults| faults.blackouts += 1);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

async fn accept(listener: TcpListener, server_port: u16, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let faults = shared.faults.borrow();
        let connection = Connection {
            shared: Arc::clone(&shared),
            cuts: faults.cuts,
            blackouts: faults.blackouts,
            subscribed: AtomicBool::new(false),
        };
        connections.spawn(connection.serve(client, server_port));
    }
}

struct Connection {
    shared: Arc<Shared>,
    cuts: u64,
    blackouts: u64,
    subscribed: AtomicBool,
}

impl Connection {
    async fn serve(self, mut client: TcpStream, server_port: u16) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = self.until(|faults| faults.cuts != self.cuts) => Ok(()),
            ended = self.forward(from_client, to_server, Lane::Requests) => ended,
            ended = self.forward(from_server, to_client, Lane::Replies) => ended,
        }
    }

    async fn forward(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        lane: Lane,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).await?;
            if length == 0 {
                return Ok(());
            }
            let bytes = &buffer[..length];
            if lane == Lane::Requests && bytes.windows(10).any(|word| word == b"SSUBSCRIBE") {
                self.subscribed.store(true, SeqCst);
            }
            self.obstruct(if self.subscribed.load(SeqCst) { Lane::Subscription } else { lane })
                .await;
            to.write_all(bytes).await?;
        }
    }

    async fn obstruct(&self, lane: Lane) {
        let longest_delay = self.shared.faults.borrow().longest_delay;
        if !longest_delay.is_zero() {
            tokio::time::sleep(longest_delay.mul_f64(fastrand::f64())).await;
        }
        let open =
            |faults: &Faults| !faults.held.contains(&lane) && faults.blackouts == self.blackouts;
        if !open(&self.shared.faults.borrow()) {
            let _holding = Arc::clone(&self.shared.holding);
            self.until(open).await;
        }
    }

    async fn until(&self, condition: impl Fn(&Faults) -> bool) {
        self.shared.faults.subscribe().wait_for(condition).await.expect("the sender is in `self`");
    }
}
