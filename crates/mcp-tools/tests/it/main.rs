//! Tests of the public API.
#![cfg(feature = "generate")]

#[cfg(feature = "macros")]
mod attribute;
mod authoring;
mod clones;
mod model_errors;
mod provider;
#[cfg(feature = "client")]
mod remote;
mod run;
mod sampler;
mod set;
mod support;
mod typed;
mod wrappers;
