//! Identifies Base64 data by its bytes. A provider rejects a whole request for one image that is
//! mislabeled, malformed or too large.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

/// Anthropic's limits for one image, the lowest among the providers. The size is that of the Base64.
const MAX_IMAGE_BYTES: usize = 5 << 20;
const MAX_IMAGE_DIMENSION: usize = 8000;

pub(crate) const OVER_SIZE_LIMIT: &str = "it is over the size limit";
pub(crate) const UNSUPPORTED_TYPE: &str = "the model cannot read it";

/// An image, a PDF document or an audio clip, with the media type of its bytes.
pub(crate) struct Media<'a> {
    pub mime_type: &'static str,
    /// Standard Base64, with padding.
    pub data: Cow<'a, str>,
}

impl Media<'_> {
    pub fn is_image(&self) -> bool {
        self.mime_type.starts_with("image/")
    }
}

pub(crate) enum Blob<'a> {
    Media(Media<'a>),
    Text(String),
}

/// Decodes and identifies `data`, or returns the reason why no model can receive it.
pub(crate) fn identify_blob<'a>(
    declared_type: &str,
    data: &'a str,
) -> Result<Blob<'a>, Cow<'static, str>> {
    let (bytes, data) = decode_base64(data).ok_or("its data is not valid Base64")?;
    let declared_type = declared_type.trim().to_ascii_lowercase();
    let is_textual = is_textual_type(&declared_type);
    // Text can start with a short signature, such as `GIF` or `ID3`.
    let is_plain_text = || str::from_utf8(&bytes).is_ok_and(has_no_control_characters);
    let detected_type = infer::get(&bytes).map(|detected| detected.mime_type());
    let mime_type = match detected_type {
        Some("application/pdf") => "application/pdf",
        _ if is_textual && is_plain_text() => return Ok(decode_text(&declared_type, &bytes)),
        // The image formats that providers with vision support.
        Some(image_type @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp")) => {
            check_image(&bytes, data.len())?;
            image_type
        }
        Some("audio/x-wav") => "audio/wav",
        Some("audio/x-flac") => "audio/flac",
        Some("audio/x-aiff") => "audio/aiff",
        Some("audio/m4a") => "audio/mp4",
        Some("audio/opus") => "audio/ogg",
        Some(audio_type @ ("audio/mpeg" | "audio/ogg" | "audio/aac")) if !is_textual => audio_type,
        _ => {
            let is_media = ["image/", "audio/", "video/", "application/pdf"]
                .iter()
                .any(|prefix| declared_type.starts_with(prefix));
            return match (is_textual || !is_media && is_plain_text()) && !bytes.is_empty() {
                true => match decode_text(&declared_type, &bytes) {
                    Blob::Text(text) if text.contains('\0') => Err(UNSUPPORTED_TYPE.into()),
                    text => Ok(text),
                },
                false => Err(UNSUPPORTED_TYPE.into()),
            };
        }
    };
    Ok(Blob::Media(Media { mime_type, data }))
}

/// Formats the notice that replaces Base64 `data`.
pub(crate) fn format_omission_notice(mime_type: &str, data: &str, reason: &str) -> String {
    let mime_type = mcp_core::__private::sanitize_for_display(mime_type.as_bytes());
    format!("[Not shown: {} bytes of {mime_type}; {reason}]", compute_decoded_size(data))
}

pub(crate) fn compute_decoded_size(data: &str) -> usize {
    data.trim_end_matches('=').len() * 3 / 4
}

/// The longer side of a Base64 image in pixels, if its header is near the start.
#[cfg(feature = "generate")]
pub(crate) fn read_max_dimension(data: &str) -> Option<usize> {
    [1 << 10, 1 << 18].into_iter().find_map(|prefix_length: usize| {
        let prefix = &data.as_bytes()[..data.len().min(prefix_length)];
        let size = imagesize::blob_size(&STANDARD.decode(prefix).ok()?).ok()?;
        Some(size.width.max(size.height))
    })
}

fn check_image(bytes: &[u8], encoded_size: usize) -> Result<(), Cow<'static, str>> {
    let size = imagesize::blob_size(bytes).ok().filter(|size| size.width.min(size.height) > 0);
    let imagesize::ImageSize { width, height } = size.ok_or("its header is corrupt")?;
    if width.max(height) > MAX_IMAGE_DIMENSION {
        return Err(format!(
            "it has {width}x{height} pixels, and the limit is {MAX_IMAGE_DIMENSION} per side"
        )
        .into());
    }
    if encoded_size > MAX_IMAGE_BYTES { Err(OVER_SIZE_LIMIT.into()) } else { Ok(()) }
}

/// Returns the bytes and their standard encoding. Servers also send data URLs, line breaks, the
/// URL-safe alphabet and no padding.
fn decode_base64(data: &str) -> Option<(Vec<u8>, Cow<'_, str>)> {
    if let Ok(bytes) = STANDARD.decode(data) {
        return Some((bytes, data.into()));
    }
    let payload = data.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    let symbols = payload.map_or(data, |(_, payload)| payload).bytes();
    let symbols =
        symbols.filter(|symbol| !symbol.is_ascii_whitespace()).map(|symbol| match symbol {
            b'-' => b'+',
            b'_' => b'/',
            symbol => symbol,
        });
    let mut symbols: Vec<u8> = symbols.collect();
    while symbols.pop_if(|symbol| *symbol == b'=').is_some() {}
    let bytes = STANDARD_NO_PAD.decode(symbols).ok()?;
    let data = STANDARD.encode(&bytes);
    Some((bytes, data.into()))
}

fn is_textual_type(mime_type: &str) -> bool {
    let essence = mime_type.split(';').next().unwrap_or_default().trim_end();
    let format = essence.rsplit(['/', '+', '-']).next().unwrap_or_default();
    essence.starts_with("text/")
        || mime_type.contains("charset=") && !essence.starts_with("audio/")
        || matches!(format, "json" | "ndjson" | "xml" | "yaml" | "csv")
}

fn has_no_control_characters(text: &str) -> bool {
    !text.bytes().any(|byte| byte < b' ' && !byte.is_ascii_whitespace() && byte != 0x1b)
}

/// Decodes by the byte order mark, else by the `charset` parameter, else as UTF-8.
#[cfg(feature = "generate")]
fn decode_text(mime_type: &str, bytes: &[u8]) -> Blob<'static> {
    let charset = mime_type.split(';').find_map(|part| part.trim().strip_prefix("charset="));
    let encoding = charset
        .and_then(|label| encoding_rs::Encoding::for_label(label.trim_matches('"').as_ref()));
    Blob::Text(encoding.unwrap_or(encoding_rs::UTF_8).decode(bytes).0.into_owned())
}

/// A program with no model does not compile the tables of other encodings.
#[cfg(not(feature = "generate"))]
fn decode_text(_: &str, bytes: &[u8]) -> Blob<'static> {
    Blob::Text(String::from_utf8_lossy(bytes).into_owned())
}
