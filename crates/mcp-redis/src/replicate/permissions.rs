//! Checks at start-up that Redis permits everything that a replica will do.

use bytes::Bytes;
use mcp_core::{Bus, StoreError};

use crate::Redis;

/// Each command that the stores send or their scripts call, with valid arguments. `KEY` stands for
/// a scratch key.
const COMMANDS: &[&str] = &[
    "TIME",
    "EVALSHA 0000000000000000000000000000000000000000 1 KEY",
    "SCRIPT LOAD return",
    "SET KEY 0 PX 60000",
    "GET KEY",
    "EXPIRE KEY 60",
    "PEXPIRE KEY 60000",
    "HDEL KEY a",
    "HGET KEY a",
    "HINCRBY KEY a 1",
    "HMGET KEY a",
    "HSET KEY a 0",
    "HSTRLEN KEY a",
    "XADD KEY * a 0",
    "XLEN KEY",
    "XRANGE KEY - +",
    "XTRIM KEY MAXLEN 0",
    "ZADD KEY 0 a",
    "ZCARD KEY",
    "ZRANGE KEY 0 0",
    "ZRANGEBYSCORE KEY 0 0",
    "ZREM KEY a",
    "ZREMRANGEBYRANK KEY 0 0",
    "ZREMRANGEBYSCORE KEY 0 0",
    "UNSUBSCRIBE KEY",
    "DEL KEY",
];

/// The kinds of key that a replica uses, other than that of the scratch key.
const KEY_KINDS: &[&str] = &["events", "event-logs", "message", "sessions", "state-keys", "task"];

impl Redis {
    /// Fails with the commands, keys or channels that the Redis user's ACL denies.
    pub(super) async fn check_permissions(&self) -> Result<(), StoreError> {
        let build_command = |template: &str, kind| {
            let key = self.build_key(kind, "permission-check");
            let mut command = redis::Cmd::new();
            template
                .split(' ')
                .for_each(|word| _ = command.arg(if word == "KEY" { &key } else { word }));
            command
        };
        let commands = COMMANDS.iter().map(|template| (*template, "session"));
        let mut results = Vec::new();
        for (template, kind) in commands.chain(KEY_KINDS.iter().map(|kind| ("DEL KEY", *kind))) {
            // Redis checks permissions before types, so other errors show that the command is permitted.
            let result = self.query::<()>(&build_command(template, kind)).await;
            let is_denied = |error: &StoreError| {
                ["noperm", "unknown command"]
                    .iter()
                    .any(|text| error.to_string().to_lowercase().contains(text))
            };
            let name = template.split(' ').next().unwrap_or_default();
            results.push((name, result.err().filter(is_denied)));
        }
        let mut transaction = redis::pipe();
        results.push(("MULTI", self.commands.run_transaction(transaction.cmd("PING")).await.err()));
        results.push(("SUBSCRIBE", self.subscribe("permission-check").await.err()));
        results.push(("PUBLISH", self.publish("permission-check", Bytes::new()).await.err()));

        let mut failures = results.into_iter().filter_map(|(name, error)| Some((name, error?)));
        let Some((first_name, error)) = failures.next() else { return Ok(()) };
        let mut names: Vec<_> =
            std::iter::once(first_name).chain(failures.map(|(name, _)| name)).collect();
        names.dedup();
        let pattern = self.build_key("", "").replace("::", ":*");
        Err(StoreError::new(format_args!(
            "a replica needs {}, which failed: {error}. The Redis user's ACL must allow \
             `~{pattern} &{pattern} +@all -@dangerous`",
            names.join(", ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_that_a_script_calls_is_checked() {
        let sources = [
            include_str!("mod.rs"),
            include_str!("event_logs.rs"),
            include_str!("sessions.rs"),
            include_str!("state_keys.rs"),
            include_str!("tasks.rs"),
            include_str!("../large_messages.rs"),
        ];
        for call in sources.iter().flat_map(|source| source.split("call('").skip(1)) {
            let name = call.split('\'').next();
            let is_checked = COMMANDS.iter().any(|command| command.split(' ').next() == name);
            assert!(is_checked || name == Some("PUBLISH"), "{name:?}");
        }
    }
}
