//! The images and attachments that a request contains.

use futures_util::future::BoxFuture;
use http::StatusCode;
use mcp_tools::model::{
    ChatMessage, Image, LanguageModel, ModelError, ModelRequest, ModelResponse, ScriptedModel,
};
use mcp_tools::provider::Provider;
use mcp_tools::{Tool, generate_text};
use serde_json::json;

use crate::support::*;

fn build_screenshot_tool(width: u32, encoded_size: usize) -> Tool {
    let data = encode_png(width, 8, encoded_size);
    constant_tool(json!({"content": [{"type": "image", "mimeType": "image/png", "data": data}]}))
}

fn count_images(messages: &[ChatMessage]) -> usize {
    tool_replies(messages).iter().map(|reply| reply.images.len()).sum()
}

fn list_image_counts(model: &ScriptedModel) -> Vec<usize> {
    model.requests().iter().map(|request| count_images(&request.messages)).collect()
}

#[tokio::test]
async fn old_images_leave_the_request_in_batches_and_stay_in_the_history() {
    // The provider, image width, image size and step count, then the expected maximum image count
    // and number of changes to the prefix.
    for (provider, width, size, step_count, max_count, change_count) in [
        (Provider::Portable, 8, 2 << 20, 13, 7, 2),
        (Provider::Bedrock, 8, 32, 45, 20, 3),
        (Provider::Anthropic, 2000, 32, 45, 45, 0),
        (Provider::Anthropic, 2001, 32, 45, 20, 3),
    ] {
        let model = (0..step_count).fold(ScriptedModel::new(), |model, _| model.call("tool", "{}"));
        let model = model.text("done").for_provider(provider);
        let run = generate_text(&model).tools(build_screenshot_tool(width, size)).max_steps(50);
        assert_eq!(count_images(&run.prompt("go").await.unwrap().messages), step_count);
        assert_eq!(list_image_counts(&model).into_iter().max(), Some(max_count));
        let requests = model.requests();
        let changes =
            requests.windows(2).filter(|pair| !pair[1].messages.starts_with(&pair[0].messages));
        assert_eq!(changes.count(), change_count, "{provider}");
        for request in &requests[1..] {
            let replies = tool_replies(&request.messages);
            assert_eq!(replies.last().unwrap().images.len(), 1);
            assert!(
                replies
                    .iter()
                    .all(|reply| reply.images.is_empty() == reply.text.contains("removed"))
            );
        }
    }
}

#[tokio::test]
async fn images_of_the_latest_user_message_are_always_sent() {
    let image = Image { mime_type: "image/png".into(), data: encode_png(8, 8, 32) };
    let prompt =
        (0..30).fold(ChatMessage::user("go"), |message, _| message.with_image(image.clone()));
    let model = ScriptedModel::new().call("tool", "{}").text("done");
    let run = generate_text(&model).tools(build_screenshot_tool(8, 32));
    run.messages([prompt.clone()]).await.unwrap();
    assert_eq!(model.requests()[1].messages[0], prompt);
    assert_eq!(list_image_counts(&model), [0, 1]);
}

#[tokio::test]
async fn image_that_the_provider_rejects_does_not_end_the_conversation() {
    for (status, body) in [(400, "Could not process"), (500, "image input is not supported")] {
        let status = StatusCode::from_u16(status).unwrap();
        let rejection = ModelError::from_http_response("model", status, &Default::default(), body);
        let model = ScriptedModel::new().calls([("tool", "{}")]).call("tool", "{}");
        let model = model.error(rejection.clone()).call("tool", "{}").text("done");
        let run = generate_text(&model).tools(build_screenshot_tool(8, 32)).model_retries(0);
        let answer = run.prompt("go").await.unwrap();
        assert_eq!(list_image_counts(&model), [0, 1, 2, 1, 2]);
        assert!(reply_texts(&model.requests()[4].messages)[1].contains("provider rejected it"));

        let model = ScriptedModel::new().error(rejection.clone()).text("done");
        generate_text(&model).messages(answer.messages.clone()).prompt("more").await.unwrap();
        assert_eq!(list_image_counts(&model), [3, 0]);

        let model = (0..9).fold(ScriptedModel::new(), |model, _| model.error(rejection.clone()));
        let run = generate_text(&model).messages(answer.messages).model_retries(0);
        assert!(run.prompt("more").await.unwrap_err().to_string().contains(body));
        assert_eq!(model.requests().len(), 2);
    }
}

struct PdfModel(ScriptedModel);

impl LanguageModel for PdfModel {
    fn supports_attachment(&self, mime_type: &str) -> bool {
        mime_type == "application/pdf"
    }

    fn generate<'a>(
        &'a self,
        request: &'a ModelRequest,
    ) -> BoxFuture<'a, Result<ModelResponse, ModelError>> {
        self.0.generate(request)
    }
}

#[tokio::test]
async fn attachment_is_sent_only_to_a_model_that_supports_it() {
    let pdf = json!({"uri": "file:///q%201.pdf?v=2", "blob": encode_base64("%PDF-1.7\n")});
    let tool = constant_tool(json!({"content": [
        {"type": "audio", "mimeType": "audio/mp3", "data": encode_base64(b"RIFF\0\0\0\0WAVEfmt ")},
        {"type": "resource", "resource": pdf},
    ]}));
    let model = PdfModel(ScriptedModel::new().call("tool", "{}").text("done"));
    let answer = generate_text(&model).tools(tool).prompt("go").await.unwrap();
    assert_eq!(tool_replies(&answer.messages)[0].attachments.len(), 2);
    let requests = model.0.requests();
    let reply = tool_replies(&requests[1].messages)[0];
    let [attachment] = &reply.attachments[..] else { panic!("{reply:?}") };
    assert_eq!(
        (&*attachment.mime_type, attachment.name.as_deref()),
        ("application/pdf", Some("q 1.pdf"))
    );
    assert!(reply.text.ends_with("[Not shown: 16 bytes of audio/wav; the model cannot read it]"));
}
