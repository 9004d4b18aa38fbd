#![doc = include_str!("../README.md")]

mod chat;
mod conversation;
mod error;
mod lease;
mod pause;
mod plan;
mod relay;
mod reply;
mod request;
mod service;
mod store;
mod turn;

pub use chat::Chat;
pub use error::ChatError;
pub use request::ChatRequest;
pub use service::ChatBody;
#[cfg(feature = "sqlite")]
pub use store::SqliteChatStore;
pub use store::{ChatKey, ChatStore, MemoryChatStore};
