//! A builder method that takes `self` does not modify other clones of the value.

use std::time::Duration;

use mcp_core::types::SamplingRequest;
use mcp_tools::__private::serving::RequiredScopes;
use mcp_tools::model::{LanguageModel, ModelRequest, Sampler, ScriptedModel};
use mcp_tools::{ToolSet, generate_text};

use crate::support::*;

#[tokio::test]
async fn tool_builders_do_not_modify_other_clones() {
    let log = EventLog::default();
    let base = log
        .tool("read")
        .with_server_name("files")
        .read_only()
        .fallback(named_tool("b").read_only());
    let original_definition = base.definition().clone();

    let derived = base.clone().trusted().pre_approved().scopes(["admin"]).with_extension(7_u8);
    let derived = derived.rename("delete").destructive(true).preset("force", true);
    call_tool(&derived.rate_limit(1, Duration::MAX).max_result_size(9), "{}").await.unwrap();
    call_tool(&base, "{}").await.unwrap();

    assert_eq!(log.take(), [r#"read {"force":true}"#, "read {}"]);
    assert_eq!(*base.definition(), original_definition);
    assert!(!base.is_trusted() && base.extension::<u8>().is_none());
    assert!(base.extension::<RequiredScopes>().unwrap().0.is_empty());

    // The primary tool inside the fallback chain is still untrusted, so it needs approval.
    let model = ScriptedModel::new().call("read", "{}").text("done");
    generate_text(model).tools(base).approve(|_| async { false }).prompt("go").await.unwrap();
    assert!(log.take().is_empty());
}

#[test]
fn tool_set_builders_do_not_modify_other_clones() {
    for base in [ToolSet::from(named_tool("read")), live_set(named_tool("read")).0] {
        let original = base.snapshot();
        let extended = base.clone().with(named_tool("delete_all")).with_instructions("a", "text");
        let mapped = base.clone().needs_approval().prefix("x_");
        let filtered = base.clone().except(["read"]);

        assert_eq!(tool_names(&extended), ["read", "delete_all"]);
        assert_eq!(tool_names(&mapped), ["x_read"]);
        assert!(tool_names(&filtered).is_empty());
        assert_eq!(tool_names(&base), ["read"]);
        assert!(base.snapshot().ptr_eq(&original) && original.instructions().is_empty());
        assert!(!original[0].requires_approval(&parse_json("{}")));
    }
}

#[tokio::test]
async fn scripted_model_builders_do_not_modify_other_clones() {
    let request = ModelRequest::default();
    let base = ScriptedModel::new().text("shared");
    let (first, second) = (base.clone().call("a", "{}"), base.clone().call("b", "{}"));

    assert_eq!(base.generate(&request).await.unwrap().text(), "shared");
    let error = base.generate(&request).await.unwrap_err();
    assert_eq!(error.to_string(), "the scripted model has no response for request 2; add one");
    for (model, expected_name) in [(second, "b"), (first, "a")] {
        let response = model.generate(&request).await.unwrap();
        let call = response.tool_calls().next().unwrap();
        assert_eq!((&*call.id, &*call.name), ("call_1", expected_name));
    }
    assert_eq!(base.requests().len(), 4);
}

#[tokio::test]
async fn sampler_builders_do_not_modify_other_clones() {
    let model = ScriptedModel::new().text("done");
    let base = Sampler::new(model.clone());
    let _derived = base
        .clone()
        .name("other")
        .max_tokens(1)
        .requests_per_minute(0)
        .approve(|_| async { false });

    let result = base.handle_request(SamplingRequest::new("Hello", 100)).await.unwrap();
    assert_eq!(result.model, "unknown");
    assert_eq!(model.requests()[0].settings.max_output_tokens, Some(100));
}
