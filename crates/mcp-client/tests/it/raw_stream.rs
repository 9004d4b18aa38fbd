use std::assert_matches;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use mcp_client::Client;
use mcp_core::types::{CallToolResult, ElicitResult};
use mcp_core::{
    Caller, Era, Exchange, Handler, Json, Message, OneWayMessage, Payload, Request, Response,
    RpcError,
};
use mcp_tools::{Context, Tool};
use serde_json::json;
use tokio::sync::broadcast;
use tokio::time::sleep;

use crate::input::{elicitation_handler, eliciting_server};
use crate::scripted::{ERAS, Recorder};

#[tokio::test]
async fn exchange_yields_notifications_then_response() {
    let server = eliciting_server().tool(Tool::new("work", "", async |cx: Context| {
        cx.progress(1, 2);
        Ok("done")
    }));
    for era in ERAS {
        let client = Client::builder().era(era).connect(server.clone()).await.unwrap();
        let messages: Vec<_> = client.call_tool("work", ()).exchange().collect().await;
        let [Ok(Message::Notification(progress)), Ok(Message::Response(response))] = &messages[..]
        else {
            panic!("{messages:?}")
        };
        assert_eq!(progress.params.get("progress"), Some(1.0));
        assert_eq!(
            response.outcome.as_ref().unwrap().decode::<CallToolResult>().unwrap().text(),
            "done"
        );

        let messages: Vec<_> = client.call_tool("missing", ()).exchange().collect().await;
        let [Ok(Message::Response(Response { outcome: Err(error), .. }))] = &messages[..] else {
            panic!()
        };
        assert_eq!(error.code, RpcError::INVALID_PARAMS);
    }
}

#[tokio::test(start_paused = true)]
async fn exchange_yields_legacy_server_request_and_waits_for_reply() {
    let client = Client::builder()
        .era(Era::Legacy)
        .input(elicitation_handler("x"))
        .connect(eliciting_server())
        .await
        .unwrap();
    let mut exchange = client.call_tool("form", ()).exchange();
    let Some(Ok(Message::Request(elicitation))) = exchange.next().await else { panic!() };
    let reply = async {
        sleep(Duration::from_secs(200)).await;
        let response = Json::from(ElicitResult::decline()).into();
        client.reply(Response::new(elicitation.id, Ok(response))).await.unwrap();
    };
    let (Some(Ok(Message::Response(response))), ()) = tokio::join!(exchange.next(), reply) else {
        panic!()
    };
    assert!(
        response.outcome.unwrap().decode::<CallToolResult>().unwrap().text().contains("decline")
    );
}

/// A legacy server on a multiplexed transport. Calls never complete, and each sends an elicitation
/// that does not identify its call.
#[derive(Clone)]
struct MultiplexedServer {
    requests: broadcast::Sender<Request>,
    responses: Recorder<Result<Payload, RpcError>>,
}

impl Handler for MultiplexedServer {
    fn call(&self, request: Request, _: Caller) -> Exchange {
        if request.method == "initialize" {
            let result = Json::from(json!({"capabilities": {"tools": {}}}));
            return Exchange::ready(Response::new(request.id, Ok(result.into())));
        }
        let elicitation = Json::from(json!({"message": "?"})).into();
        self.requests.send(Request::new(request.id, "elicitation/create", elicitation)).unwrap();
        Exchange::respond(std::future::pending())
    }

    fn receive(&self, message: OneWayMessage, _: Caller) {
        if let OneWayMessage::Response(response) = message {
            self.responses.push(response.outcome);
        }
    }

    fn unsolicited(&self, _: Caller) -> Exchange {
        Exchange::new(stream::unfold(self.requests.subscribe(), async |mut requests| {
            Some((Ok(requests.recv().await.ok()?.into()), requests))
        }))
    }
}

async fn connect_multiplexed() -> (MultiplexedServer, Client) {
    let server =
        MultiplexedServer { requests: broadcast::Sender::new(8), responses: Recorder::default() };
    let builder = Client::builder().era(Era::Legacy).input(elicitation_handler("client"));
    (server.clone(), builder.connect(server).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn multiplexed_server_request_is_routed_only_to_sole_in_flight_call() {
    let (server, client) = connect_multiplexed().await;
    let calls = [
        client.call_tool("t", ()).input(elicitation_handler("first")),
        client.call_tool("t", ()),
        client.call_tool("t", ()).input(elicitation_handler("third")),
    ];
    for call in calls {
        tokio::spawn(call);
        sleep(Duration::from_secs(1)).await;
    }
    let name =
        |response: Result<Payload, _>| response.ok()?.get::<Json>("content")?.get::<String>("name");
    let names: Vec<_> = server.responses.values().into_iter().filter_map(name).collect();
    assert_eq!(names, ["first", "client", "client"]);
}

#[tokio::test(start_paused = true)]
async fn dropping_exchange_rejects_pending_server_request() {
    let (server, client) = connect_multiplexed().await;
    let mut exchange = client.call_tool("t", ()).exchange();
    let Some(Ok(Message::Request(elicitation))) = exchange.next().await else { panic!() };
    drop(exchange);
    client.reply(Response::new(elicitation.id, Ok(Payload::default()))).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_matches!(&server.responses.values()[..], [Err(_)]);
}
