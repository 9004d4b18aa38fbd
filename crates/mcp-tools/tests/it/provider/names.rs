use std::collections::HashSet;

use mcp_tools::provider::{Provider, ProviderTools, tool_name, unique_tool_names};
use serde_json::json;

use super::build_definition;
use super::rules::{is_name, starts_with_letter};

#[test]
fn invalid_characters_are_replaced_and_valid_names_are_unchanged() {
    assert_eq!(tool_name("files.read/all"), "files_read_all");
    assert_eq!(tool_name("get-sum_2"), "get-sum_2");
    assert_eq!(tool_name(""), "_");
}

#[test]
fn long_and_non_ascii_names_get_a_stable_hash_suffix() {
    assert_eq!(tool_name(&"a".repeat(70)), format!("{}_5904740b", "a".repeat(55)));
    assert_eq!(tool_name("größe"), "gr__e_cd38f49a");
    assert_ne!(
        tool_name(&format!("{}1", "a".repeat(70))),
        tool_name(&format!("{}2", "a".repeat(70)))
    );
    assert_ne!(tool_name("天气"), tool_name("搜索"));
}

#[test]
fn colliding_names_become_unique_independently_of_order() {
    let mut inputs = vec![
        ("fs", "a.b"),
        ("fs", "a/b"),
        ("fs", "a_b"),
        ("x", "y__z"),
        ("x__y", "z"),
        ("web", "a_b"),
    ];
    let names = unique_tool_names(inputs.clone());
    assert_eq!(names.iter().collect::<HashSet<_>>().len(), inputs.len());
    assert_eq!([&names[2], &names[5]], ["fs__a_b", "web__a_b"]);

    inputs.reverse();
    assert!(unique_tool_names(inputs).iter().rev().eq(&names));
}

#[test]
fn duplicate_names_become_unique() {
    let names = unique_tool_names(std::iter::repeat_n(("", "search"), 20_000));
    assert_eq!(names.iter().collect::<HashSet<_>>().len(), 20_000);
}

#[test]
fn provider_names_are_valid_and_map_back_to_the_original() {
    let long = "n".repeat(70);
    let originals = ["files.read/all", "files_read_all", "3d-render", "上海", long.as_str()];
    let definitions = originals.map(|name| build_definition(name, json!({})));
    for &provider in Provider::ALL {
        let tools = ProviderTools::new(provider, &definitions);
        for (index, original) in originals.into_iter().enumerate() {
            let name = &tools.get_by_original_name(original).unwrap().spec().name;
            assert!(is_name(name, "_-"), "{name}");
            let letter_first =
                matches!(provider, Provider::Portable | Provider::Gemini | Provider::GeminiOpenApi);
            assert!(!letter_first || starts_with_letter(name), "{name}");
            let tool = tools.get(name).unwrap();
            assert_eq!((tool.original_name(), tool.index()), (original, index));
        }
    }
}

#[test]
fn definitions_are_written_in_each_providers_format() {
    let mut tool = build_definition("ping", json!({}));
    tool.description = Some(" ".into());
    let schema = json!({"type": "object", "properties": {}});
    let tools = |provider| ProviderTools::new(provider, [&tool]);

    let function = json!({"name": "ping", "parameters": schema, "strict": false});
    assert_eq!(
        tools(Provider::OpenAi).to_json(),
        json!([{"type": "function", "function": function}])
    );
    assert_eq!(tools(Provider::OpenAiStrict).to_json()[0]["function"]["strict"], true);
    assert_eq!(
        tools(Provider::OpenAi).to_responses_json(),
        json!([{"type": "function", "name": "ping", "parameters": schema, "strict": false}])
    );
    assert_eq!(
        tools(Provider::Anthropic).to_json(),
        json!([{"name": "ping", "input_schema": schema}])
    );
    assert_eq!(
        tools(Provider::Gemini).to_json(),
        json!([{"functionDeclarations": [{"name": "ping", "parametersJsonSchema": schema}]}])
    );
    assert_eq!(
        tools(Provider::GeminiOpenApi).to_json(),
        json!([{"functionDeclarations": [{"name": "ping"}]}])
    );
    assert_eq!(
        tools(Provider::Bedrock).to_json(),
        json!([{"toolSpec": {"name": "ping", "inputSchema": {"json": schema}}}])
    );
}
