//! Server tests. They send raw HTTP, so that they can reproduce the nonconforming requests of real
//! clients.
#![cfg(feature = "server")]

mod auth;
mod fairness;
mod legacy_sse;
mod limits;
mod listener;
mod modern;
mod request_validation;
mod sessions;
mod streams;
mod support;
