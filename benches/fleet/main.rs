//! What a `FleetCache` costs when it does call Redis: the caller's time, and the server's.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use herdless::{Cache, Fleet, FleetCache};
use herdless_bench_harness::Options;
use herdless_fleet_tests::Server;

const CALLS: u32 = 10_000;
const EVENTS: u32 = 300;
const SUBSCRIBERS: usize = 1_000;

type Node = FleetCache<u32, u64, Infallible>;

fn main() -> Result<()> {
    if !Options::from_command_line().chooses("fleet_redis") {
        return Ok(());
    }
    let server = Server::start(&[])?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(&server))
}

async fn run(server: &Server) -> Result<()> {
    println!("| Call | Time, µs | Round trips | Redis CPU, µs |\n|---|--:|--:|--:|");
    let mut bare = TcpStream::connect(("127.0.0.1", server.port()))?;
    measure(server, "`PING` on a bare socket", CALLS, async |_| exchange(&mut bare, "PING"))
        .await?;

    let (first, second, third) = (node(server).await?, node(server).await?, node(server).await?);
    first.get(&u32::MAX).await?;
    let empty = figure(server, "used_memory");
    let read = async |node: &Node, key| Ok(node.get(&key).await.map(drop)?);
    measure(server, "Miss that this node loads", CALLS, async |key| read(&first, key).await)
        .await?;
    let bytes = (figure(server, "used_memory") - empty) / f64::from(CALLS);
    measure(server, "Miss that Redis answers", CALLS, async |key| read(&second, key).await).await?;
    measure(server, "Local hit", CALLS, async |key| read(&second, key).await).await?;
    measure(server, "`get_many` of 100 that Redis answers", CALLS / 100, async |batch| {
        third.get_many(&Vec::from_iter(batch * 100..(batch + 1) * 100)).await;
        Ok(())
    })
    .await?;
    ensure!(second.stats().loads + third.stats().loads == 0, "Redis did not answer every miss");

    drop((second, third));
    let invalidate = async |key| Ok(first.invalidate(&key).await?);
    measure(server, "`invalidate`, 1 node", CALLS, invalidate).await?;
    let _subscribers = (1..SUBSCRIBERS).map(|_| subscriber(server)).collect::<Result<Vec<_>>>()?;
    measure(server, &format!("`invalidate`, {SUBSCRIBERS} nodes"), EVENTS, invalidate).await?;
    println!("\nRedis holds {bytes:.0} bytes for each `u32 → u64` entry.");
    Ok(())
}

async fn node(server: &Server) -> Result<Node> {
    // No heartbeat falls inside a measurement.
    let fleet = Fleet::builder(&server.url(), "bench").heartbeat(Duration::from_secs(600));
    let cache = Cache::builder(2 * u64::from(CALLS)).ttl(Duration::from_secs(600));
    Ok(cache.build_fleet(fleet.connect().await?, |key: u32| async move { Ok(key.into()) })?)
}

/// Costs the server what a node's subscription does. Its events fit the socket's buffer unread.
fn subscriber(server: &Server) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(("127.0.0.1", server.port()))?;
    exchange(&mut socket, "SSUBSCRIBE herdless:{bench:events}:0")?;
    Ok(socket)
}

fn exchange(socket: &mut TcpStream, command: &str) -> Result<()> {
    socket.write_all(format!("{command}\r\n").as_bytes())?;
    ensure!(socket.read(&mut [0; 256])? > 0, "the server hung up");
    Ok(())
}

/// Prints the means of `calls` calls in a row. A round trip is one read by the server.
async fn measure(
    server: &Server,
    name: &str,
    calls: u32,
    mut call: impl AsyncFnMut(u32) -> Result<()>,
) -> Result<()> {
    let cpu = || figure(server, "used_cpu_sys") + figure(server, "used_cpu_user");
    let cpu_before = cpu();
    let reads = || figure(server, "total_reads_processed");
    let (earlier, reads_before) = (reads(), reads());
    let started = Instant::now();
    for index in 0..calls {
        call(index).await?;
    }
    let seconds = started.elapsed().as_secs_f64();
    // Asking for the figure takes reads too.
    let trips = (reads() - reads_before - (reads_before - earlier)).max(0.0);
    let [time, trips, cpu] =
        [seconds * 1e6, trips, (cpu() - cpu_before) * 1e6].map(|total| total / f64::from(calls));
    println!("| {name} | {time:.1} | {trips:.2} | {cpu:.1} |");
    Ok(())
}

fn figure(server: &Server, name: &str) -> f64 {
    server.info(name).expect("every server reports it")
}
