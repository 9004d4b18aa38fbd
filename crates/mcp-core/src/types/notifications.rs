//! Notification params and subscription filters.

use super::{wire_enum, wire_object};
use crate::{Json, RequestId};

wire_object! {
    /// The params of `notifications/progress`.
    pub struct Progress {
        /// The progress token from the request.
        required "progressToken" token: RequestId,
        /// The amount of work completed. It increases monotonically.
        required "progress" progress: f64,
        /// The total amount of work, if known.
        hint "total" total: Option<f64>,
        /// A description of the current operation.
        hint "message" message: Option<String>,
    }

    /// The params of `notifications/message`: a server log entry.
    pub struct LogMessage {
        /// The severity.
        required "level" level: LogLevel,
        /// The name of the logger.
        hint "logger" logger: Option<String>,
        /// A string, or any other JSON.
        required "data" data: Json,
    }

    /// The params of `notifications/cancelled`.
    pub struct Cancelled {
        /// The id of the request to cancel.
        optional "requestId" request_id: Option<RequestId>,
        /// The reason for the cancellation.
        hint "reason" reason: Option<String>,
    }

    /// The notifications that `subscriptions/listen` requests, or that the server acknowledges.
    pub struct SubscriptionFilter {
        /// Changes to the list of tools.
        optional "toolsListChanged" tools_list_changed: Option<bool>,
        /// Changes to the list of prompts.
        optional "promptsListChanged" prompts_list_changed: Option<bool>,
        /// Changes to the list of resources.
        optional "resourcesListChanged" resources_list_changed: Option<bool>,
        /// Updates of the resources with these URIs.
        optional "resourceSubscriptions" resource_subscriptions: Option<Vec<String>>,
        /// Changes to these tasks.
        optional "taskIds" task_ids: Option<Vec<String>>,
    }
}

wire_enum! {
    /// The severity levels of RFC 5424. More severe levels compare greater.
    #[derive(Copy, PartialOrd, Ord)]
    pub enum LogLevel {
        /// Detail for debugging.
        Debug = "debug",
        /// Normal operation.
        #[default]
        Info = "info",
        /// A normal but significant condition.
        Notice = "notice",
        /// A potential problem.
        Warning = "warning",
        /// An operation failed.
        Error = "error",
        /// A component failed.
        Critical = "critical",
        /// Immediate action is required.
        Alert = "alert",
        /// The system is unusable.
        Emergency = "emergency",
    }
}
