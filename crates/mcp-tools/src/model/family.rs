//! What a model's name implies about its limits and the settings that it accepts.

/// A major and a minor version.
pub type Version = (u32, u32);

/// The version assumed for an alias such as `gemini-flash-latest`.
const LATEST: Version = (u32::MAX, 0);

/// The version assumed for a Claude name without one, such as `claude-mythos-preview`: the first
/// that rejects sampling settings, and has no later version's request fields.
const UNVERSIONED_CLAUDE: Version = (4, 7);

/// A model family. A version newer than any known one has the rules of the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Claude(ClaudeTier, Version),
    Gpt(Version),
    /// OpenAI's `o1`, `o3`, `o4` and `codex-mini`.
    OSeries,
    Gemini(Version),
    Mistral,
    Nova,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaudeTier {
    Haiku,
    Sonnet,
    Opus,
    Other,
}

impl Family {
    /// Accepts the spellings of routers too: `anthropic/claude-opus-4.7`, `us.anthropic.claude-…`.
    pub fn from_name(model_name: &str) -> Self {
        let name = model_name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let name = name.split_once("openai.").map_or(&*name, |(_, name)| name);
        let name = name.trim_start_matches("ft:").trim_start_matches("chat");
        let mistral_names =
            ["mistral", "mixtral", "codestral", "devstral", "magistral", "ministral", "pixtral"];
        if let Some((vendor, rest)) = name.split_once("claude-")
            && (vendor.is_empty() || vendor.ends_with("anthropic."))
        {
            let tiers = [
                ("haiku", ClaudeTier::Haiku),
                ("sonnet", ClaudeTier::Sonnet),
                ("opus", ClaudeTier::Opus),
            ];
            let tier = tiers.into_iter().find(|(word, _)| rest.contains(word));
            let version = parse_version(rest.trim_start_matches(|c: char| !c.is_ascii_digit()));
            let tier = tier.map_or(ClaudeTier::Other, |(_, tier)| tier);
            Self::Claude(tier, version.unwrap_or(UNVERSIONED_CLAUDE))
        } else if let Some(version) = name.strip_prefix("gpt-").and_then(parse_dotted_version) {
            // Azure spells 3.5 as 35.
            Self::Gpt(if version.0 == 35 { (3, 5) } else { version })
        } else if matches!(name.split('-').next(), Some("o1" | "o3" | "o4" | "codex")) {
            Self::OSeries
        } else if let Some(rest) = name.strip_prefix("gemini-") {
            Self::Gemini(parse_dotted_version(rest).unwrap_or(LATEST))
        } else if mistral_names.iter().any(|word| name.contains(word)) {
            Self::Mistral
        } else if name.contains("amazon.nova") {
            Self::Nova
        } else {
            Self::Other
        }
    }

    /// The vendor, which is the scope in which a reasoning signature is valid.
    pub fn vendor(self) -> &'static str {
        match self {
            Self::Claude(..) => "anthropic",
            Self::Gpt(_) | Self::OSeries => "openai",
            Self::Gemini(_) => "google",
            Self::Mistral => "mistral",
            Self::Nova => "amazon",
            Self::Other => "other",
        }
    }

    pub fn is_openai(self) -> bool {
        matches!(self, Self::Gpt(_) | Self::OSeries)
    }

    pub fn is_openai_reasoning_model(self) -> bool {
        matches!(self, Self::OSeries | Self::Gpt((5.., _)))
    }

    pub fn is_claude_since(self, minimum: Version) -> bool {
        matches!(self, Self::Claude(_, version) if version >= minimum)
    }

    pub fn is_gemini_3_or_later(self) -> bool {
        matches!(self, Self::Gemini((3.., _)))
    }

    /// Whether the model rejects a thinking block after the prompt before it has changed.
    pub fn binds_thinking(self) -> bool {
        self.rejects_forced_tool_choice() || matches!(self, Self::Claude(ClaudeTier::Opus, (5, _)))
    }

    pub fn rejects_forced_tool_choice(self) -> bool {
        match self {
            Self::Claude(ClaudeTier::Haiku, version) => version > (5, 5),
            _ => self.is_claude_since((5, 1)),
        }
    }

    pub fn accepts_pdf(self) -> bool {
        self.is_claude_since((3, 5))
            || matches!(self, Self::Gpt((4.., _)) | Self::OSeries | Self::Gemini(_) | Self::Nova)
    }

    /// The default of `max_tokens`, which the Messages API requires: the model's output limit.
    pub fn max_output_tokens(self) -> u32 {
        match self {
            Self::Claude(_, version) if version >= (4, 6) => 128_000,
            Self::Claude(ClaudeTier::Opus, (4, 0 | 1)) => 32_000,
            Self::Claude(_, version) if version >= (3, 7) => 64_000,
            Self::Claude(_, (3, 5)) => 8_192,
            Self::Claude(..) => 4_096,
            _ => 32_000,
        }
    }

    /// The maximum number of input tokens, if it is known.
    pub fn context_window(self, model_name: &str) -> Option<u64> {
        let has_any = |words: &[&str]| words.iter().any(|word| model_name.contains(word));
        Some(match self {
            Self::Claude(_, version) if version >= (4, 6) => 1_000_000,
            Self::Claude(..) => 200_000,
            Self::Gpt((5.., _)) if has_any(&["-chat", "-spark"]) => 100_000,
            Self::Gpt(version) if version >= (5, 4) && !has_any(&["-mini", "-nano"]) => 922_000,
            Self::Gpt((5.., _)) => 272_000,
            Self::Gpt((4, 1)) => 1_047_576,
            Self::Gpt((4, _)) if has_any(&["4o", "-turbo", "-preview"]) => 128_000,
            Self::Gpt((4, _)) => 8_192,
            Self::Gpt(_) => 16_385,
            Self::OSeries if has_any(&["o1-mini", "o1-preview"]) => 128_000,
            Self::OSeries => 200_000,
            Self::Gemini(_) if !has_any(&["image", "tts", "live", "computer", "nano", "omni"]) => {
                1_048_576
            }
            _ => return None,
        })
    }
}

/// Splits the leading decimal number off `text`.
fn split_number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

/// Parses `5.1-codex` as (5, 1), and `4-0613` as (4, 0).
fn parse_dotted_version(text: &str) -> Option<Version> {
    let (major, rest) = split_number(text)?;
    Some((major, rest.strip_prefix('.').and_then(split_number).map_or(0, |(minor, _)| minor)))
}

/// Parses `4-5` and `4.5` as (4, 5), and `4-20250514`, which ends in a date, as (4, 0).
fn parse_version(text: &str) -> Option<Version> {
    let (major, rest) = split_number(text)?;
    let minor = rest.strip_prefix(['.', '-']).and_then(split_number).map(|(minor, _)| minor);
    Some((major, minor.filter(|minor| *minor < 100).unwrap_or(0)))
}
