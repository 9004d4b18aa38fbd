//! Extracts the values of a template's variables from a URI.

use percent_encoding::percent_decode_str;
use regex_lite::{Regex, escape};

use super::split_template;
use crate::Object;

/// A compiled RFC 6570 template.
#[derive(Debug)]
pub struct UriTemplate {
    /// Has one capture group for each of `variables`. `None` if the template is too large to compile.
    pattern: Option<Regex>,
    variables: Vec<Variable>,
    /// The names of the variables in `{?..}` and `{&..}` expressions.
    query: Vec<String>,
}

#[derive(Debug)]
struct Variable {
    name: String,
    /// Whether the value may include the leading slash of a path, as in `file://{+path}`.
    is_rooted: bool,
}

impl UriTemplate {
    /// Compiles `template`.
    pub fn new(template: &str) -> Self {
        let (mut pattern, mut variables, mut query) = (String::from("^"), Vec::new(), Vec::new());
        for (literal, expression) in split_template(template) {
            pattern += &escape(literal);
            let Some(expression) = expression else { break };
            let list = expression.trim_start_matches(['+', '#', '.', '/', ';', '?', '&']);
            let operator = &expression[..expression.len() - list.len()];
            for (index, specification) in list.split(',').enumerate() {
                let name = specification.split(['*', ':']).next().unwrap_or_default().to_owned();
                let comma = if index == 0 { "" } else { "," };
                let is_exploded = specification.ends_with('*');
                pattern += &match operator {
                    "?" | "&" => {
                        query.push(name);
                        continue;
                    }
                    "+" => format!("{comma}(.+?)"),
                    "#" => format!("(?:{}(.*?))?", if index == 0 { "#" } else { "," }),
                    "." => r"(?:\.([^/?#.]+))?".to_owned(),
                    "/" if is_exploded => "(?:/([^?#]+))?".to_owned(),
                    "/" => "(?:/([^/?#]+))?".to_owned(),
                    ";" => format!("(?:;{}=?([^/?#;]*))?", escape(&name)),
                    _ if is_exploded => format!("{comma}([^?#]+?)"),
                    _ => format!("{comma}([^/?#]+?)"),
                };
                let starts_path = !literal.ends_with(['/', ':']) || literal.ends_with("file://");
                variables.push(Variable { name, is_rooted: operator == "+" && starts_path });
            }
        }
        pattern += if query.is_empty() { "$" } else { "(?:[?&]([^#]*))?$" };
        Self { pattern: Regex::new(&pattern).ok(), variables, query }
    }

    /// The decoded variables, if `uri` matches and no value is a path traversal.
    pub fn extract_variables(&self, uri: &str) -> Option<Object<String>> {
        let groups = self.pattern.as_ref()?.captures(uri)?;
        let mut values = Object::new();
        for (variable, group) in self.variables.iter().zip(groups.iter().skip(1)) {
            let Some(group) = group else { continue };
            let value = decode_percent(group.as_str())?;
            if is_path_traversal(&value, variable.is_rooted) {
                return None;
            }
            values.insert(&variable.name, value);
        }
        let query = groups.get(self.variables.len() + 1).map_or("", |query| query.as_str());
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            if self.query.iter().any(|known| known == name) {
                values.insert(name, decode_percent(value)?);
            }
        }
        Some(values)
    }
}

fn decode_percent(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

/// Whether joining `value` to a directory gives a path outside that directory.
fn is_path_traversal(value: &str, may_be_rooted: bool) -> bool {
    let has_drive = cfg!(windows) && value.as_bytes().get(1) == Some(&b':');
    let is_rooted = value.starts_with(['/', '\\']) || has_drive;
    value.split(['/', '\\']).any(|segment| segment == "..") || (is_rooted && !may_be_rooted)
}
