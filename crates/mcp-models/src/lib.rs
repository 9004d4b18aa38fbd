#![doc = include_str!("../README.md")]

mod api;
mod call_ids;
mod endpoint;
mod frames;
mod history;
mod model;
mod output;
mod request;
mod services;
mod transport;
mod writer;

use mcp_tools::__private::family;

pub use self::model::Model;
