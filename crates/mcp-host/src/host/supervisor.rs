//! The task that connects one instance, and restarts it when it disconnects or hangs.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, pending};
use futures_util::{FutureExt, StreamExt};
use mcp_client::{Change, Client, ClientBuilder, ClientError, ClientErrorKind};
use mcp_core::__private::lock;
use mcp_core::{BoxStream, Connect, TransportError};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::changes::subscribe_to_changes;
use super::instance::Instance;
use super::lifecycle::START_RETRY_DELAY;
use super::listing::Listing;
use super::owner::Owner;
use super::registry::{Shared, ShutdownFuture};
use super::{ServerState, headers, transport};
use crate::{HostError, HostErrorKind, Isolation};

/// A server that ran for this long is not in a crash loop, so its backoff is reset.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(30);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(120);
/// Maximum time to wait for the change subscription before listing tools. A later subscription
/// triggers a second `tools/list`.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(1);
/// Minimum time without a ping response before a restart. A ping also has the call timeout, so a
/// server that handles one request at a time is not restarted while a cancelled call finishes.
const MIN_UNRESPONSIVE_TIME: Duration = Duration::from_secs(15);
const MIN_PING_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    pub host: Arc<Shared>,
    pub instance: Arc<Instance>,
    owner: Owner,
    start_timeout: Duration,
}

impl Supervisor {
    pub fn new(host: Arc<Shared>, instance: Arc<Instance>, owner: Owner) -> Self {
        let start_timeout = host.options.start_timeout_for(&instance.config);
        Self { host, instance, owner, start_timeout }
    }

    /// Runs until aborted. `draining` are the previous instances that are still finishing calls.
    pub async fn run(self, draining: Vec<ShutdownFuture>) {
        let mut builder = match self.resolve_entry().await {
            Ok(builder) => builder,
            Err((state, error)) => {
                let registry = &mut *self.host.registry();
                if let Some(id) = registry.find_id(&self.instance) {
                    self.host.reject_start(registry, &id, state, error, START_RETRY_DELAY);
                }
                return;
            }
        };
        let capabilities = self.instance.capabilities.clone();
        builder = match &self.host.options.gateway {
            Some(gateway) => builder
                .input((gateway.create_input_handler)(Arc::downgrade(&self.instance)))
                .capabilities(move |handshake| capabilities.apply(handshake)),
            None => builder.capabilities(move |handshake| capabilities.add_elicitation(handshake)),
        };
        // A server that locks a file or a port can start only after its predecessor exits.
        let mut drained = pin!((!draining.is_empty()).then(|| join_all(draining).fuse()));
        let (mut client, mut failure_count) = (None, 0);
        loop {
            let started_at = Instant::now();
            match self.start(&builder, &mut client).await {
                Ok((client, changes, listing)) => {
                    self.host.set_ready(&self.instance, &client, listing, started_at.elapsed());
                    tokio::select! {
                        () = self.instance.connector.wait_for_disconnect() => {
                            tracing::warn!(server = self.name(), "server disconnected; restarting");
                        }
                        () = self.wait_until_hung(&client) => {
                            tracing::warn!(server = self.name(), "server does not respond to pings; restarting");
                            self.instance.connector.reset();
                        }
                        () = self.watch_changes(&client, changes) => {}
                        () = self.stop_when_idle() => return,
                    }
                    self.host.set_disconnected(&self.instance, None);
                    if started_at.elapsed() > BACKOFF_RESET_AFTER {
                        failure_count = 0;
                    }
                }
                Err(error) => {
                    self.host.set_disconnected(&self.instance, Some(error));
                    self.instance.connector.reset();
                }
            }
            let backoff = sleep(next_backoff_delay(&mut failure_count));
            match drained.as_mut().as_pin_mut() {
                Some(drained) => tokio::select! { () = backoff => {}, _ = drained => {} },
                None => backoff.await,
            }
        }
    }

    fn name(&self) -> &str {
        self.instance.config.name()
    }

    /// Applies the owner's variables and credentials, and returns the builder of its client.
    async fn resolve_entry(&self) -> Result<ClientBuilder, (ServerState, HostError)> {
        let (options, mut config) = (&self.host.options, self.instance.config.clone());
        if let Some((load_variables, identity)) =
            options.user_variables.as_ref().zip(self.owner.identity.clone())
        {
            let loading = load_variables(identity, self.name().to_owned());
            let variables = (timeout(self.start_timeout, loading).await)
                .unwrap_or_else(|_| Err(format!("timed out after {:?}", self.start_timeout).into()))
                .map_err(|error| {
                    let message = format!("cannot load the user's variables: {error}");
                    let error = HostError::for_server(self.name(), HostErrorKind::Config, message);
                    (ServerState::Failed, error)
                })?;
            config = Arc::new(config.with_variables(&variables));
            self.host.validate_config(&self.host.registry(), &config)?;
            *lock(&self.instance.resolved) = Some((variables, (*config).clone()));
        }
        let credential_url = self.host.registry().credential_url.clone();
        let target = headers::select_headers(options, &config, credential_url.as_deref())
            .and_then(|headers| transport::create_connector(&config, options, &self.owner, headers))
            .map_err(|error| (ServerState::Invalid, error))?;
        self.instance.connector.set_target(target);
        Ok(options.create_client_builder(&config))
    }

    /// Connects and lists tools. The first client that connects is reused, so that clones given to
    /// callers survive a restart.
    async fn start(
        &self,
        builder: &ClientBuilder,
        existing_client: &mut Option<Client>,
    ) -> Result<(Client, BoxStream<'static, Change>, Listing), HostError> {
        let started_at = Instant::now();
        let client = match existing_client {
            Some(client) => client.clone(),
            None => existing_client.insert(self.connect(builder).await?).clone(),
        };
        // Time spent in an interactive login does not count against the start timeout.
        let login_ended_at = (self.instance.connector.time_since_user_interaction())
            .and_then(|elapsed| Instant::now().checked_sub(elapsed));
        let deadline = login_ended_at
            .map_or(started_at, |login| login.max(started_at))
            .checked_add(self.start_timeout);
        let listing = async {
            let mut changes = subscribe_to_changes(client.clone());
            let _ = timeout(SUBSCRIBE_TIMEOUT.min(self.start_timeout / 4), changes.next()).await;
            Ok((changes, Listing::fetch_tools(&client).await?))
        };
        let (changes, mut listing) = match deadline {
            Some(deadline) => timeout_at(deadline, listing).await.unwrap_or_else(|_| {
                let message = format!(
                    "`tools/list` did not complete within the start timeout of {:?}; if the server is slow, raise `startup_timeout_sec`",
                    self.start_timeout
                );
                Err(HostError::for_server(self.name(), HostErrorKind::Timeout, message))
            }),
            None => listing.await,
        }?;
        self.save_listing(&client, &mut listing).await;
        Ok((client, changes, listing))
    }

    async fn connect(&self, builder: &ClientBuilder) -> Result<Client, ClientError> {
        let connect = || builder.clone().connect(self.instance.connector.clone());
        let capabilities = &self.instance.capabilities;
        match connect().await {
            // Some old servers reject a handshake with fields that they do not know.
            Err(error) if is_rejection(&error) && capabilities.set_restricted(true) => {
                connect().await.inspect_err(|_| _ = capabilities.set_restricted(false))
            }
            result => result,
        }
    }

    /// Fetches the other lists of a server that may be stopped, and saves them in its catalog.
    pub async fn save_listing(&self, client: &Client, listing: &mut Listing) {
        let (config, key) = (&self.instance.config, self.instance.id().key);
        let catalog = self.host.options.get_catalog(config, &key);
        if catalog.is_some() || config.idle_timeout.is_some() {
            listing.fetch_missing_lists(client).await;
        }
        // A principal's sessions share a catalog, so it must not show what another caller did.
        let has_private_state = config.isolation == Isolation::Session && self.instance.is_used();
        if let Some(catalog) = catalog.filter(|_| !has_private_state) {
            let variables = lock(&self.instance.resolved).as_ref().map(|found| found.0.clone());
            catalog.save(listing.clone(), variables.unwrap_or_default()).await;
        }
    }

    /// Pings after each request that gets no response. Completes when the pings fail and every
    /// call that could be keeping it busy has ended.
    async fn wait_until_hung(&self, client: &Client) {
        loop {
            self.instance.missed_response.notified().await;
            let (earlier_leases, first_ping_at) = (self.instance.take_generation(), Instant::now());
            loop {
                let next_ping_at = Instant::now() + MIN_PING_INTERVAL;
                let result = client.ping().await;
                let is_timed_out =
                    result.is_err_and(|error| error.kind() == ClientErrorKind::Timeout);
                if is_timed_out
                    && Arc::strong_count(&earlier_leases) == 1
                    && !self.instance.has_direct_calls(client)
                    && first_ping_at.elapsed() >= MIN_UNRESPONSIVE_TIME
                {
                    return;
                }
                sleep_until(next_ping_at).await;
                if !is_timed_out {
                    break;
                }
            }
        }
    }

    /// Completes after stopping the instance for its `idle_timeout`, which a reload can change.
    async fn stop_when_idle(&self) {
        let mut changed = self.host.config_changed.subscribe();
        loop {
            let remaining = {
                let registry = &mut *self.host.registry();
                let Some(id) = registry.find_id(&self.instance) else { return };
                let Some((server, entry)) = registry.get(&id) else { return };
                let idle_time = self.instance.get_idle_time(entry.client.as_ref());
                let remaining =
                    server.config.idle_timeout.map(|limit| limit.saturating_sub(idle_time));
                if remaining == Some(Duration::ZERO) && idle_time > Duration::ZERO {
                    return self.host.stop_idle(registry, &id);
                }
                remaining
            };
            let expiry = async {
                match remaining {
                    Some(remaining) => sleep(remaining.max(Duration::from_millis(10))).await,
                    None => pending().await,
                }
            };
            tokio::select! { () = expiry => {}, _ = changed.changed() => {} }
        }
    }
}

/// Whether the server responded to the handshake with an error that is not about credentials.
fn is_rejection(error: &ClientError) -> bool {
    match error.transport_error().and_then(TransportError::status) {
        Some(status) => matches!(status.as_u16(), 400 | 422 | 500),
        None => error.rpc_error().is_some(),
    }
}

/// Increments `failure_count` and returns the delay before the next attempt.
pub(super) fn next_backoff_delay(failure_count: &mut u32) -> Duration {
    *failure_count = failure_count.saturating_add(1);
    mcp_core::__private::backoff_delay(INITIAL_BACKOFF, MAX_BACKOFF, *failure_count - 1)
}
