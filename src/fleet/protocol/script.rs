//! Calls `entry.lua`.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{ErrorKind, FromRedisValue, RedisResult, Script, ServerErrorKind, ToRedisArgs, cmd};

use crate::fleet::net::Session;
use crate::fleet::wire::{EncodedKey, Namespace, micros};

const SOURCE: &str = include_str!("entry.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// `clear` and `invalidate_tag` leave dead records behind, so every record must expire.
const LONGEST_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// A key with its tags.
#[derive(Debug)]
pub(crate) struct Subject {
    pub(crate) key: EncodedKey,
    tags: Vec<String>,
}

impl Subject {
    pub(crate) fn new(key: EncodedKey, mut tags: Vec<String>) -> Self {
        // Every node must stamp with the same generations in the same order.
        tags.sort();
        tags.dedup();
        Self { key, tags }
    }
}

/// One operation of the script. The token names the lease, and then the record that it writes.
pub(super) struct Call<'a> {
    pub(super) namespace: &'a Namespace,
    pub(super) subject: &'a Subject,
    pub(super) operation: &'static str,
    pub(super) token: u64,
}

impl Call<'_> {
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        session: &Session,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let Subject { key, tags } = self.subject;
        let partition = self.namespace.partition_of(key.bytes(), session.is_cluster());
        let mut keys = vec![partition.entry(key.bytes()), partition.generation()];
        keys.extend(tags.iter().map(|tag| partition.tag_generation(tag)));
        let send = |verb, script| {
            let mut command = cmd(verb);
            command.arg(script).arg(keys.len()).arg(&keys);
            command.arg(self.operation).arg(self.token).arg(session.run_id()).arg(&arguments);
            session.send(&keys[0], command)
        };
        // Not `Script::invoke_async`: it loads the script on every shard, and fails if one is down.
        match send("EVALSHA", SCRIPT.get_hash()).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                send("EVAL", SOURCE).await
            }
            reply => reply,
        }
    }
}

/// How long Redis keeps a record, in microseconds.
pub(super) fn retention(lifetime: Option<Duration>) -> u64 {
    micros(lifetime.unwrap_or(Duration::MAX).min(LONGEST_RETENTION))
}
