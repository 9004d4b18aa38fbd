//! Decoding of `Content-Encoding`. The client never requests compression, but some CDNs apply it
//! anyway.

use std::io::{self, Write};

use brotli_decompressor::BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW;
use brotli_decompressor::DecompressorWriter;
use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures_util::{TryStreamExt, stream};
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use mcp_core::__private::sanitize_for_display;
use mcp_core::TransportError;
use mcp_core::http_client::HttpBody;

use crate::client::error;

/// Input is decoded in chunks of this size, so that the reader's size limit stops a decompression
/// bomb early.
const INPUT_CHUNK_BYTES: usize = 8 * 1024;

/// A server applies one encoding, and a misconfigured proxy may apply a second.
const MAX_LAYERS: usize = 2;

/// The zstd window size that RFC 9659 requires every client to accept. A decoder allocates its
/// window up front, so a larger window must be within the size limit.
const ZSTD_WINDOW_BYTES: usize = 8 << 20;

/// Decodes the body of `response` incrementally. Each decoding step may produce at most `limit`
/// bytes.
pub(super) fn decode_response(
    mut response: Response<HttpBody>,
    limit: usize,
) -> Response<HttpBody> {
    if !response.headers().contains_key(CONTENT_ENCODING) {
        return response;
    }
    let values = response.headers().get_all(CONTENT_ENCODING).iter();
    let encodings = values.map(|value| String::from_utf8_lossy(value.as_bytes()));
    let encodings = encodings.collect::<Vec<_>>().join(",").to_ascii_lowercase();
    let layers = encodings.rsplit(',').map(str::trim);
    // Some servers put a charset in this header by mistake. Treat it as no encoding.
    let layers =
        layers.filter(|name| !matches!(*name, "" | "identity" | "utf-8" | "utf8" | "none"));
    for (depth, name) in layers.enumerate() {
        match Decoder::new(name, limit).filter(|_| depth < MAX_LAYERS) {
            Some(decoder) => {
                response = response.map(|body| decoder.into_stream(body, name.to_owned()))
            }
            // For an error response, report the status even if the body cannot be decoded.
            None if !response.status().is_success() => return response,
            // Fail only if the body is read: that of an acknowledgement is discarded.
            None => {
                let error = error::malformed(format!(
                    "the response has Content-Encoding {:?}; \
                     only gzip, deflate, br and zstd are supported, in {MAX_LAYERS} layers at most",
                    sanitize_for_display(encodings.as_bytes())
                ));
                return response.map(|_| Box::pin(stream::iter([Err(error)])) as _);
            }
        }
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    response.headers_mut().remove(CONTENT_ENCODING);
    response
}

enum Decoder {
    Gzip(MultiGzDecoder<LimitedBuffer>),
    Deflate(ZlibDecoder<LimitedBuffer>),
    Brotli(Box<DecompressorWriter<LimitedBuffer>>),
    Zstd(zstd::stream::write::Decoder<'static, LimitedBuffer>),
}

impl Decoder {
    fn new(name: &str, limit: usize) -> Option<Self> {
        let sink = || LimitedBuffer { bytes: Vec::new(), limit };
        Some(match name {
            "gzip" | "x-gzip" => Self::Gzip(MultiGzDecoder::new(sink())),
            "deflate" => Self::Deflate(ZlibDecoder::new(sink())),
            "br" => {
                let mut decoder = Box::new(DecompressorWriter::new(sink(), INPUT_CHUNK_BYTES));
                // The large-window extension is not part of `br`, and buffers up to 1 GiB of output
                // that is not counted against `limit`.
                decoder.set_parameter(BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                Self::Brotli(decoder)
            }
            "zstd" => {
                let mut decoder = zstd::stream::write::Decoder::new(sink()).ok()?;
                decoder.window_log_max(limit.clamp(ZSTD_WINDOW_BYTES, 1 << 30).ilog2()).ok()?;
                Self::Zstd(decoder)
            }
            _ => return None,
        })
    }

    fn into_stream(self, body: HttpBody, name: String) -> HttpBody {
        let state = Some((self, body, Bytes::new(), name));
        Box::pin(stream::try_unfold(state, |state| async move {
            let Some((mut decoder, mut body, mut input, name)) = state else { return Ok(None) };
            let mut is_eof = false;
            while !is_eof && decoder.output().bytes.is_empty() {
                let result = if input.is_empty() {
                    let next = body.try_next().await?;
                    is_eof = next.is_none();
                    input = next.unwrap_or_default();
                    if is_eof { decoder.finish() } else { Ok(()) }
                } else {
                    decoder.write(&input.split_to(input.len().min(INPUT_CHUNK_BYTES)))
                };
                result.map_err(|error| match error.kind() {
                    io::ErrorKind::FileTooLarge => {
                        TransportError::too_large(decoder.output().limit)
                    }
                    _ => {
                        error::malformed(format!("the response body is not valid {name}: {error}"))
                    }
                })?;
                // Input that produces no output never reaches the size limit, so yield to let
                // timeouts fire.
                if !input.is_empty() && decoder.output().bytes.is_empty() {
                    tokio::task::yield_now().await;
                }
            }
            let output = Bytes::from(std::mem::take(&mut decoder.output().bytes));
            Ok(Some((output, (!is_eof).then_some((decoder, body, input, name)))))
        }))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        };
        writer.write_all(bytes)?;
        writer.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(decoder) => decoder.try_finish(),
            Self::Deflate(decoder) => decoder.try_finish(),
            Self::Brotli(decoder) => decoder.close(),
            Self::Zstd(decoder) => decoder.do_finish(),
        }
    }

    fn output(&mut self) -> &mut LimitedBuffer {
        match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
        }
    }
}

struct LimitedBuffer {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for LimitedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.limit - self.bytes.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
