//! Tests of the server's wire-level behavior.

mod catalog;
mod clones;
mod default_limits;
mod input;
mod layers;
mod limits;
mod per_caller;
mod pipe;
#[cfg(feature = "skills")]
mod skills;
mod subscriptions;
mod support;
mod tasks;
mod tools;
mod version_compat;
