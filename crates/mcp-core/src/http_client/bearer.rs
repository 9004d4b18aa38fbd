//! Bearer tokens supplied by the application.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use futures_util::lock::Mutex;
use futures_util::{FutureExt, TryFutureExt};
use http::header::AUTHORIZATION;
use http::{HeaderValue, StatusCode};

use super::{AuthChallenge, Authorizer, HttpClient, HttpRequest};
use crate::{BoxFuture, TransportError, TransportErrorKind};

/// A fixed bearer token, such as an API key.
#[derive(Clone)]
pub struct BearerToken(Option<HeaderValue>);

impl BearerToken {
    /// Creates a token. Surrounding whitespace, such as a file's trailing newline, is trimmed.
    pub fn new(token: impl Into<String>) -> Self {
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.into().trim())).ok();
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Self(header)
    }

    /// The value of the `Authorization` header, marked as sensitive.
    pub fn header(&self) -> Result<HeaderValue, TransportError> {
        let message = "the bearer token contains a control character";
        self.0
            .clone()
            .ok_or_else(|| TransportError::not_run(TransportErrorKind::Unauthorized, message))
    }
}

impl Authorizer for BearerToken {
    fn authorize<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        _: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<(), TransportError>> {
        Box::pin(async {
            request.headers_mut().insert(AUTHORIZATION, self.header()?);
            Ok(())
        })
    }

    fn credentials_generation(&self) -> Option<u64> {
        Some(0)
    }
}

impl fmt::Debug for BearerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BearerToken(..)")
    }
}

type Callback<T> = Box<dyn Fn() -> BoxFuture<'static, Result<T, TransportError>> + Send + Sync>;

/// A token provider: an application callback supplies the bearer token for every request.
///
/// After a 401, the refresh callback runs once for all requests that used the rejected token, and
/// each of them is replayed once.
///
/// ```
/// use mcp_core::http_client::HostTokens;
///
/// let tokens = HostTokens::new(|| async { std::fs::read_to_string("token.txt") })
///     .on_unauthorized(|| async { std::process::Command::new("renew-token").status().map(drop) });
/// ```
#[doc(alias = "TokenProvider")]
pub struct HostTokens {
    token: Callback<String>,
    refresh: Option<Callback<()>>,
    replay: bool,
    refresh_lock: Mutex<()>,
}

impl HostTokens {
    /// Creates a provider that calls `token` to get the current token.
    pub fn new<F, E>(token: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self {
            token: box_callback("getting the token", token),
            refresh: None,
            replay: true,
            refresh_lock: Mutex::new(()),
        }
    }

    /// Sets the callback that runs after a 401. Afterwards, the token callback should return a new
    /// token.
    pub fn on_unauthorized<F, E>(self, refresh: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self { refresh: Some(box_callback("refreshing the token", refresh)), ..self }
    }

    /// Sets whether a request that received a 401 is replayed with the new token. Defaults to
    /// `true`.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    async fn current_header(&self) -> Result<HeaderValue, TransportError> {
        BearerToken::new((self.token)().await?).header()
    }
}

fn box_callback<T, F, E>(
    action: &'static str,
    run: impl Fn() -> F + Send + Sync + 'static,
) -> Callback<T>
where
    F: Future<Output = Result<T, E>> + Send + 'static,
    E: Into<Box<dyn Error + Send + Sync>>,
{
    let to_transport_error = move |cause: E| {
        let cause = cause.into();
        TransportError::not_run(
            TransportErrorKind::Unauthorized,
            format!("{action} failed: {cause}"),
        )
        .with_source(cause)
    };
    Box::new(move || run().map_err(to_transport_error).boxed())
}

impl Authorizer for HostTokens {
    fn authorize<'a>(
        &'a self,
        request: &'a mut HttpRequest,
        _: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<(), TransportError>> {
        Box::pin(async {
            let token = self.current_header().await?;
            request.headers_mut().insert(AUTHORIZATION, token);
            Ok(())
        })
    }

    fn on_auth_challenge<'a>(
        &'a self,
        challenge: AuthChallenge<'a>,
        _: &'a Arc<dyn HttpClient>,
    ) -> BoxFuture<'a, Result<bool, TransportError>> {
        Box::pin(async move {
            if challenge.response.status != StatusCode::UNAUTHORIZED || challenge.replay_count > 0 {
                return Ok(false);
            }
            let _guard = self.refresh_lock.lock().await;
            let is_stale = challenge.request.headers().get(AUTHORIZATION)
                != Some(&self.current_header().await?);
            match &self.refresh {
                Some(refresh) if !is_stale => refresh().await.map(|()| self.replay),
                _ => Ok(is_stale && self.replay),
            }
        })
    }
}

impl fmt::Debug for HostTokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostTokens").field("replay", &self.replay).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::SeqCst;

    use futures_util::StreamExt;
    use futures_util::future::join_all;

    use super::*;
    use crate::http_client::{AuthorizedClient, HttpResponse};

    /// Accepts only the token `1`, and counts requests.
    #[derive(Default)]
    struct MockServer(AtomicU32);

    impl HttpClient for MockServer {
        fn send(
            &self,
            request: HttpRequest,
        ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
            self.0.fetch_add(1, SeqCst);
            let status = if request.headers()[AUTHORIZATION] == "Bearer 1" { 200 } else { 401 };
            let body = futures_util::stream::empty().boxed();
            let response = http::Response::builder().status(status).body(body).unwrap();
            tokio::task::yield_now().map(|()| Ok(response)).boxed()
        }
    }

    /// Sends `request_count` concurrent requests. Returns their statuses and the number of requests
    /// that the server received.
    async fn send_concurrently(
        authorizer: impl Authorizer,
        request_count: usize,
    ) -> (Vec<u16>, u32) {
        let server = Arc::new(MockServer::default());
        let http = AuthorizedClient::new(server.clone(), Arc::new(authorizer));
        let responses =
            join_all((0..request_count).map(|_| http.send(HttpRequest::default()))).await;
        let statuses = responses.into_iter().map(|response| response.unwrap().status().as_u16());
        (statuses.collect(), server.0.load(SeqCst))
    }

    /// Returns a provider whose token starts at `initial_token` and increments on each refresh.
    fn create_counting_provider(initial_token: u32) -> (HostTokens, Arc<AtomicU32>) {
        let token = Arc::new(AtomicU32::new(initial_token));
        let (read, write) = (token.clone(), token.clone());
        let tokens = HostTokens::new(move || {
            std::future::ready(io::Result::Ok(read.load(SeqCst).to_string()))
        });
        let refresh = move || {
            write.fetch_add(1, SeqCst);
            std::future::ready(io::Result::Ok(()))
        };
        (tokens.on_unauthorized(refresh), token)
    }

    #[tokio::test]
    async fn static_token_is_trimmed_sensitive_and_never_replayed() {
        assert_eq!(send_concurrently(BearerToken::new("1\r\n"), 1).await, (vec![200], 1));
        assert_eq!(send_concurrently(BearerToken::new("2"), 1).await, (vec![401], 1));
        assert!(BearerToken::new("1").header().unwrap().is_sensitive());
        assert!(BearerToken::new("1\r\nx: y").header().is_err());
    }

    #[tokio::test]
    async fn concurrent_rejected_requests_share_one_refresh() {
        let (tokens, token) = create_counting_provider(0);
        assert_eq!(send_concurrently(tokens, 8).await, (vec![200; 8], 16));
        assert_eq!(token.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn request_is_replayed_once_unless_replay_is_disabled() {
        assert_eq!(send_concurrently(create_counting_provider(5).0, 1).await, (vec![401], 2));
        let (tokens, token) = create_counting_provider(0);
        assert_eq!(send_concurrently(tokens.replay(false), 1).await, (vec![401], 1));
        assert_eq!(token.load(SeqCst), 1);
    }
}
