//! Takes a key's lease and never finishes the load, so that a test can kill a real process.
//!
//! Arguments: the URL, the namespace and the key. Prints a line once it holds the lease.

use std::error::Error;
use std::time::Duration;

use herdless::{Cache, Fleet};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let [_, url, namespace, key] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: lease-holder URL NAMESPACE KEY".into());
    };
    let fleet = Fleet::builder(url, namespace).timeout(Duration::from_secs(10));
    let fleet = fleet.lease(Duration::from_secs(2)).connect().await?;
    let cache = Cache::<String, u64>::builder(1).build_fleet(fleet, |_| async {
        println!("loading");
        tokio::time::sleep(Duration::from_secs(60)).await;
        Err("nobody killed this process")
    })?;
    cache.get(key).await?;
    Ok(())
}
