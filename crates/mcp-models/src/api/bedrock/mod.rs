//! Amazon Bedrock's Converse API.

mod request;
mod response;

pub(crate) use self::request::encode_request;
pub(crate) use self::response::BedrockDecoder;
