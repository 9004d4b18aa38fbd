//! Tests of the host and the gateway against child-process and in-process servers.

mod access;
mod approval;
mod budget;
mod failures;
mod gateway;
mod instances;
mod isolation;
mod lazy;
mod lifecycle;
mod naming;
mod property;
mod relay;
mod support;
