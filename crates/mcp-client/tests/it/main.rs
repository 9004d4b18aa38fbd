//! Client tests against an in-process server and a scripted transport. Transport-specific tests are
//! in the workspace's behaviour suite.

mod apps;
mod cache;
mod changes;
mod input;
mod layers;
mod limits;
mod persistence;
mod raw_stream;
mod requests;
mod routing;
mod scripted;
mod skills;
mod tasks;
mod tools;
