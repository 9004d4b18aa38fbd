//! Conversion of tool results into replies for a model.

use mcp_core::RpcError;
use mcp_tools::model::{Image, ScriptedModel, ToolReply};
use mcp_tools::{Tool, ToolError, generate_text};
use serde_json::{Value, json};

use crate::support::*;

async fn get_reply_from_tool(tool: Tool) -> ToolReply {
    let model = ScriptedModel::new().call("tool", "{}").text("done");
    generate_text(&model).tools(tool).disable_context_budget().prompt("go").await.unwrap();
    tool_replies(&model.requests()[1].messages)[0].clone()
}

async fn get_reply(result: Value) -> ToolReply {
    get_reply_from_tool(constant_tool(result)).await
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn image_block(mime_type: &str, data: &str) -> Value {
    json!({"type": "image", "mimeType": mime_type, "data": data})
}

#[tokio::test]
async fn structured_content_is_not_duplicated() {
    let long = "line\n".repeat(20);
    let cases = [
        (json!([]), json!({"n": 2}), r#"{"n":2}"#.to_owned()),
        (json!([]), json!([]), "[]".into()),
        (json!([text_block(r#"{"n":2}"#)]), json!({"n": 2}), r#"{"n":2}"#.into()),
        (
            json!([text_block("{\n \"b\": 1, \"a\": 2}")]),
            json!({"a": 2, "b": 1}),
            "{\n \"b\": 1, \"a\": 2}".into(),
        ),
        (json!([text_block("Found 2.")]), json!({"n": 2}), "Found 2.\n{\"n\":2}".into()),
        (json!([text_block(r#"{"n":1}"#)]), json!({"n": 2}), "{\"n\":1}\n{\"n\":2}".into()),
        (json!([text_block("hi")]), json!({"result": "hi"}), "hi".into()),
        (json!([text_block("a"), text_block("2")]), json!({"result": ["a", 2]}), "a\n2".into()),
        (
            json!([text_block(&long)]),
            json!({"n": 1, "body": long}),
            format!("{long}\n{{\"n\":1,\"body\":\"[sent separately]\"}}"),
        ),
    ];
    for (content, data, expected) in cases {
        assert_eq!(
            get_reply(json!({"content": content, "structuredContent": data})).await.text,
            expected
        );
    }
    assert_eq!(get_reply(json!({"toolResult": {"n": 2}})).await.text, r#"{"n":2}"#);
}

#[tokio::test]
async fn images_are_sent_as_images_and_removed_from_structured_content() {
    let data = encode_png(8, 8, 200);
    let jpeg = encode_base64(b"\xff\xd8\xff\xc0\0\x11\x08\0\x08\0\x08\x03\x01");
    let blob = json!({"type": "resource", "resource": {"uri": "a:b", "mimeType": "IMAGE/JPG", "blob": jpeg}});
    let structured = json!({"width": 2, "content": [image_block("image/png", &data)]});
    let reply = get_reply(
        json!({"content": [image_block("image/png", &data), blob], "structuredContent": structured}),
    )
    .await;
    let images: Vec<_> =
        reply.images.iter().map(|image| (&*image.mime_type, &*image.data)).collect();
    assert_eq!(images, [("image/png", &*data), ("image/jpeg", &*jpeg)]);
    assert!(reply.text.contains(r#""width":2"#) && !reply.text.contains("iVBO"), "{}", reply.text);
}

#[tokio::test]
async fn unsupported_block_becomes_a_notice() {
    let cases = [
        (json!({"type": "audio", "mimeType": "audio/wav", "data": "UklG"}), "3 bytes of audio/wav"),
        (image_block("image/bmp", "Qk0A"), "image/bmp; the model cannot read it"),
        (image_block("image/png", "screenshot failed!"), "not valid Base64"),
        (image_block("image/png", ""), "0 bytes of image/png"),
        (image_block("image/png", &encode_png(8, 8, 32)[..16]), "header is corrupt"),
        (image_block("image/png", &encode_png(0, 8, 32)), "header is corrupt"),
        (image_block("image/png", &encode_png(8, 8001, 32)), "8x8001 pixels"),
        (image_block("image/png", &encode_png(8, 8, 6 << 20)), "over the size limit"),
        (json!({"type": "resource_link", "uri": "file:///a", "name": "a"}), "\"a\" at file:///a"),
        (
            json!({"type": "resource", "resource": {"uri": "a:b", "text": "body"}}),
            "[Resource a:b]\nbody",
        ),
        (json!({"type": "table", "rows": [7]}), r#""rows":[7]"#),
        (json!({"type": "video", "data": "A".repeat(9000)}), "\"video\", 9026 bytes, not shown"),
    ];
    for (block, notice) in cases {
        let reply = get_reply(json!({"content": [block]})).await;
        assert!(
            reply.images.is_empty() && reply.text.contains(notice) && reply.text.len() < 200,
            "{}",
            reply.text
        );
    }
}

#[tokio::test]
async fn reply_has_the_error_flag_and_message_and_is_never_empty() {
    let reply = get_reply(json!({"content": [text_block("No such city.")], "isError": true})).await;
    assert_eq!((reply.is_error, &*reply.text), (true, "No such city."));
    assert!(get_reply(json!({"content": [], "isError": true})).await.text.contains("failed"));
    let reply = get_reply(json!({"content": []})).await;
    assert_eq!((reply.is_error, &*reply.text), (false, "[No content.]"));
}

#[tokio::test]
async fn text_without_previews_is_truncated_at_1_mib_unless_the_tool_allows_more() {
    let exact = "a".repeat(1 << 20);
    assert!(get_reply(json!({"content": [text_block(&exact)]})).await.text == exact);

    let big = constant_tool(
        json!({"content": [text_block(&"🎉".repeat(500_000)), text_block("tail"), image_block("image/png", &encode_png(8, 8, 32))]}),
    );
    let reply = get_reply_from_tool(big.clone()).await;
    assert!(((1 << 20) - 4..=1 << 20).contains(&reply.text.len()));
    assert!(reply.text.ends_with(
        "🎉\n[Truncated: the full result has 2000005 bytes. Request less data to see the rest.]"
    ));
    assert_eq!(reply.images.len(), 1);
    assert!(get_reply_from_tool(big.max_result_size(3 << 20)).await.text.ends_with("tail"));
}

#[tokio::test]
async fn image_is_sent_with_the_type_of_its_bytes_in_standard_base64() {
    let data = encode_png(8000, 8, 32) + "+/8=";
    for sent in [
        data.clone(),
        format!("data:image/jpeg;base64,{data}"),
        format!("{}\r\n{}\n", &data[..10], &data[10..]),
        data.replace("+/8=", "-_8"),
    ] {
        let reply = get_reply(json!({"content": [image_block("image/jpeg", &sent)]})).await;
        assert_eq!(reply.images, [Image { mime_type: "image/png".into(), data: data.clone() }]);
    }
}

#[tokio::test]
async fn textual_blob_is_decoded() {
    for (mime_type, bytes, expected) in [
        (json!("text/csv"), &b"GIF,ID3"[..], "GIF,ID3"),
        (json!("application/ld+json"), b"{}", "{}"),
        (json!("image/svg+xml"), b"<svg/>", "<svg/>"),
        (json!("text/plain; charset=ISO-8859-1"), b"caf\xe9", "café"),
        (json!("text/plain"), b"\xff\xfeh\0i\0", "hi"),
        (json!(null), b"plain", "plain"),
        (
            json!("application/zip"),
            b"PK\x03\x04",
            "[Not shown: 4 bytes of application/zip; the model cannot read it]",
        ),
    ] {
        let resource = json!({"uri": "a:b", "mimeType": mime_type, "blob": encode_base64(bytes)});
        let reply =
            get_reply(json!({"content": [{"type": "resource", "resource": resource}]})).await;
        assert_eq!(reply.text, format!("[Resource a:b]\n{expected}"));
    }
}

#[tokio::test]
async fn block_for_only_the_user_is_withheld_from_the_model() {
    let annotate = |mut block: Value, audience: &[&str]| {
        block["annotations"] = json!({"audience": audience});
        block
    };
    let mut content = vec![
        annotate(text_block("private"), &["user"]),
        annotate(image_block("image/png", &encode_png(8, 8, 32)), &["user"]),
        annotate(json!({"type": "resource_link", "uri": "a:b", "name": "a"}), &["user"]),
        annotate(json!({"type": "resource", "resource": {"uri": "a:b", "text": "x"}}), &["user"]),
    ];
    let reply = get_reply(json!({"content": content})).await;
    assert_eq!(
        (&*reply.text, reply.images.len()),
        ("[The result has content only for the user.]", 0)
    );
    content.push(annotate(text_block("both"), &["user", "assistant"]));
    content.push(annotate(text_block("any"), &[]));
    assert_eq!(get_reply(json!({"content": content})).await.text, "both\nany");
}

#[tokio::test]
async fn data_of_a_json_rpc_error_reaches_the_model() {
    let error = RpcError {
        data: Some(parse_json(r#"{"field":"order"}"#)),
        ..RpcError::invalid_params("Invalid")
    };
    let tool = EventLog::default().tool_with_result("tool", Err(ToolError::protocol(error)));
    assert!(get_reply_from_tool(tool).await.text.ends_with(r#"Error data: {"field":"order"}"#));
}
