//! Wire tests of each API against a loopback mock, with and without streaming.

mod continuation;
mod dialects;
mod failures;
mod mock;
mod prefix;
mod replay;
mod requests;
mod streams;
mod turns;
