//! One connection for commands, to a single server or to a whole cluster.

use std::collections::HashMap;

use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{
    MultipleNodeRoutingInfo, ResponsePolicy, Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr,
};
use redis::{
    Cmd, ConnectionInfo, ErrorKind, FromRedisValue, InfoDict, RedisError, RedisResult,
    ServerErrorKind, Value, cmd,
};

use super::endpoint::{Endpoint, Failure, within};

#[derive(Clone)]
pub(crate) enum Session {
    Single { connection: MultiplexedConnection, run_id: String },
    Cluster(ClusterConnection),
}

impl Session {
    pub(super) async fn open(
        endpoint: &Endpoint,
        pushes: impl AsyncPushSender + Clone,
    ) -> Result<Self, Failure> {
        let patience = endpoint.settings.patience();
        let (node, mut connection) = endpoint.open_any(pushes).await?;
        let hello: HashMap<String, Value> =
            within(patience, cmd("HELLO").query_async(&mut connection)).await?;
        if hello.get("mode") == Some(&Value::BulkString(b"cluster".to_vec())) {
            let nodes = within(patience, cluster_nodes(endpoint, &mut connection)).await?;
            endpoint.remember(nodes);
            return Ok(Self::Cluster(endpoint.open_cluster(node).await?));
        }
        let run_id = within(patience, run_id(&mut connection)).await?;
        Ok(Self::Single { connection, run_id })
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    /// Changes when a single server restarts or fails over, which may undo an invalidation.
    pub(crate) fn run_id(&self) -> &str {
        match self {
            Self::Single { run_id, .. } => run_id,
            Self::Cluster(_) => "",
        }
    }

    /// Runs `command` on the primary that owns `key`. Concurrent calls are pipelined.
    pub(crate) async fn send<T: FromRedisValue>(&self, key: &[u8], command: Cmd) -> RedisResult<T> {
        let owner = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        let reply = match self {
            Self::Single { connection, .. } => {
                connection.clone().send_packed_command(&command).await
            }
            Self::Cluster(cluster) => {
                cluster.clone().route_command(command, RoutingInfo::SingleNode(owner)).await
            }
        };
        Ok(T::from_redis_value(reply?.extract_error()?)?)
    }

    pub(super) async fn check_health(&self, unused_key: &str) -> RedisResult<()> {
        match self {
            Self::Single { connection, .. } => {
                check_primary(&mut connection.clone(), unused_key).await
            }
            Self::Cluster(cluster) => {
                let all = (MultipleNodeRoutingInfo::AllMasters, Some(ResponsePolicy::AllSucceeded));
                let routing = RoutingInfo::MultiNode(all);
                cluster.clone().route_command(cmd("PING"), routing).await.map(drop)
            }
        }
    }
}

/// Unlike `PING`, a write fails on a server that has become a replica, or lost the key's slot.
pub(super) async fn check_primary(
    connection: &mut MultiplexedConnection,
    unused_key: &str,
) -> RedisResult<()> {
    // A migrating slot's channels stay with the old owner until the end.
    let migrating = |error: &RedisError| error.kind() == ErrorKind::Server(ServerErrorKind::Ask);
    match cmd("DEL").arg(unused_key).exec_async(connection).await {
        Err(error) if !migrating(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Empty if the user's access rules leave out `INFO`, as `-@dangerous` does.
async fn run_id(connection: &mut MultiplexedConnection) -> RedisResult<String> {
    match cmd("INFO").arg("server").query_async::<InfoDict>(connection).await {
        Ok(info) => Ok(info.get("run_id").unwrap_or_default()),
        Err(error) if error.code() == Some("NOPERM") => Ok(String::new()),
        Err(error) => Err(error),
    }
}

async fn cluster_nodes(
    endpoint: &Endpoint,
    connection: &mut MultiplexedConnection,
) -> RedisResult<Vec<ConnectionInfo>> {
    let ranges: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
    let mut addresses = Vec::new();
    // Each range is its first slot, its last slot, then [host, port, ...] for each node.
    for node in ranges.iter().flat_map(|range| range.iter().skip(2)) {
        if let Some([host, port, ..]) = node.as_sequence() {
            let host = Option::<String>::from_redis_value_ref(host)?.unwrap_or_default();
            addresses.push((host, u16::from_redis_value_ref(port)?));
        }
    }
    addresses.sort();
    addresses.dedup();
    Ok(addresses.iter().map(|(host, port)| endpoint.node(host, *port)).collect())
}
