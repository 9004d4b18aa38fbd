//! The middleware that enforces the entries' `required_scopes` and `rate_limit`.
//!
//! Independently of it, the host neither lists nor starts anything that a caller lacks the scopes
//! for. This layer turns such a request into a challenge that names the scopes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use mcp_core::__private::lock;
use mcp_core::names::method;
use mcp_core::{BoxFuture, Identity, Invocation, Json, Middleware, Next, Payload, RpcError};
use mcp_server::Server;
use tokio::time::Instant;

use crate::config::RateLimit;
use crate::host::Owner;
use crate::{Host, ServerConfig};

/// The upstream server of a request; see [`Host::find_target`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallTarget {
    /// The server's config entry.
    pub server: Arc<ServerConfig>,
    /// The name of the tool or prompt, or the URI of the resource, on that server.
    pub name: String,
}

impl Host {
    /// Returns the server to which a gateway routes `call`, for use in middleware. It starts no
    /// server, and does not check that the tool, prompt or resource exists.
    ///
    /// ```
    /// use mcp_core::{Invocation, Next};
    ///
    /// # fn configure(gateway: mcp_host::Gateway) -> mcp_host::Gateway {
    /// let host = gateway.host().clone();
    /// let log_server = move |call: Invocation, next: Next| {
    ///     if let Some(target) = host.find_target(&call) {
    ///         eprintln!("{:?} calls {}", call.subject(), target.server.name());
    ///     }
    ///     next.run(call)
    /// };
    /// gateway.server(|server| server.layer(log_server))
    /// # }
    /// ```
    pub fn find_target(&self, call: &Invocation) -> Option<CallTarget> {
        let host = self.with_owner(Owner::from_caller(&call.caller));
        let (server, name) = match call.method() {
            method::CALL_TOOL => host.locate_name(&call.name()?, true),
            method::GET_PROMPT => host.locate_name(&call.name()?, false),
            method::READ_RESOURCE | method::SUBSCRIBE => host.locate_uri(&call.name()?),
            method::COMPLETE => {
                let reference = call.params.get::<Json>("ref")?;
                let is_prompt = reference.get::<String>("type")? == "ref/prompt";
                match reference.get::<String>("name").filter(|_| is_prompt) {
                    Some(name) => host.locate_name(&name, false),
                    None => host.locate_uri(&reference.get::<String>("uri")?),
                }
            }
            _ => None,
        }?;
        Some(CallTarget { server, name })
    }
}

/// Adds [`AccessControl`] on the first request after the config has an access rule, so that a
/// gateway without one runs no middleware. Clones and derived gateways share it.
#[derive(Default)]
pub(super) struct AccessInstaller {
    installation: OnceLock<()>,
    /// The server from which those of several gateways are derived. Its updates reach all of them.
    common_ancestor: OnceLock<Server>,
}

impl AccessInstaller {
    /// Must be called before a gateway replaces `server` by a derived one.
    pub fn record_derivation(self: &Arc<Self>, server: &Server) {
        if Arc::strong_count(self) > 1 {
            let _ = self.common_ancestor.set(server.clone());
        }
    }

    pub fn install_if_needed(&self, server: &Server, host: &Host) {
        if host.has_access_rules() {
            self.installation.get_or_init(|| {
                let layer = AccessControl { host: host.clone(), buckets: Mutex::default() };
                self.common_ancestor.get().unwrap_or(server).update(|server| server.layer(layer));
            });
        }
    }
}

struct AccessControl {
    host: Host,
    buckets: Mutex<TokenBuckets>,
}

impl AccessControl {
    fn check_access(&self, call: &Invocation) -> Result<(), RpcError> {
        let Some(CallTarget { server, name }) = self.host.find_target(call) else { return Ok(()) };
        let tool = (call.method() == method::CALL_TOOL).then_some(name.as_str());
        if !Owner::from_caller(&call.caller).grant.allows(&server, tool) {
            return Err(RpcError::insufficient_scope(&server.get_required_scopes(tool)));
        }
        let Some(limit) = server.rate_limit else { return Ok(()) };
        let key =
            (server.name.clone(), call.caller.identity.as_deref().map(Identity::principal_key));
        lock(&self.buckets).try_acquire(key, limit).map_err(|delay| {
            let delay_ms = delay.as_millis() as u64 + 1;
            let error = RpcError::overloaded(format!(
                "The `rate_limit` of the server `{}`, {} requests in {} s, is exceeded; retry in {} s",
                server.name.escape_debug(),
                limit.request_count,
                limit.period.as_secs_f64(),
                delay_ms.div_ceil(1000),
            ));
            error.with_data(serde_json::json!({ "retryAfterMs": delay_ms }))
        })
    }
}

impl Middleware for AccessControl {
    fn handle(&self, call: Invocation, next: Next) -> BoxFuture<'_, Result<Payload, RpcError>> {
        Box::pin(async move {
            self.check_access(&call)?;
            next.run(call).await
        })
    }
}

/// The server's name and the principal key.
type BucketKey = (String, Option<String>);

#[derive(Default)]
struct TokenBuckets {
    /// The time at which each bucket is full again, under the limit that it was last used with.
    refill_times: HashMap<BucketKey, (RateLimit, Instant)>,
    /// The number of buckets above which the full ones are removed.
    prune_threshold: usize,
}

impl TokenBuckets {
    /// Takes one token, or returns the delay until one is available.
    fn try_acquire(&mut self, key: BucketKey, limit: RateLimit) -> Result<(), Duration> {
        let now = Instant::now();
        if self.refill_times.len() > self.prune_threshold {
            self.refill_times.retain(|_, (_, refill_time)| *refill_time > now);
            self.prune_threshold = self.refill_times.len() * 2;
        }
        let bucket = self.refill_times.entry(key).or_insert((limit, now));
        let refill_time = if bucket.0 == limit { bucket.1.max(now) } else { now };
        let refill_time = refill_time + limit.period / limit.request_count;
        if refill_time > now + limit.period {
            return Err(refill_time - (now + limit.period));
        }
        *bucket = (limit, refill_time);
        Ok(())
    }
}
