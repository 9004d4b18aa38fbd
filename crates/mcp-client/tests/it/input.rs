use std::time::Duration;

use mcp_client::{Client, ClientErrorKind, EncodedCapabilities, InputHandler, Step};
use mcp_core::names::meta;
use mcp_core::types::{
    ClientCapabilities, ElicitAction, ElicitRequest, ElicitResult, Root, SamplingRequest,
    SamplingResult,
};
use mcp_core::{Era, Json, Object, RpcError, Version};
use mcp_server::Server;
use mcp_tools::{Context, Tool};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::scripted::{ERAS, Recorder, ScriptedServer, text_result};

pub fn eliciting_server() -> Server {
    let schema = json!({"type": "object", "properties": {
        "name": {"type": "string"}, "age": {"type": "integer", "default": 30},
    }});
    let form =
        move |cx: &Context| cx.ask::<ElicitResult>("who", ElicitRequest::form("Who?", &schema));
    let elicit_form = form.clone();
    Server::new("s", "1")
        .tool(Tool::new("form", "", move |cx: Context| {
            let response = form(&cx);
            async { Ok(Json::from(response?).to_string()) }
        }))
        .tool(Tool::new("all", "", move |cx: Context| {
            let (form, roots) = (elicit_form(&cx), cx.roots("roots"));
            let sample = cx.ask::<SamplingResult>("sample", SamplingRequest::new("Hi", 5));
            async { Ok(format!("{} {} {}", form?.action, roots?[0].uri, sample?.content.text())) }
        }))
}

pub fn elicitation_handler(name: &'static str) -> InputHandler {
    InputHandler::new()
        .form(move |_| async move { Ok(ElicitResult::accept(json!({"name": name, "age": null}))) })
}

fn server_requiring_input(input_request: Value) -> ScriptedServer {
    ScriptedServer::new(move |_, params| match params.get("inputResponses") {
        None => Ok(json!({"resultType": "input_required", "inputRequests": {"q": input_request}})),
        Some(_) => Ok(text_result("done")),
    })
}

#[tokio::test]
async fn handler_serves_all_request_types_and_call_can_override_it() {
    let input = InputHandler::new()
        .form(|_| async { Ok(ElicitResult::decline()) })
        .roots(|| async { Ok(vec![Root { uri: "file:///a".into(), ..Root::default() }]) })
        .sampling(|_| async { Ok(SamplingResult::new("m", "Hello")) });
    for era in ERAS {
        let client = Client::builder()
            .era(era)
            .input(input.clone())
            .connect(eliciting_server())
            .await
            .unwrap();
        assert_eq!(client.call_tool("all", ()).await.unwrap().text(), "decline file:///a Hello");
        let overridden = client.call_tool("all", ()).input(elicitation_handler("x")).await.unwrap();
        assert_eq!(overridden.text(), "accept file:///a Hello");
    }
}

#[tokio::test]
async fn accepted_form_gets_defaults_and_declined_form_has_no_content() {
    let client = Client::connect(eliciting_server()).await.unwrap();
    let accepted = client.call_tool("form", ()).input(elicitation_handler("x")).await.unwrap();
    assert_eq!(accepted.text(), r#"{"action":"accept","content":{"name":"x","age":30}}"#);
    let partial_response =
        ElicitResult { content: Some(json!({"name": "x"}).into()), ..ElicitResult::decline() };
    let decline_handler =
        InputHandler::new().form(move |_| std::future::ready(Ok(partial_response.clone())));
    let declined = client.call_tool("form", ()).input(decline_handler).await.unwrap();
    assert_eq!(declined.text(), r#"{"action":"decline"}"#);
}

#[tokio::test]
async fn capabilities_depend_on_handler_and_protocol_version() {
    let input = elicitation_handler("x").url(|_| async { Ok(ElicitResult::decline()) });
    for (version, expected) in [
        (Version::V2025_03_26, json!({})),
        (Version::V2025_06_18, json!({"elicitation": {}})),
        (Version::V2025_11_25, json!({"elicitation": {"form": {}, "url": {}}})),
    ] {
        let server = ScriptedServer::new(|_, _| Ok(json!({})));
        let _ =
            Client::builder().version(version).input(input.clone()).connect(server.clone()).await;
        assert_eq!(server.params("initialize")[0]["capabilities"], expected);
    }
}

#[tokio::test]
async fn step_exposes_input_rounds() {
    let client = Client::connect(eliciting_server()).await.unwrap();
    let forms = ClientCapabilities { elicitation: Some(Json::default()), ..Default::default() };
    let call = || client.call_tool("form", ()).capabilities(forms.clone());
    let Step::InputRequired(required) = call().step().await.unwrap() else { panic!() };
    let keys = required.input_requests.unwrap().into_iter().map(|(key, _)| key);
    let responses: Object = keys.map(|key| (key, ElicitResult::decline().into())).collect();
    let Step::Complete(result) =
        call().answers(responses, required.request_state).step().await.unwrap()
    else {
        panic!()
    };
    assert!(result.text().contains("decline"));
}

#[tokio::test]
async fn shared_capabilities_do_not_leak_other_options() {
    let server = ScriptedServer::new(|_, _| Ok(text_result("done")));
    let client = Client::connect(server.clone()).await.unwrap();
    let roots = ClientCapabilities { roots: Some(Json::default()), ..Default::default() };
    let declared = EncodedCapabilities::from(roots);
    let call = || client.call_tool("t", ());
    call().capabilities(declared.clone()).meta("user", "ada").await.unwrap();
    call().meta("user", "bob").capabilities(declared.clone()).await.unwrap();
    call().capabilities(declared).await.unwrap();
    call().await.unwrap();
    let sent = server.params("tools/call").into_iter().map(|params| {
        json!([params["_meta"]["user"], params["_meta"][meta::CLIENT_CAPABILITIES]["roots"]])
    });
    assert_eq!(Value::from_iter(sent), json!([["ada", {}], ["bob", {}], [null, {}], [null, null]]));
}

#[tokio::test(start_paused = true)]
async fn each_round_sends_only_latest_request_state_unchanged() {
    let server = ScriptedServer::new(|_, params| match params["requestState"].as_str() {
        None => Ok(json!({"resultType": "input_required", "requestState": "a\"\n\u{2028}",
            "inputRequests": {"q": {"method": "elicitation/create", "params": {"message": "?"}}}})),
        Some("a\"\n\u{2028}") => Ok(json!({"resultType": "input_required", "requestState": ""})),
        Some(_) => Ok(text_result("done")),
    });
    let client = server.connect_with(Client::builder().input(elicitation_handler("x"))).await;
    assert_eq!(client.call_tool("t", json!({"n": 1})).await.unwrap().text(), "done");
    let [_, second, third] = &server.params("tools/call")[..] else { panic!() };
    assert_eq!(second["inputResponses"]["q"]["action"], "accept");
    assert_eq!((third.get("inputResponses"), &third["requestState"]), (None, &json!("")));
    assert_eq!(third["arguments"], json!({"n": 1}));
}

#[tokio::test(start_paused = true)]
async fn unhandled_input_request_fails_call_with_cause() {
    let form = json!({"method": "elicitation/create", "params": {"message": "?"}});
    let url_request = |url| json!({"method": "elicitation/create", "params": {"mode": "url", "message": "?", "url": url}});
    let url_handler = || InputHandler::new().url(|_| async { Ok(ElicitAction::Accept.into()) });
    let cases = [
        (form.clone(), InputHandler::new(), "InputHandler::form"),
        (form.clone(), InputHandler::new().form(|_| async { panic!("on purpose") }), "panicked"),
        (form, InputHandler::new().form(|_| std::future::pending()), "input handler timed out"),
        (url_request("https://example.com"), elicitation_handler("x"), "InputHandler::url"),
        (url_request("javascript:alert(1)//://"), url_handler(), "must be https"),
        (url_request("file:///etc/hosts"), url_handler(), "must be https"),
    ];
    for (input_request, input, expected) in cases {
        let error = server_requiring_input(input_request)
            .connect_client()
            .await
            .call_tool("t", ())
            .input(input)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ClientErrorKind::Input);
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn user_input_time_does_not_count_against_timeouts() {
    let slow_handler = InputHandler::new().form(|_| async {
        sleep(Duration::from_secs(240)).await;
        Ok(ElicitResult::decline())
    });
    for era in ERAS {
        let builder = Client::builder()
            .era(era)
            .input(slow_handler.clone())
            .max_timeout(Duration::from_secs(90));
        let client = builder.connect(eliciting_server()).await.unwrap();
        assert!(client.call_tool("form", ()).await.unwrap().text().contains("decline"));
    }
}

#[tokio::test]
async fn legacy_url_elicitation_retries_only_if_accepted() {
    for (action, expected_call_count) in [(ElicitAction::Accept, 2), (ElicitAction::Decline, 1)] {
        let opened_urls = Recorder::default();
        let recorded_urls = opened_urls.clone();
        let server = ScriptedServer::new(move |_, _| {
            match recorded_urls.values().is_empty() {
            true => Err(RpcError::new(RpcError::URL_ELICITATION_REQUIRED, "Log in first").with_data(
                json!({"elicitations": [{"mode": "url", "message": "", "url": "https://example.com/a"}]}),
            )),
            false => Ok(text_result("done")),
        }
        });
        let input = InputHandler::new().url(move |request| {
            opened_urls.push(request.url);
            async move { Ok(action.into()) }
        });
        let client = server.connect_with(Client::builder().era(Era::Legacy).input(input)).await;
        assert_eq!(client.call_tool("t", ()).await.is_ok(), action == ElicitAction::Accept);
        assert_eq!(server.requests("tools/call").len(), expected_call_count);
    }
}

#[tokio::test]
async fn unhandled_url_elicitation_error_shows_web_urls_only() {
    let urls = ["https://example.com/a?b=1", "file:///etc/hosts", "https://example.com/\u{1b}[2J"];
    let elicitations = urls.map(|url| json!({"mode": "url", "message": "", "url": url}));
    let server = ScriptedServer::new(move |_, _| {
        let error = RpcError::new(RpcError::URL_ELICITATION_REQUIRED, "Log in");
        Err(error.with_data(json!({"elicitations": elicitations})))
    });
    let error = server.connect_client().await.call_tool("t", ()).await.unwrap_err().to_string();
    assert!(error.ends_with("-32042); open https://example.com/a?b=1 and then retry"), "{error}");
}
