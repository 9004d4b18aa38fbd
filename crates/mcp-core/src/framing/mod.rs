//! Message framing: newline-delimited for pipes, event-delimited for SSE.

mod events;
mod lines;

pub use events::{Event, EventDecoder, write_event};
pub use lines::LineDecoder;
