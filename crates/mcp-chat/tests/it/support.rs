//! A browser that keeps no state: it edits the server's copy of the last message.

use std::sync::{Arc, Mutex};

use http::{Method, Request, Response};
use http_body_util::BodyExt;
use mcp_chat::{Chat, ChatBody, ChatStore};
use mcp_core::Identity;
use mcp_tools::model::ScriptedModel;
use mcp_tools::{Tool, ToolSet, stream_text};
use serde_json::{Value, json};
use tower_service::Service;

pub fn create_chat(
    store: impl ChatStore,
    model: &ScriptedModel,
    tools: impl Into<ToolSet>,
) -> Chat {
    let (model, tools) = (model.clone(), tools.into());
    Chat::new(store, async move |_| Ok(stream_text(model).tools(tools).max_steps(500)))
}

pub fn build_prompt(id: &str) -> Value {
    json!({"id": id, "role": "user", "parts": [{"type": "text", "text": id}]})
}

#[derive(Clone)]
pub struct Browser {
    pub chat: Chat,
    pub user: Identity,
}

impl Browser {
    pub fn new(chat: Chat, user: &str) -> Self {
        Self { chat, user: Identity::new(user) }
    }

    pub async fn start_request(
        &self,
        method: Method,
        path: &str,
        body: String,
    ) -> Response<ChatBody> {
        let request = Request::builder().method(method).uri(path).extension(self.user.clone());
        let request = request.header("content-type", "application/json").body(body).unwrap();
        self.chat.clone().call(request).await.unwrap()
    }

    pub async fn send_request(&self, method: Method, path: &str, body: String) -> (u16, String) {
        let (head, body) = self.start_request(method, path, body).await.into_parts();
        (
            head.status.as_u16(),
            String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
        )
    }

    /// Posts `body` to the conversation `chat`, and returns the status.
    pub async fn post_body(&self, mut body: Value) -> u16 {
        body["id"] = "chat".into();
        self.send_request(Method::POST, "/", body.to_string()).await.0
    }

    pub async fn post_message(&self, message: &Value) -> u16 {
        self.post_body(json!({"message": message})).await
    }

    pub async fn send_prompt(&self, id: &str) {
        assert_eq!(self.post_message(&build_prompt(id)).await, 200);
    }

    pub async fn load_messages(&self) -> Vec<Value> {
        serde_json::from_str(&self.send_request(Method::GET, "/chat", String::new()).await.1)
            .unwrap()
    }

    /// Returns the last message with `edit` applied to its last part in the state `state`.
    pub async fn edit_part(&self, state: &str, edit: impl FnOnce(&mut Value)) -> Value {
        let mut message = self.load_messages().await.pop().unwrap();
        edit(
            message["parts"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .rfind(|part| part["state"] == state)
                .unwrap(),
        );
        message
    }

    pub async fn build_approval(&self) -> Value {
        let approve = |part: &mut Value| {
            part["state"] = "approval-responded".into();
            part["approval"]["approved"] = true.into();
        };
        self.edit_part("approval-requested", approve).await
    }

    pub async fn build_output(&self, output: Value) -> Value {
        let set_output = |part: &mut Value| {
            (part["state"], part["output"]) = ("output-available".into(), output)
        };
        self.edit_part("input-available", set_output).await
    }

    /// The text of each message and tool reply that the model has.
    pub async fn load_texts(&self) -> Vec<String> {
        let history = self.chat.load_history(&self.user, "chat").await.unwrap();
        let parts = history.iter().flat_map(|message| &message.parts);
        parts
            .filter_map(|part| part.as_text().or(part.as_tool_reply().map(|reply| &*reply.text)))
            .map(String::from)
            .collect()
    }
}

/// Records the start of each call.
#[derive(Clone, Default)]
pub struct CallLog(Arc<Mutex<Vec<String>>>);

impl CallLog {
    pub fn push(&self, event: &str) {
        self.0.lock().unwrap().push(event.into());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Creates a tool that needs approval, and returns its name after `seconds`.
    pub fn create_tool(&self, name: &'static str, seconds: u64) -> Tool {
        let log = self.clone();
        let run = async move || {
            log.push(name);
            tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
            log.push("finished");
            Ok(name)
        };
        Tool::new(name, "", mcp_tools::clone_per_call(run)).needs_approval()
    }
}
