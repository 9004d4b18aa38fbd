//! The schema rules of each provider, implemented independently of the converter.

use mcp_tools::provider::Provider;
use serde_json::Value;

const STRICT_KEYWORDS: &str = "type title description enum anyOf $ref $defs properties required additionalProperties \
    items pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems";
const STRICT_FORMATS: &str = "date-time time date duration email hostname ipv4 ipv6 uuid";
const OPENAPI_KEYWORDS: &str = "type format title description nullable enum default example anyOf items properties \
    required propertyOrdering pattern minimum maximum minLength maxLength minItems maxItems minProperties maxProperties";

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

pub fn check(provider: Provider, strict: bool, root: &Value) -> Result<(), String> {
    require!(!strict || provider == Provider::OpenAiStrict, "strict mode was not requested");
    require!(
        root["type"] == "object" && root["properties"].is_object(),
        "the root is not an object with properties"
    );
    for keyword in ["anyOf", "oneOf", "allOf", "not", "enum", "$ref"] {
        require!(root.get(keyword).is_none(), "`{keyword}` at the root");
    }
    RuleChecker { provider, strict, root }.check_schema(root, 0)
}

pub fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn starts_with_letter(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

fn contains_word(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}

struct RuleChecker<'a> {
    provider: Provider,
    strict: bool,
    root: &'a Value,
}

impl RuleChecker<'_> {
    fn check_schema(&self, schema: &Value, level: usize) -> Result<(), String> {
        use Provider::{Anthropic, Bedrock, GeminiOpenApi, OpenAi, OpenAiStrict, Portable};
        let fields = schema.as_object().ok_or(format!("{schema} is not an object"))?;
        let has_type = |name| {
            schema["type"] == name || array_items(&schema["type"]).any(|listed| listed == name)
        };
        let keys: Vec<_> =
            schema["properties"].as_object().into_iter().flat_map(|map| map.keys()).collect();

        require!(!has_type("array") || schema["items"].is_object(), "an array has no items");
        require!(
            array_items(&schema["required"]).all(|key| keys.iter().any(|k| key == *k)),
            "an unlisted key is required"
        );
        require!(
            schema.get("enum").is_none() || array_items(&schema["enum"]).count() > 0,
            "an enum is empty"
        );
        if let Some(reference) = schema["$ref"].as_str() {
            require!(
                matches!(self.provider, OpenAi | OpenAiStrict | Anthropic),
                "a reference was not inlined"
            );
            require!(reference.starts_with("#/$defs/"), "{reference} is not a definition");
            require!(self.root.pointer(&reference[1..]).is_some(), "{reference} does not resolve");
        }
        if self.provider != Anthropic {
            require!(schema.get("propertyNames").is_none(), "propertyNames");
            require!(
                !schema["pattern"].as_str().is_some_and(|pattern| ["(?=", "(?!", "(?<=", "(?<!"]
                    .iter()
                    .any(|group| pattern.contains(group))),
                "lookaround"
            );
        }
        if matches!(self.provider, Anthropic | Bedrock | Portable) {
            require!(keys.iter().all(|key| is_name(key, "_.-")), "keys {keys:?}");
        }
        if self.strict {
            require!(
                fields.keys().all(|keyword| contains_word(STRICT_KEYWORDS, keyword)),
                "keywords of {schema}"
            );
            require!(
                ["type", "anyOf", "$ref"].iter().any(|keyword| fields.contains_key(*keyword)),
                "no type"
            );
            require!(
                schema.get("$ref").is_none() || fields.len() == 1,
                "`$ref` has sibling keywords"
            );
            require!(
                schema["format"]
                    .as_str()
                    .is_none_or(|format| contains_word(STRICT_FORMATS, format)),
                "format"
            );
            if has_type("object") {
                require!(level < 10, "too deep");
                require!(
                    schema["additionalProperties"] == false,
                    "an object allows additional properties"
                );
                require!(
                    array_items(&schema["required"]).count() == keys.len(),
                    "a property is optional"
                );
            }
        }
        if self.provider == GeminiOpenApi {
            require!(
                fields.keys().all(|keyword| contains_word(OPENAPI_KEYWORDS, keyword)),
                "keywords of {schema}"
            );
            require!(
                schema["type"].is_string() || (schema["anyOf"].is_array() && fields.len() == 1),
                "type of {schema}"
            );
            require!(
                array_items(&schema["enum"]).all(|value| value.is_string() && has_type("string")),
                "enum of {schema}"
            );
            require!(
                keys.iter().all(|key| is_name(key, "_") && starts_with_letter(key)),
                "keys {keys:?}"
            );
            require!(
                level == 0 || !has_type("object") || !keys.is_empty(),
                "an object has no properties"
            );
        }

        let maps =
            ["properties", "$defs"].into_iter().filter_map(|keyword| schema[keyword].as_object());
        let single = ["items", "additionalProperties"].into_iter().map(|keyword| &schema[keyword]);
        let mut children =
            maps.flat_map(|map| map.values()).chain(single.filter(|child| child.is_object()));
        children.try_for_each(|child| self.check_schema(child, level + 1))?;
        array_items(&schema["anyOf"]).try_for_each(|branch| self.check_schema(branch, level))
    }
}

pub fn array_items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
