//! Decodes the arguments of prompts and resource templates, which are all strings on the wire.

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt, future};
use mcp_core::{Json, Object};
use mcp_tools::__private::serving;
use mcp_tools::{Context, ToolFunction};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::server::HandlerFuture;

pub(crate) type TextHandler<T> =
    Arc<dyn Fn(&Object<String>, &Context) -> HandlerFuture<T> + Send + Sync>;

/// Returns the argument schema of `function`, and a handler that parses each string argument as the
/// type in that schema, such as `"7"` as a number.
pub(crate) fn build_handler<F, Signature, T: Send + 'static>(
    function: F,
    convert: fn(F::Output) -> T,
) -> (Json, TextHandler<T>)
where
    F: ToolFunction<Signature, Arguments: DeserializeOwned + JsonSchema + 'static>,
{
    let (schema, decode) = serving::argument_decoder::<F::Arguments>();
    let properties: Object = schema.get("properties").unwrap_or_default();
    let required: Vec<String> = schema.get("required").unwrap_or_default();
    let handler = move |arguments: &Object<String>, cx: &Context| {
        let typed = arguments.iter().filter_map(|(name, text)| {
            let kind = properties.get(name).and_then(|property| property.get::<&str>("type"));
            let is_text = kind.is_none_or(|kind| kind == "string");
            // Forms send a blank field as an empty string.
            if text.is_empty() && !required.iter().any(|required| required == name) {
                return None;
            }
            let parsed = if is_text { None } else { text.parse().ok() };
            Some((name, parsed.unwrap_or_else(|| Json::from(&**text))))
        });
        match decode(&typed.collect::<Object>().into()) {
            Ok(arguments) => function.call(arguments, cx).map_ok(convert).boxed(),
            Err(error) => future::err(error).boxed(),
        }
    };
    (schema, Arc::new(handler))
}
