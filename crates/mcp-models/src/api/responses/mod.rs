//! OpenAI's Responses API. Nothing is stored at the provider: each request has the whole history.

mod request;
mod response;

pub(crate) use self::request::encode_request;
pub(crate) use self::response::ResponsesDecoder;
