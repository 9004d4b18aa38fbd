//! Integration tests for config parsing.

mod approval;
mod config;
mod dialects;
mod formats;
mod limits;
mod settings;
