#![doc = include_str!("../README.md")]

mod messages;
mod model;
mod response;
mod tools;

pub use self::model::RigModel;
pub use self::tools::{dispatcher_to_rig, from_rig, from_rig_dynamic, to_rig};
