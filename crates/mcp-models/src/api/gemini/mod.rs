//! Gemini's `generateContent` API.

mod request;
mod response;

pub(crate) use self::request::{SKIP_SIGNATURE_VALIDATION, accepts_audio, encode_request};
pub(crate) use self::response::GeminiDecoder;
