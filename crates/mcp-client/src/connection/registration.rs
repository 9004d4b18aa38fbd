//! The registration of an in-flight request with its connection's router.

use std::sync::Arc;

use super::Connection;
use crate::input::PendingServerRequests;
use crate::options::Options;

/// RAII guard for an in-flight request. If it is dropped before [`mark_finished`], the router
/// records the request as cancelled.
///
/// [`mark_finished`]: Self::mark_finished
pub(crate) struct RequestRegistration {
    pub connection: Arc<Connection>,
    pub id: i64,
    kind: RegistrationKind,
    is_finished: bool,
}

#[derive(PartialEq)]
enum RegistrationKind {
    Untracked,
    Plain,
    Routed,
}

impl RequestRegistration {
    /// Creates a registration for a request that causes no server requests or log messages, such
    /// as a list.
    pub fn untracked(connection: Arc<Connection>, id: i64) -> Self {
        Self { connection, id, kind: RegistrationKind::Untracked, is_finished: false }
    }

    /// Registers request `id`. `task_id` is the 2025-11-25 task that it waits for.
    #[inline]
    pub fn register(
        connection: Arc<Connection>,
        id: i64,
        options: Option<&Arc<Options>>,
        task_id: Option<String>,
    ) -> Self {
        let channel = &connection.channel;
        let is_routed = |options: &&Arc<Options>| {
            options.owner.is_some()
                || task_id.is_some()
                || options.needs_unsolicited_messages(connection.has_side_stream)
        };
        let kind = match options.filter(is_routed) {
            Some(options) => {
                // Messages that are already queued were caused by earlier calls.
                channel.drain_unsolicited();
                channel.router.insert_call(id, options.clone(), task_id);
                RegistrationKind::Routed
            }
            None => {
                channel.router.insert_plain_call();
                RegistrationKind::Plain
            }
        };
        Self { connection, id, kind, is_finished: false }
    }

    /// Records that the server is not running the request, and dispatches the queued messages that
    /// preceded its response.
    #[inline]
    pub fn mark_finished(&mut self) {
        self.is_finished = true;
        if self.kind == RegistrationKind::Routed {
            self.connection.channel.drain_unsolicited();
        }
    }
}

impl Drop for RequestRegistration {
    #[inline]
    fn drop(&mut self) {
        let channel = &self.connection.channel;
        // A server need not respond to a cancelled request, so its record must expire.
        let retention = (!self.is_finished).then(|| channel.client_state.settings.max_timeout());
        match self.kind {
            RegistrationKind::Untracked => {}
            RegistrationKind::Plain => channel.router.remove_plain_call(self.id, retention),
            RegistrationKind::Routed => {
                channel.router.remove_call(self.id, retention);
                if self.is_finished {
                    PendingServerRequests::reroute_requests(channel, Some(self.id));
                }
            }
        }
    }
}
