//! The HTTP client's limits on compressed bodies, redirects, error bodies and idle connections.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::try_join_all;
use mcp_client::Client;
use mcp_http::HyperClient;

use crate::decoding_limits::{build_paused_runtime, measure_peak_memory};
use crate::encodings::{
    build_framed_response, encode_brotli, encode_deflate, encode_gzip, encode_zstd,
    send_encoded_body,
};
use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, for_each_config};

const MAX_MESSAGE_SIZE: usize = 1 << 18;

async fn connect_with_size_limit(server: &MockServer) -> Client {
    server.connect_with(Client::builder().max_message_size(MAX_MESSAGE_SIZE)).await
}

#[tokio::test]
async fn compressed_message_has_the_same_size_limit() {
    type Encode = fn(&[u8]) -> Vec<u8>;
    let encodings: [(&str, Encode); 5] = [
        ("gzip", encode_gzip),
        ("deflate", encode_deflate),
        ("br", encode_brotli),
        ("zstd", encode_zstd),
        ("zstd, gzip", |bytes| encode_gzip(&encode_zstd(bytes))),
    ];
    for (name, encode) in encodings {
        for_each_config(
            |config| config.modern && config.is_streamable(),
            async |server| {
                let client = connect_with_size_limit(&server).await;
                let call = async |length: usize| {
                    server.on("tools/call", move |reply| {
                        let body = encode(&build_framed_response(&reply, &"x".repeat(length)));
                        send_encoded_body(reply, name, body)
                    });
                    add_row(&client).await.map(|text| text.len())
                };
                assert_eq!(
                    call(MAX_MESSAGE_SIZE - 200).await.unwrap(),
                    MAX_MESSAGE_SIZE - 200,
                    "{name}"
                );
                assert_error_contains(call(MAX_MESSAGE_SIZE).await, &["max_message_size"]);
            },
        )
        .await;
    }
}

#[tokio::test]
async fn at_most_two_encoding_layers_are_decoded() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json).in_memory()).await;
    let client = server.connect().await;
    let call = async |layers: usize| {
        server.on("tools/call", move |reply| {
            let body = (0..layers)
                .fold(build_framed_response(&reply, "read"), |body, _| encode_gzip(&body));
            send_encoded_body(reply, &vec!["gzip"; layers].join(","), body)
        });
        add_row(&client).await
    };
    assert_eq!(call(2).await.unwrap(), "read");
    for layers in [3, 200] {
        assert_error_contains(call(layers).await, &["Content-Encoding", "2 layers"]);
    }
}

/// 256 MiB of spaces in large-window Brotli, whose header declares a 1 GiB window.
fn build_large_window_brotli() -> Vec<u8> {
    let header = [(0x11, 8), (30, 6)];
    // 16 MiB, prefix codes of one symbol each, and one command that inserts that many literals.
    let length = [(0, 1), (2, 2), (0xff_ffff, 24), (0, 14)];
    let codes = [(1, 4), (32, 8), (1, 4), (504, 10), (1, 4), (0, 8)];
    let block = [&length[..], &codes, &[((1 << 24) - 22_594, 24)]].concat();
    let fields: Vec<(u32, u32)> = [&header[..], &block.repeat(16), &[(0b11, 2)]].concat();
    let bits =
        fields.iter().flat_map(|&(value, width)| (0..width).map(move |shift| value >> shift & 1));
    let bits: Vec<_> = bits.collect();
    bits.chunks(8).map(|byte| byte.iter().rfold(0, |sum, bit| sum << 1 | *bit as u8)).collect()
}

/// 256 MiB of spaces as RLE blocks in one Zstandard frame with a 128 MiB window.
fn build_large_window_zstd() -> Vec<u8> {
    let blocks = [0x02, 0, 0x10, b' '].repeat(2047);
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3][..], &blocks, &[0x03, 0, 0x10, b' ']].concat()
}

#[test]
fn large_decoder_window_cannot_bypass_the_size_limit() {
    let bombs = [("br", build_large_window_brotli()), ("zstd", build_large_window_zstd())];
    let results = bombs.map(|(name, bomb)| {
        let runtime = build_paused_runtime();
        let server = runtime
            .block_on(MockServer::start(MockConfig::modern(TransportKind::Json).in_memory()));
        server.on("tools/call", move |reply| send_encoded_body(reply, name, bomb.clone()));
        let client = runtime.block_on(connect_with_size_limit(&server));
        let (result, peak_bytes) = measure_peak_memory(|| runtime.block_on(add_row(&client)));
        (result.unwrap_err().to_string().contains(&format!("not valid {name}")), peak_bytes)
    });
    assert!(
        results.iter().all(|&(names_encoding, peak_bytes)| names_encoding && peak_bytes < 1 << 20),
        "{results:?}"
    );
}

#[tokio::test]
async fn decoding_empty_blocks_yields_to_other_tasks() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json).in_memory()).await;
    server.on("tools/call", |reply| {
        let body = encode_gzip(&build_framed_response(&reply, "read"));
        let empty_blocks = [0, 0, 0, 0xff, 0xff].repeat(200_000);
        send_encoded_body(reply, "gzip", [&body[..10], &empty_blocks, &body[10..]].concat())
    });
    let (client, poll_count) = (server.connect().await, Arc::new(AtomicUsize::new(0)));
    let task_poll_count = poll_count.clone();
    tokio::spawn(async move {
        while task_poll_count.fetch_add(1, SeqCst) < 1000 {
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(add_row(&client).await.unwrap(), "read");
    assert!(poll_count.load(SeqCst) > 50, "{poll_count:?}");
}

#[tokio::test]
async fn at_most_five_redirects_are_followed() {
    for (redirect_count, succeeds) in [(5, true), (6, false), (1000, false)] {
        let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
        server.on("tools/call", move |reply| match reply.nth {
            nth if nth > redirect_count => reply.default_response(),
            nth => reply.status(307).header("location", format!("/mcp?hop={nth}")),
        });
        assert_eq!(add_row(&server.connect().await).await.is_ok(), succeeds);
        assert_eq!(server.count_requests("tools/call"), 6);
    }
}

#[tokio::test(start_paused = true)]
async fn error_body_read_is_limited_to_64_kib_and_one_second() {
    const ERROR: &str = r#"{"jsonrpc":"2.0","error":{"code":-32603,"message":"internal failure"}}"#;
    let max_padding = (64 << 10) - ERROR.len();
    for (padding, delay_ms, is_read) in
        [(max_padding, 0, true), (16 << 20, 0, false), (1, 990, true), (1, 3_600_000, false)]
    {
        let server = MockServer::start(MockConfig::modern(TransportKind::Json).in_memory()).await;
        server.on("tools/call", move |reply| {
            reply
                .http_response(500, "application/json", " ".repeat(padding))
                .delay(millis(delay_ms))
                .raw(ERROR)
        });
        let error = assert_error_contains(add_row(&server.connect().await).await, &["500"]);
        assert_eq!(error.to_string().contains("internal failure"), is_read, "{padding} {delay_ms}");
    }
}

#[tokio::test]
async fn pool_keeps_at_most_256_idle_connections() {
    // This process holds both ends of each connection, and may be limited to 1,024 file
    // descriptors.
    const BURST_SIZE: usize = 280;
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let http_client = HyperClient::builder().idle_timeout(secs(600)).build().unwrap();
    let client = Client::connect(server.http().http_client(http_client)).await.unwrap();
    client.list_tools().await.unwrap();
    server.on("tools/call", |reply| {
        let burst_end = reply.nth.next_multiple_of(BURST_SIZE);
        reply.wait_for_request("tools/call", burst_end).default_response()
    });
    for _ in 0..2 {
        try_join_all((0..BURST_SIZE).map(|_| add_row(&client))).await.unwrap();
    }
    let connection_ids: HashSet<_> =
        server.find_requests("tools/call").iter().map(|call| call.connection).collect();
    assert_eq!(connection_ids.len(), 2 * BURST_SIZE - 256);
}
