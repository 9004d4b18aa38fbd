use std::collections::BTreeSet;
use std::task::{Context, Waker};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::{FutureExt, SinkExt, StreamExt};
use mcp_core::pipe::Multiplexer;
use mcp_core::{
    BoxFuture, Bytes, Exchange, Message, Outcome, Payload, Request, Transport, TransportError,
    TransportErrorKind,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::seeded_config;

/// A multiplexer whose driver is polled manually.
struct Harness {
    transport: Multiplexer,
    driver: BoxFuture<'static, ()>,
    to_client: UnboundedSender<Result<Bytes, TransportError>>,
    from_client: UnboundedReceiver<Message>,
}

impl Harness {
    fn new() -> Self {
        let ((transport, driver), (to_client, incoming), (outgoing, from_client)) =
            (Multiplexer::new(), unbounded(), unbounded());
        let outgoing = outgoing
            .sink_map_err(|_| TransportError::not_run(TransportErrorKind::Closed, "broken pipe"));
        Self {
            transport,
            driver: driver.run(incoming, outgoing).fuse().boxed(),
            to_client,
            from_client,
        }
    }

    fn start_request(&self, id: i64, method: &'static str) -> Exchange {
        self.transport.call(Request::new(id, method, Payload::default()))
    }

    /// Polls the driver once, and returns the messages that it wrote.
    fn poll_driver(&mut self) -> Vec<Message> {
        let _ = self.driver.poll_unpin(&mut Context::from_waker(Waker::noop()));
        std::iter::from_fn(|| self.from_client.next().now_or_never()?).collect()
    }

    fn deliver_message(&mut self, message: Value) -> Vec<Message> {
        let _ = self.to_client.unbounded_send(Ok(message.to_string().into()));
        self.poll_driver()
    }
}

fn drain_ready(exchange: &mut Exchange) -> Vec<Result<Message, TransportError>> {
    std::iter::from_fn(|| exchange.next().now_or_never()?).collect()
}

#[derive(Clone, Debug)]
enum Action {
    Call,
    PollDriver,
    Respond(usize),
    Drop(usize),
}

proptest! {
    #![proptest_config(seeded_config())]

    /// Responses are delayed, duplicated, reordered or missing, while callers drop their requests.
    #[test]
    fn every_request_completes_once_with_its_own_response(actions in prop::collection::vec(
        prop_oneof![Just(Action::Call), Just(Action::PollDriver), (0..12usize).prop_map(Action::Respond), (0..12usize).prop_map(Action::Drop)],
        0..80,
    )) {
        let (mut harness, mut calls, mut written) = (Harness::new(), Vec::new(), Vec::new());
        let (mut responded, mut expected_cancellations) = (BTreeSet::new(), BTreeSet::new());
        let was_sent = |written: &[Message], id: usize| {
            written.iter().any(|message| matches!(message, Message::Request(request) if request.id == (id as i64).into()))
        };
        for action in actions {
            match action {
                Action::Call => calls.push(Some(harness.start_request(calls.len() as i64, "tools/call"))),
                Action::Respond(id) if was_sent(&written, id) => {
                    responded.insert(id);
                    let response_id = if id % 2 == 0 { json!(id) } else { json!(id.to_string()) };
                    written.extend(harness.deliver_message(json!({"id": response_id, "result": {"for": id}})));
                }
                Action::Drop(id) if calls.get_mut(id).and_then(Option::take).is_some() => {
                    expected_cancellations.extend((was_sent(&written, id) && !responded.contains(&id)).then(|| id.to_string()));
                }
                _ => written.extend(harness.poll_driver()),
            }
        }
        written.extend(harness.poll_driver());
        harness.to_client.close_channel();
        harness.poll_driver();

        let cancelled = written.iter().filter_map(|message| match message {
            Message::Notification(notification) => notification.cancelled_request_id().map(|id| id.to_string()),
            _ => None,
        });
        prop_assert_eq!(cancelled.collect::<BTreeSet<_>>(), expected_cancellations);
        for (id, call) in calls.iter_mut().enumerate().filter_map(|(id, call)| Some((id, call.as_mut()?))) {
            match &drain_ready(call)[..] {
                [Ok(Message::Response(response))] => prop_assert_eq!(response.outcome.as_ref().unwrap().get("for"), Some(id)),
                [Err(error)] => prop_assert!(!responded.contains(&id) && error.outcome() == Outcome::Unknown),
                other => prop_assert!(false, "{other:?}"),
            }
        }
    }
}

#[test]
fn notifications_are_routed_by_progress_token_or_subscription_id() {
    let mut harness = Harness::new();
    let (mut call, mut listen, mut unsolicited) = (
        harness.start_request(1, "tools/call"),
        harness.start_request(2, "subscriptions/listen"),
        harness.transport.unsolicited(),
    );
    harness.deliver_message(
        json!({"method": "notifications/progress", "params": {"progressToken": 1, "progress": 1}}),
    );
    harness.deliver_message(
        json!({"method": "x", "params": {"_meta": {"io.modelcontextprotocol/subscriptionId": 2}}}),
    );
    harness
        .deliver_message(json!([{"method": "notifications/message"}, {"id": 1, "method": "ping"}]));
    assert_eq!(
        [&mut call, &mut listen, &mut unsolicited].map(|exchange| drain_ready(exchange).len()),
        [1, 1, 2]
    );
}

#[test]
fn handshake_requests_are_never_cancelled() {
    let mut harness = Harness::new();
    let calls =
        [harness.start_request(1, "server/discover"), harness.start_request(2, "initialize")];
    assert_eq!(harness.poll_driver().len(), 2);
    drop(calls);
    assert!(harness.poll_driver().is_empty());
}

#[test]
fn unsent_request_is_reported_as_not_run() {
    let mut harness = Harness::new();
    let mut sent = harness.start_request(1, "tools/call");
    harness.poll_driver();
    harness.from_client.close();
    let mut unsent = harness.start_request(2, "tools/call");
    harness.poll_driver();
    let outcomes =
        [&mut sent, &mut unsent].map(|call| drain_ready(call).remove(0).unwrap_err().outcome());
    assert_eq!(outcomes, [Outcome::Unknown, Outcome::NotRun]);
}

#[test]
fn error_without_id_fails_a_request_only_if_unambiguous() {
    let error = json!({"id": null, "error": {"code": -32600, "message": "no"}});
    let mut harness = Harness::new();
    let mut sole_request = harness.start_request(1, "server/discover");
    harness.deliver_message(error.clone());
    assert_eq!(drain_ready(&mut sole_request).len(), 1);

    let notification = mcp_core::Notification::new("notifications/initialized", Payload::default());
    assert!(harness.transport.send(notification.into()).now_or_never().is_none());
    let mut after_a_notification = harness.start_request(2, "tools/list");
    harness.deliver_message(error);
    assert!(drain_ready(&mut after_a_notification).is_empty());
}

#[test]
fn log_overflow_is_bounded_and_does_not_displace_requests() {
    let mut harness = Harness::new();
    for _ in 0..10_000 {
        harness.deliver_message(json!({"method": "notifications/message"}));
    }
    harness.deliver_message(json!({"id": 1, "method": "elicitation/create"}));
    let items = drain_ready(&mut harness.transport.unsolicited());
    let [.., Ok(Message::Request(_)), Err(lag)] = &items[..] else { panic!("{:?}", items.last()) };
    assert!(items.len() < 10_000 && lag.kind() == TransportErrorKind::Lagged);
}
