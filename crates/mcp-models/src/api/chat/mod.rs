//! OpenAI's Chat Completions API, and the many APIs that are compatible with it.

mod request;
mod response;

pub(crate) use self::request::{encode_request, get_audio_format};
pub(crate) use self::response::ChatDecoder;
