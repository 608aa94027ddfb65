//! A list page with filters, paging and a cached total, on SQLite or PostgreSQL.

mod database;
mod forms;
mod html;
mod postgres;
mod routes;
#[cfg(test)]
mod tests;
mod totals;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};
use herdless_orders::SAMPLE_ORDERS;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

use database::Database;
use routes::App;

/// Serves a list of orders with a cached total on 127.0.0.1.
#[derive(Parser)]
#[command(name = "service")]
struct Options {
    /// Port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 3000)]
    port: u16,

    /// Use PostgreSQL (postgres://user@host/database, without TLS) instead of a temporary SQLite
    /// file. Creates and fills the table herdless_orders unless it has rows
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,

    /// How many sample orders a new table gets
    #[arg(long, default_value_t = SAMPLE_ORDERS,
          value_parser = value_parser!(u32).range(1..=20_000_000))]
    orders: u32,

    /// Lifetime of a cached total
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    ttl: Duration,

    /// Stop after serving for this long
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    run_for: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    // Returning on Ctrl-C, rather than dying, deletes the temporary database.
    tokio::select! {
        outcome = serve(options) => outcome,
        signal = tokio::signal::ctrl_c() => Ok(signal?),
    }
}

async fn serve(options: Options) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))
        .await
        .with_context(|| format!("cannot listen on port {}; try --port", options.port))?;
    eprintln!("Preparing the table of orders");
    let db = Database::open(options.database_url.as_deref(), options.orders).await?;
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));
    let app = App::new(db, options.ttl, metrics)?;

    let run_for = humantime::format_duration(options.run_for);
    println!("Serving http://{}/ for {run_for}", listener.local_addr()?);
    tokio::select! {
        outcome = axum::serve(listener, app.router()) => outcome?,
        () = tokio::time::sleep(options.run_for) => println!("Stopped after {run_for}"),
    }
    Ok(())
}

/// Histogram samples pile up in the exporter until it is scraped or told to do this.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}
