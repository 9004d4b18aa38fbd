use std::time::Duration;

use mcp_tools::{Tool, ToolSet};

use crate::support::*;

#[test]
fn filters_select_by_name_pattern_annotation_and_server() {
    let git = ToolSet::from([named_tool("git_log").read_only(), named_tool("git_push")])
        .map(|tool| tool.with_server_name("git"));
    let tools = git.with(named_tool("größe"));
    assert_eq!(tool_names(&tools.clone().only(["git_*"])), ["git_log", "git_push"]);
    assert_eq!(tool_names(&tools.clone().only(["gr??e", "git_log", "git"])), ["git_log", "größe"]);
    assert_eq!(tool_names(&tools.clone().except(["*_push"])), ["git_log", "größe"]);
    assert_eq!(tool_names(&tools.clone().only_read_only()), ["git_log"]);
    assert_eq!(tool_names(&tools.from_server("git").prefix("a.")), ["a.git_log", "a.git_push"]);
}

#[tokio::test]
async fn name_collision_renames_the_later_tool() {
    let search = |server: &str| named_tool(server).rename("search").with_server_name(server);
    let tools = ToolSet::from([search("docs"), search("web"), search("web"), named_tool("search")]);
    assert_eq!(tool_names(&tools), ["search", "web__search", "web__search_2", "search_2"]);
    let tools = tools.snapshot();
    assert_eq!(call_tool(tools.get("search").unwrap(), "{}").await.unwrap().text(), "docs");
    assert_eq!(call_tool(tools.get("web__search").unwrap(), "{}").await.unwrap().text(), "web");
}

#[test]
fn wrappers_keep_title_annotations_and_meta() {
    let tool = named_tool("a").title("A").read_only().app("ui://a");
    let before = tool.definition().clone();
    let tools = ToolSet::from(tool)
        .timeout(Duration::MAX)
        .retries(1)
        .max_result_size(9)
        .inject("key", "k")
        .trusted();
    assert_eq!(*tools.snapshot()[0].definition(), before);
}

#[test]
fn derived_set_tracks_a_live_set_and_is_recomputed_once_per_change() {
    let (source, replace) = live_set([named_tool("a1"), named_tool("b1")]);
    let log = EventLog::default();
    let map_log = log.clone();
    let record_name = move |tool: Tool| {
        map_log.push(tool.name());
        tool
    };
    let tools =
        ToolSet::from(named_tool("local")).with(source.only(["a*"]).map(record_name).prefix("x_"));

    let first = tools.snapshot();
    assert!(first.ptr_eq(&tools.clone().snapshot()));
    assert_eq!(tool_names(&tools), ["local", "x_a1"]);
    assert_eq!(log.take(), ["a1"]);

    replace(vec![named_tool("a2"), named_tool("b2")]);
    assert_eq!(tool_names(&tools), ["local", "x_a2"]);
    assert_eq!(tool_names(&tools), ["local", "x_a2"]);
    assert_eq!(log.take(), ["a2"]);
    assert!(first.get("x_a1").is_some());
}

#[test]
fn instructions_are_removed_with_the_last_tool_of_their_server() {
    let server = |name: &str| {
        ToolSet::from(named_tool(name).with_server_name(name)).with_instructions(name, "Use me.")
    };
    let tools = server("a").with(server("b"));
    assert_eq!(tools.snapshot().instructions().len(), 2);
    let remaining = tools.except(["a"]).snapshot();
    assert_eq!(
        remaining
            .instructions()
            .iter()
            .map(|instructions| &instructions.server)
            .collect::<Vec<_>>(),
        ["b"]
    );
}

#[test]
fn overlapping_subsets_are_deduplicated_but_a_modified_clone_is_not() {
    let tools = ToolSet::from([named_tool("a"), named_tool("b"), named_tool("c")]);
    let merged = tools.clone().only(["a", "b"]).with(tools.clone().only(["b", "c"]));
    assert_eq!(tool_names(&merged), ["a", "b", "c"]);
    assert_eq!(tool_names(&merged.with(tools.only(["a"]).retries(1))), ["a", "b", "c", "a_2"]);
}
