//! Message serialization.

use bytes::Bytes;
use serde::Serialize;

use super::{Frame, Message, Payload, RequestId, Response, RpcError};

const ENVELOPE_PREFIX: &[u8] = br#"{"jsonrpc":"2.0""#;
const RESULT_KEY: &[u8] = br#","result":"#;

impl Message {
    /// Appends the message to `out` as single-line JSON, without a line terminator.
    ///
    /// A received payload is [validated](Payload::validate) first, so a peer cannot inject envelope
    /// fields. A malformed result is written as an error response, and malformed params as `null`.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(ENVELOPE_PREFIX);
        match self {
            Self::Request(request) => {
                write_id(out, &request.id);
                write_method_and_params(out, &request.method, &request.params);
            }
            Self::Notification(notification) => {
                write_method_and_params(out, &notification.method, &notification.params)
            }
            Self::Response(response) => {
                match &response.id {
                    Some(id) => write_id(out, id),
                    None => out.extend_from_slice(br#","id":null"#),
                }
                match &response.outcome {
                    Ok(result) => {
                        if let Err(cause) = write_payload(out, RESULT_KEY, result) {
                            write_error(
                                out,
                                &RpcError::internal(format!("the result is malformed: {cause}")),
                            );
                        }
                    }
                    Err(error) => write_error(out, error),
                }
            }
        }
        out.push(b'}');
    }

    /// Serializes the message as single-line JSON.
    pub fn to_bytes(&self) -> Bytes {
        let mut out = Vec::with_capacity(self.size_hint());
        self.write_to(&mut out);
        out.into()
    }

    /// Serializes the message into three chunks, some of which may be empty, to avoid copying a
    /// large result.
    #[doc(hidden)]
    pub fn into_chunks(self) -> [Bytes; 3] {
        /// Below this size, one copy is cheaper than writing several chunks.
        const ZERO_COPY_MIN_BYTES: usize = 32 << 10;
        match self {
            Self::Response(Response { id: Some(id), outcome: Ok(result) })
                if result.is_checked() && result.as_bytes().len() >= ZERO_COPY_MIN_BYTES =>
            {
                let mut head = ENVELOPE_PREFIX.to_vec();
                write_id(&mut head, &id);
                head.extend_from_slice(RESULT_KEY);
                [head.into(), result.into_bytes(), Bytes::from_static(b"}")]
            }
            message => [message.to_bytes(), Bytes::new(), Bytes::new()],
        }
    }

    /// Returns the approximate serialized size in bytes.
    pub fn size_hint(&self) -> usize {
        const ENVELOPE_BYTES: usize = 96;
        ENVELOPE_BYTES
            + match self {
                Self::Request(request) => request.params.as_bytes().len(),
                Self::Notification(notification) => notification.params.as_bytes().len(),
                Self::Response(response) => {
                    response.outcome.as_ref().map_or(0, |result| result.as_bytes().len())
                }
            }
    }
}

impl Frame {
    /// Appends the frame to `out` as single-line JSON. An invalid batch entry is written as its
    /// error response.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        match self {
            Self::One(message) => message.write_to(out),
            Self::Batch(entries) => {
                out.push(b'[');
                for (index, entry) in entries.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    match entry {
                        Ok(message) => message.write_to(out),
                        Err(error) => Message::from(error.to_response()).write_to(out),
                    }
                }
                out.push(b']');
            }
        }
    }
}

fn write_id(out: &mut Vec<u8>, id: &RequestId) {
    out.extend_from_slice(br#","id":"#);
    id.write_to(out);
}

fn write_method_and_params(out: &mut Vec<u8>, method: &str, params: &Payload) {
    out.extend_from_slice(br#","method":"#);
    write_json(out, method);
    if !params.is_absent() && write_payload(out, br#","params":"#, params).is_err() {
        out.extend_from_slice(br#","params":null"#);
    }
}

fn write_error(out: &mut Vec<u8>, error: &RpcError) {
    out.extend_from_slice(br#","error":"#);
    write_json(out, error);
}

fn write_payload(out: &mut Vec<u8>, key: &[u8], payload: &Payload) -> Result<(), crate::JsonError> {
    if !payload.is_checked() {
        return write_payload(out, key, &payload.clone().validate()?);
    }
    out.extend_from_slice(key);
    out.extend_from_slice(payload.as_bytes());
    Ok(())
}

/// Appends `value`, which must be a string or an error; serializing those to memory cannot fail.
pub(super) fn write_json<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    let _ = serde_json::to_writer(out, value);
}
