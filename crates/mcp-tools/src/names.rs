//! Sanitizes tool names and property keys for providers, and keeps them unique.

#[cfg(feature = "generate")]
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

/// Returns a unique `prefix__name` for each `(prefix, name)`, sanitized as by [`tool_name`]. An
/// empty prefix is omitted.
///
/// Names that would collide get a hash of their input as a suffix, so the result does not depend on
/// the order.
///
/// ```
/// use mcp_tools::provider::unique_tool_names;
///
/// let names = unique_tool_names([("docs", "search"), ("web", "search"), ("fs", "files.read/all")]);
/// assert_eq!(names, ["docs__search", "web__search", "fs__files_read_all"]);
/// ```
pub fn unique_tool_names<'a>(names: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    NameRule::TOOL.sanitize_unique(&names.into_iter().collect::<Vec<_>>())
}

/// Sanitizes a name to match `[A-Za-z0-9_-]{1,64}`.
///
/// Other characters become `_`. A name that is too long or is not ASCII also gets a hash suffix,
/// which is stable across runs and releases.
#[cfg(feature = "generate")]
pub fn tool_name(name: &str) -> Cow<'_, str> {
    if NameRule::TOOL.accepts(name) {
        Cow::Borrowed(name)
    } else {
        Cow::Owned(NameRule::TOOL.sanitize(name))
    }
}

const MAX_LENGTH: usize = 64;
/// An underscore and eight hex digits.
const HASH_LENGTH: usize = 9;

/// The characters that a name may contain besides ASCII letters, digits and `_`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NameRule {
    punctuation: &'static str,
    letter_first: bool,
}

impl NameRule {
    pub const TOOL: Self = Self { punctuation: "-", letter_first: false };
    #[cfg(feature = "generate")]
    pub const GEMINI_TOOL: Self = Self { punctuation: "-", letter_first: true };
    #[cfg(feature = "generate")]
    pub const ANTHROPIC_KEY: Self = Self { punctuation: "-.", letter_first: false };
    #[cfg(feature = "generate")]
    pub const GEMINI_KEY: Self = Self { punctuation: "", letter_first: true };

    pub fn accepts(self, name: &str) -> bool {
        (1..=MAX_LENGTH).contains(&name.len())
            && self.has_valid_first_char(name)
            && name.chars().all(|c| self.allows(c))
    }

    /// Returns a unique valid name for each `(prefix, name)`.
    pub fn sanitize_unique(self, names: &[(&str, &str)]) -> Vec<String> {
        let (mut sanitized, was_valid): (Vec<String>, Vec<bool>) = names
            .iter()
            .map(|&(prefix, name)| {
                let full_name =
                    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}__{name}") };
                if self.accepts(&full_name) {
                    (full_name, true)
                } else {
                    (self.sanitize(&full_name), false)
                }
            })
            .unzip();

        // For each sanitized name: the number of inputs that map to it, and how many of those were
        // already valid.
        let mut counts = HashMap::<&str, (usize, usize)>::with_capacity(names.len());
        for (name, &was_valid) in sanitized.iter().zip(&was_valid) {
            let (total_count, valid_count) = counts.entry(name).or_default();
            *total_count += 1;
            *valid_count += usize::from(was_valid);
        }
        let keeps_name = |&index: &usize| {
            let (total_count, valid_count) = counts[sanitized[index].as_str()];
            total_count == 1 || (valid_count == 1 && was_valid[index])
        };
        let mut colliding: Vec<usize> =
            (0..names.len()).filter(|index| !keeps_name(index)).collect();
        if colliding.is_empty() {
            return sanitized;
        }

        colliding.sort_by_key(|&index| names[index]);
        let mut used_names: HashSet<String> = sanitized.iter().cloned().collect();
        // The next hash attempt for each input, so that many duplicates of one name take linear
        // time.
        let mut attempts = HashMap::<(&str, &str), u32>::new();
        for index in colliding {
            let (prefix, name) = names[index];
            let attempt = attempts.entry(names[index]).or_default();
            sanitized[index] = loop {
                let hashed =
                    append_hash(&sanitized[index], &format!("{prefix}\0{name}\0{attempt}"));
                *attempt += 1;
                if used_names.insert(hashed.clone()) {
                    break hashed;
                }
            };
        }
        sanitized
    }

    fn sanitize(self, name: &str) -> String {
        let mut sanitized: String =
            name.chars().map(|c| if self.allows(c) { c } else { '_' }).collect();
        if sanitized.is_empty() || !self.has_valid_first_char(&sanitized) {
            sanitized.insert(0, '_');
        }
        // Names in other scripts would otherwise differ only in their number of underscores.
        if sanitized.len() > MAX_LENGTH || !name.is_ascii() {
            append_hash(&sanitized, name)
        } else {
            sanitized
        }
    }

    fn allows(self, c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '_' || self.punctuation.contains(c)
    }

    fn has_valid_first_char(self, name: &str) -> bool {
        !self.letter_first || name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }
}

/// Appends a hash of `source` to the ASCII `stem`. The hash is FNV-1a and must never change: stored
/// conversations contain these names.
fn append_hash(stem: &str, source: &str) -> String {
    let hash = source
        .bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{stem:.length$}_{hash:08x}", length = MAX_LENGTH - HASH_LENGTH)
}
