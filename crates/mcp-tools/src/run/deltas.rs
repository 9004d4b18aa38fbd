//! Converts a model's deltas to stream parts, in which a `call_tool` call appears as its inner call.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::Part;
use crate::model::ModelDelta;
use crate::provider::{CallTarget, ModelTools, ProviderTool};

/// The arguments of `call_tool`, up to the inner arguments. With any other field order the call has
/// no input parts, since its name is unknown until the end.
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)^\s*\{\s*"name"\s*:\s*"([\w.-]+)"\s*,\s*"arguments"\s*:\s*\{"#)
        .expect("the pattern is valid")
});
const MAX_HEADER_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct DeltaConverter {
    /// The state of each `call_tool` call, by id.
    wrapped_calls: HashMap<String, WrappedCall>,
    pub has_output: bool,
}

enum WrappedCall {
    Header(String),
    Arguments(ObjectScanner),
    Finished,
}

impl DeltaConverter {
    pub fn convert_delta(
        &mut self,
        delta: ModelDelta,
        tools: &ModelTools,
        mut emit: impl FnMut(Part),
    ) {
        self.has_output |= !matches!(delta, ModelDelta::Reasoning(_));
        match delta {
            ModelDelta::Finish(_) => {}
            ModelDelta::Text(text) => emit(Part::Text(text)),
            ModelDelta::Reasoning(text) => emit(Part::Reasoning(text)),
            ModelDelta::ToolInputStart { id, name } if tools.is_call_tool(&name) => {
                self.wrapped_calls.insert(id, WrappedCall::Header(String::new()));
            }
            ModelDelta::ToolInputStart { id, name } => {
                emit(build_start_part(id, &name, tools.resolve_name(&name)));
            }
            ModelDelta::ToolInput { id, delta } => match self.wrapped_calls.get_mut(&id) {
                Some(call) => call.unwrap_delta(id, delta, tools, emit),
                None => emit(Part::ToolInput { id, delta }),
            },
        }
    }
}

impl WrappedCall {
    fn unwrap_delta(
        &mut self,
        id: String,
        mut delta: String,
        tools: &ModelTools,
        mut emit: impl FnMut(Part),
    ) {
        if let Self::Header(header) = self {
            header.push_str(&delta);
            if let Some(captures) = HEADER.captures(header) {
                let name = &captures[1];
                emit(build_start_part(id.clone(), name, tools.resolve_inner_name(name)));
                delta = header[captures[0].len() - 1..].to_owned();
                *self = Self::Arguments(ObjectScanner::default());
            } else if header.len() > MAX_HEADER_BYTES {
                *self = Self::Finished;
            }
        }
        if let Self::Arguments(scanner) = self {
            if let Some(end) = scanner.find_end(&delta) {
                delta.truncate(end);
                *self = Self::Finished;
            }
            emit(Part::ToolInput { id, delta });
        }
    }
}

fn build_start_part(
    id: String,
    name: &str,
    target: Option<(CallTarget<'_>, &ProviderTool)>,
) -> Part {
    let (name, server) = match target {
        Some((CallTarget::Tool(tool), _)) => (tool.name(), tool.server()),
        _ => (name, None),
    };
    Part::ToolInputStart { id, name: name.into(), server: server.map(Into::into) }
}

/// Finds the end of a JSON object that arrives in fragments.
#[derive(Default)]
struct ObjectScanner {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl ObjectScanner {
    /// Returns the offset after the closing brace, if `fragment` contains it.
    fn find_end(&mut self, fragment: &str) -> Option<usize> {
        let index = fragment.bytes().position(|byte| {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                b'{' if !self.is_in_string => self.depth += 1,
                b'}' if !self.is_in_string => self.depth -= 1,
                _ => {}
            }
            self.depth == 0
        });
        index.map(|index| index + 1)
    }
}
