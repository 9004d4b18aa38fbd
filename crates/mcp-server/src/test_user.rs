//! A view of a server for testing it as an authenticated user.

use std::sync::Arc;

use mcp_core::{BoxFuture, Caller, Exchange, Handler, Identity, OneWayMessage, Request, Session};

use crate::Server;

/// A [`Server`] whose every caller is one remote user; see [`Server::as_user`].
#[derive(Clone, Debug)]
pub struct ServerAsUser {
    server: Server,
    identity: Arc<Identity>,
}

impl Server {
    /// Returns a handler for an in-process test client, whose requests come from `identity`. Scopes,
    /// filters and per-user limits apply as they do over HTTP.
    ///
    /// ```
    /// use mcp_core::Identity;
    ///
    /// let server = mcp_server::Server::new("files", "1.0");
    /// // Pass this to `Client::connect`.
    /// let reader = server.as_user(Identity::new("user-1").with_scopes(["files:read"]));
    /// ```
    pub fn as_user(&self, identity: Identity) -> ServerAsUser {
        ServerAsUser { server: self.clone(), identity: Arc::new(identity) }
    }
}

impl ServerAsUser {
    fn authenticate_caller(&self, mut caller: Caller) -> Caller {
        caller.is_local = false;
        caller.with_identity(self.identity.clone())
    }
}

impl Handler for ServerAsUser {
    fn call(&self, request: Request, caller: Caller) -> Exchange {
        self.server.call(request, self.authenticate_caller(caller))
    }

    fn receive(&self, message: OneWayMessage, caller: Caller) {
        self.server.receive(message, self.authenticate_caller(caller));
    }

    fn unsolicited(&self, caller: Caller) -> Exchange {
        self.server.unsolicited(self.authenticate_caller(caller))
    }

    fn on_session_end(&self, session: &Session) {
        self.server.on_session_end(session);
    }

    fn wait_until_idle(&self) -> BoxFuture<'_, ()> {
        self.server.wait_until_idle()
    }

    fn validates_routing_headers(&self) -> bool {
        self.server.validates_routing_headers()
    }
}
