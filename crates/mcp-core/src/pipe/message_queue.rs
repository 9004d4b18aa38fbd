//! The bounded receive queue.

use std::collections::VecDeque;

use crate::names::method;
use crate::{Message, TransportError};

type Item = Result<Message, TransportError>;

/// A queue of received messages. It is bounded because the reader never waits for a consumer.
#[derive(Default)]
pub(super) struct MessageQueue {
    /// Each item with its weight in bytes.
    items: VecDeque<(Item, usize)>,
    weight: usize,
}

/// Minimum weight of a message, because a small message can retain an entire read buffer.
const MIN_WEIGHT: usize = 4 << 10;

/// Capacity in bytes, equivalent to 16,384 small messages.
const CAPACITY_BYTES: usize = 64 << 20;

impl MessageQueue {
    /// Enqueues `item`, or returns `false` if the queue is full. Log and progress notifications may
    /// use only half of the capacity, so that they cannot displace a server request or a list
    /// change.
    ///
    /// `frame_size` is the size of the item's frame, all of which its params retain.
    pub(super) fn push(&mut self, item: Item, frame_size: usize) -> bool {
        let capacity = if is_droppable(&item) { CAPACITY_BYTES / 2 } else { CAPACITY_BYTES };
        let has_capacity = self.weight < capacity;
        if has_capacity {
            let weight = frame_size.max(MIN_WEIGHT);
            self.weight += weight;
            self.items.push_back((item, weight));
        }
        has_capacity
    }

    pub(super) fn pop(&mut self) -> Option<Item> {
        let (item, weight) = self.items.pop_front()?;
        self.weight -= weight;
        Some(item)
    }
}

/// Whether `item` can be dropped without stalling a consumer.
pub(super) fn is_droppable(item: &Item) -> bool {
    match item {
        Ok(Message::Notification(notification)) => {
            matches!(&*notification.method, method::PROGRESS | method::LOG)
        }
        Ok(_) => false,
        Err(_) => true,
    }
}
