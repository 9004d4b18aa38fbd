//! Response bodies that are compressed although the client did not request it.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use mcp_client::Client;

use crate::helpers::*;
use crate::mock::{
    MockConfig, MockServer, ResponseBuilder, TransportKind, build_text_result, for_each_config,
};

pub fn encode_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn encode_deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Encodes `bytes` as uncompressed meta-blocks (RFC 7932, section 9.2), which needs no encoder
/// crate.
pub fn encode_brotli(bytes: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    for (index, block) in bytes.chunks(1 << 16).enumerate() {
        let header = ((block.len() as u32 - 1) << 3 | 1 << 19) << u32::from(index == 0);
        stream.extend([&header.to_le_bytes()[..3], block].concat());
    }
    [stream, vec![0b11]].concat()
}

pub fn encode_zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn send_encoded_body(reply: ResponseBuilder, encoding: &str, body: Vec<u8>) -> ResponseBuilder {
    let is_sse = reply.server.config().transport == TransportKind::Events;
    let content_type = if is_sse { "text/event-stream" } else { "application/json" };
    reply.header("content-encoding", encoding).http_response(200, content_type, body)
}

pub fn build_framed_response(reply: &ResponseBuilder, text: &str) -> Vec<u8> {
    let response = reply.encode_response(build_text_result(text));
    match reply.server.config().transport {
        TransportKind::Events => format!("data: {response}\n\n").into(),
        _ => response.into(),
    }
}

#[tokio::test]
async fn common_content_encodings_are_decoded() {
    type Encode = fn(&[u8]) -> Vec<u8>;
    let encodings: [(&str, Encode); 9] = [
        ("gzip", encode_gzip),
        ("X-GZIP", encode_gzip),
        ("gzip", |bytes| [encode_gzip(&bytes[..9]), encode_gzip(&bytes[9..])].concat()),
        ("deflate", encode_deflate),
        ("br", encode_brotli),
        ("zstd", encode_zstd),
        ("zstd", |bytes| [encode_zstd(&bytes[..9]), encode_zstd(&bytes[9..])].concat()),
        ("gzip, br", |bytes| encode_brotli(&encode_gzip(bytes))),
        ("identity", <[u8]>::to_vec),
    ];
    let long_text: String = (0..15_000).map(|number| format!("{number} ")).collect();
    for (name, encode) in encodings {
        for_each_config(MockConfig::is_streamable, async |server| {
            let text = long_text.clone();
            server.on("tools/call", move |reply| {
                let body = encode(&build_framed_response(&reply, &text));
                send_encoded_body(reply, name, body)
            });
            assert!(add_row(&server.connect().await).await.unwrap() == long_text, "{name}");
        })
        .await;
    }
}

#[tokio::test]
async fn compressed_stream_is_decoded_incrementally() {
    for_each_config(
        |config| config.transport == TransportKind::Events,
        async |server| {
            server.on("tools/call", |reply| {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&build_framed_response(&reply, "early")).unwrap();
                encoder.flush().unwrap();
                send_encoded_body(reply, "gzip", Vec::new()).send_bytewise(encoder.get_ref()).hang()
            });
            assert_eq!(add_row(&server.connect().await).await.unwrap(), "early");
        },
    )
    .await;
}

#[tokio::test]
async fn zstd_stream_is_decoded_before_its_frame_ends() {
    for_each_config(
        |config| config.transport == TransportKind::Events,
        async |server| {
            server.on("tools/call", |reply| {
                let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
                encoder.write_all(&build_framed_response(&reply, &"ab".repeat(50_000))).unwrap();
                encoder.flush().unwrap();
                send_encoded_body(reply, "zstd", Vec::new()).send_bytewise(encoder.get_ref()).hang()
            });
            assert_eq!(add_row(&server.connect().await).await.unwrap().len(), 100_000);
        },
    )
    .await;
}

#[tokio::test]
async fn responses_of_an_injected_http_client_are_decoded() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json).in_memory()).await;
    server.on("tools/call", |reply| {
        let body = encode_gzip(&build_framed_response(&reply, "read"));
        send_encoded_body(reply, "gzip", body)
    });
    assert_eq!(add_row(&server.connect().await).await.unwrap(), "read");
}

#[tokio::test]
async fn unknown_or_corrupt_encoding_error_names_the_encoding() {
    for name in ["compress", "gzip", "br", "zstd"] {
        for_each_config(MockConfig::is_streamable, async |server| {
            server.on("tools/call", move |reply| send_encoded_body(reply, name, vec![0xff; 64]));
            assert_error_contains(add_row(&server.connect().await).await, &[name]);
        })
        .await;
    }
}

#[tokio::test]
async fn compressed_error_body_is_decoded() {
    for_each_config(MockConfig::is_http, async |server| {
        server.on("tools/call", |reply| {
            reply
                .status(403)
                .header("content-encoding", "gzip")
                .raw(encode_gzip(b"Blocked by policy"))
        });
        assert_error_contains(
            add_row(&server.connect().await).await,
            &["403", "Blocked by policy"],
        );
    })
    .await;
}

#[tokio::test]
async fn size_limit_applies_to_decoded_bytes() {
    let mebibyte = vec![b' '; 1 << 20];
    let bombs = [
        ("gzip", encode_gzip(&mebibyte).repeat(256)),
        ("zstd", encode_zstd(&mebibyte).repeat(256)),
        // 256 MiB of spaces.
        ("br", include_bytes!("spaces.br").to_vec()),
    ];
    for (name, bomb) in bombs {
        for_each_config(MockConfig::is_streamable, async |server| {
            let bomb = bomb.clone();
            server.on("tools/call", move |reply| send_encoded_body(reply, name, bomb.clone()));
            let client = server.connect_with(Client::builder().max_message_size(1 << 20)).await;
            assert_error_contains(add_row(&client).await, &["1 MiB"]);
        })
        .await;
    }
}
