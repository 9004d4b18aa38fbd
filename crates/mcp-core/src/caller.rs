//! The sender of a request: its identity and session.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::__private::lock;
use crate::types::{ClientCapabilities, Implementation, LogLevel, SubscriptionFilter, wire_object};
use crate::{Json, Version};

/// Transport-level information about the sender of a request.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Caller {
    /// The pipe or legacy HTTP session of the request. `None` for a modern HTTP request.
    pub session: Option<Session>,
    /// The sender's identity, if the transport authenticated it.
    pub identity: Option<Arc<Identity>>,
    /// The head of the HTTP request: its headers, and the extensions that middleware added.
    pub http: Option<Arc<http::request::Parts>>,
    /// Whether the sender is the local, trusted user: an in-process client, or the parent of a stdio
    /// server. Without an identity, such a caller needs no scopes and can use the whole of each limit.
    pub is_local: bool,
}

impl Caller {
    /// An untrusted caller with no session, identity or HTTP request.
    ///
    /// ```
    /// use mcp_core::{Caller, Identity};
    ///
    /// let caller = Caller::new().with_identity(Identity::new("user-1").with_scopes(["read"]));
    /// assert_eq!(caller.identity.unwrap().scopes, ["read"]);
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// The [local, trusted](Self::is_local) user.
    pub fn local() -> Self {
        Self { is_local: true, ..Self::default() }
    }

    /// Sets the session.
    pub fn with_session(mut self, session: Session) -> Self {
        self.session = Some(session);
        self
    }

    /// Sets the verified identity.
    pub fn with_identity(mut self, identity: impl Into<Arc<Identity>>) -> Self {
        self.identity = Some(identity.into());
        self
    }

    /// Sets the head of the HTTP request.
    pub fn with_http(mut self, http: impl Into<Arc<http::request::Parts>>) -> Self {
        self.http = Some(http.into());
        self
    }
}

impl From<Session> for Caller {
    fn from(session: Session) -> Self {
        Self { session: Some(session), ..Self::default() }
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Headers are omitted because they contain credentials.
        f.debug_struct("Caller")
            .field("identity", &self.identity)
            .field("is_local", &self.is_local)
            .finish_non_exhaustive()
    }
}

/// The identity that a verified token asserts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// The user or service, unique for the issuer.
    pub subject: String,
    /// The token's issuer.
    pub issuer: Option<String>,
    /// The OAuth client that acts on behalf of the subject.
    pub client_id: Option<String>,
    /// The scopes that the token grants.
    pub scopes: Vec<String>,
    /// All of the token's claims.
    pub claims: Json,
    /// Lets fields be added, as `#[non_exhaustive]` does, but still allows `..Identity::default()`.
    #[doc(hidden)]
    pub __non_exhaustive: NonExhaustive,
}

/// Other crates cannot name this type, so they cannot list every field of a struct that has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NonExhaustive;

impl Identity {
    /// The identity of `subject`, with no issuer, scopes or claims.
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..Self::default() }
    }

    /// Sets the issuer.
    pub fn with_issuer(mut self, issuer: impl Into<String>) -> Self {
        self.issuer = Some(issuer.into());
        self
    }

    /// Sets the granted scopes.
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scopes = scopes.into_iter().map(Into::into).collect();
        self
    }

    /// Returns a key that is unique to this issuer and subject and stable across tokens. Sessions,
    /// tasks and request state are bound to it.
    pub fn principal_key(&self) -> String {
        Json::of(&(&self.issuer, &self.subject)).to_string()
    }
}

/// The id of a legacy session. It grants access to the session, so `Debug` redacts it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SessionId(Arc<str>);

impl SessionId {
    /// Returns the id as a string.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for SessionId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for SessionId {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SessionId(..)")
    }
}

impl Serialize for SessionId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for SessionId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

/// The server-side handle of a pipe or a legacy HTTP session.
///
/// The handler updates the state; the transport controls its lifetime and storage.
#[derive(Clone, Debug)]
pub struct Session(Arc<SessionInner>);

#[derive(Debug)]
struct SessionInner {
    id: SessionId,
    state: Mutex<SessionState>,
    changed: AtomicBool,
}

wire_object! {
    /// The server-side state of a legacy session. It is serializable, so any replica can resume the
    /// session.
    pub struct SessionState {
        /// The negotiated protocol version; `None` before `initialize`.
        optional "version" version: Option<Version>,
        /// The client's name and version.
        optional "clientInfo" client_info: Option<Implementation>,
        /// The capabilities that the client declared.
        defaulted "capabilities" capabilities: ClientCapabilities,
        /// The minimum log level that the client requested.
        optional "logLevel" log_level: Option<LogLevel>,
        /// The lists for which the server declared `listChanged`; `None` means all lists.
        optional "announced" declared_lists: Option<SubscriptionFilter>,
        /// The URIs of the resources that the client has subscribed to.
        defaulted "subscriptions" subscriptions: Vec<String>,
    }
}

impl Session {
    /// Creates a session from new or stored `state`.
    pub fn new(id: SessionId, state: SessionState) -> Self {
        Self(Arc::new(SessionInner {
            id,
            state: Mutex::new(state),
            changed: AtomicBool::new(false),
        }))
    }

    /// Creates a session with a process-local id.
    pub fn local() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self::new(
            format!("local {}", NEXT_ID.fetch_add(1, Ordering::Relaxed)).into(),
            SessionState::default(),
        )
    }

    /// The session's id.
    pub fn id(&self) -> &SessionId {
        &self.0.id
    }

    /// Calls `read` with the locked state.
    pub fn read<T>(&self, read: impl FnOnce(&SessionState) -> T) -> T {
        read(&lock(&self.0.state))
    }

    /// Calls `update` with the locked state, and marks the state as changed.
    pub fn update<T>(&self, update: impl FnOnce(&mut SessionState) -> T) -> T {
        let output = update(&mut lock(&self.0.state));
        self.0.changed.store(true, Ordering::Release);
        output
    }

    /// Returns the state if it was updated since the last call, so that a transport can persist it.
    pub fn take_changed(&self) -> Option<SessionState> {
        self.0.changed.swap(false, Ordering::AcqRel).then(|| self.read(SessionState::clone))
    }
}
