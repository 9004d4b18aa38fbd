use mcp_core::__private::negotiation::{
    Negotiation, NegotiationAction, NegotiationEvent, RequestResult, VersionPolicy,
};
use mcp_core::{Era, Payload, RpcError, TransportError, TransportErrorKind, Version};
use proptest::prelude::*;
use serde_json::json;

use crate::seeded_config;

/// Parses a result specification: `ok:VERSION`, `-32022:VERSION`, an error code, or a transport
/// error.
fn parse_result(result_spec: &str) -> RequestResult {
    let transport_error = |kind| Err(TransportError::outcome_unknown(kind, result_spec));
    match result_spec.split_once(':').unwrap_or((result_spec, "")) {
        ("ok", "") => Ok(Ok(Payload::default())),
        ("ok", version) => Ok(Ok(Payload::encode(
            &json!({"supportedVersions": [version], "protocolVersion": version}),
        )
        .unwrap())),
        ("closed", _) => transport_error(TransportErrorKind::Closed),
        ("400", _) => transport_error(TransportErrorKind::Status),
        ("401", _) => transport_error(TransportErrorKind::Unauthorized),
        (code, "") => Ok(Err(RpcError::new(code.parse().unwrap(), "no"))),
        (code, version) => {
            Ok(Err(RpcError::new(code.parse().unwrap(), "no")
                .with_data(json!({"supported": [version]}))))
        }
    }
}

fn format_action(action: &NegotiationAction) -> String {
    match action {
        NegotiationAction::Probe(version) => format!("probe {version}"),
        NegotiationAction::Initialize(version) => format!("initialize {version}"),
        NegotiationAction::Reconnect(version) => format!("reconnect {version}"),
        NegotiationAction::Ping(_) => "ping".to_owned(),
        NegotiationAction::Wait => "wait".to_owned(),
        NegotiationAction::Negotiated(agreement) => format!("agreed {}", agreement.version),
        NegotiationAction::Failed(error) => format!("failed: {error}"),
    }
}

/// Runs a script of `event -> expected action` steps.
fn run_script(policy: VersionPolicy, script: &str) {
    let (mut negotiation, _) = Negotiation::start(policy);
    for line in script.split("; ") {
        let (event, expected) = line.split_once(" -> ").unwrap();
        let action = negotiation.advance(match event.split_once(' ') {
            Some(("probe", result_spec)) => NegotiationEvent::Probed(parse_result(result_spec)),
            Some(("ping", result_spec)) => NegotiationEvent::Pinged(parse_result(result_spec)),
            Some((_, result_spec)) => NegotiationEvent::Initialized(parse_result(result_spec)),
            None => NegotiationEvent::Timeout,
        });
        assert!(
            format_action(&action).starts_with(expected),
            "{script}\nat `{event}`: {}",
            format_action(&action)
        );
    }
}

#[test]
fn auto_policy_selects_the_version_that_the_server_supports() {
    for script in [
        "probe ok:2026-07-28 -> agreed 2026-07-28",
        "probe ok -> initialize 2025-11-25; init ok:2025-03-26 -> agreed 2025-03-26",
        "probe -32600 -> initialize; init ok:1999-01-01 -> failed: no common protocol version: the server supports 1999",
        "probe 400 -> initialize; init -32602:2024-11-05 -> initialize 2024-11-05; init ok -> agreed 2024-11-05",
        "probe 401 -> failed: 401",
        "probe -32020 -> failed",
        "probe ok:2025-06-18 -> initialize 2025-06-18",
        "probe -32022:2099-01-01 -> failed: no common",
        "probe -32022:2026-07-28 -> probe 2026-07-28; timeout -> wait; probe -32022:2026-07-28 -> failed",
        "probe 400 -> initialize; init -32022:2026-07-28 -> probe; probe ok:2026-07-28 -> agreed 2026",
        "probe closed -> reconnect 2025-11-25; init closed -> failed: closed",
        "probe -32601 -> initialize; init closed -> reconnect; init ok -> agreed 2025-11-25",
        "timeout -> ping; ping ok -> initialize; timeout -> wait; init ok -> agreed 2025-11-25",
        "timeout -> ping; ping ok -> initialize; probe -32601 -> wait; init ok -> agreed 2025-11-25",
        "timeout -> ping; ping ok -> initialize; probe ok:2026-07-28 -> wait; init -32601 -> agreed 2026-07-28",
        "timeout -> ping; ping ok -> initialize; probe ok:2026-07-28 -> wait; init ok -> reconnect 2026-07-28; timeout -> wait; probe ok:2026-07-28 -> agreed 2026-07-28",
        "timeout -> ping; timeout -> wait; probe ok:2026-07-28 -> agreed 2026-07-28",
        "timeout -> ping; probe -32601 -> initialize; ping ok -> wait; init ok -> agreed 2025-11-25",
        "timeout -> ping; ping -32601 -> wait; probe ok:2026-07-28 -> agreed 2026-07-28",
        "timeout -> ping; ping -32600 -> wait; timeout -> initialize",
        "timeout -> ping; timeout -> wait; timeout -> wait; timeout -> wait; timeout -> initialize",
        "timeout -> ping; ping ok -> initialize; probe ok:2026-07-28 -> wait; timeout -> agreed 2026-07-28",
        "timeout -> ping; ping ok -> initialize; probe ok:2026-07-28 -> wait; init closed -> reconnect 2026-07-28; timeout -> wait; probe ok:2026-07-28 -> agreed 2026-07-28",
        "timeout -> ping; ping ok -> initialize; init -32601 -> wait; probe ok:2026-07-28 -> agreed 2026-07-28",
        "timeout -> ping; ping ok -> initialize; init -32603 -> wait; timeout -> failed: the server rejected the handshake",
    ] {
        run_script(VersionPolicy::Auto, script);
    }
}

#[test]
fn pinned_policy_never_falls_back() {
    run_script(VersionPolicy::Era(Era::Modern), "timeout -> wait; probe -32601 -> failed");
    run_script(VersionPolicy::Era(Era::Legacy), "init -32022:2026-07-28 -> failed: no common");
    run_script(
        VersionPolicy::Version(Version::V2025_06_18),
        "init ok:2025-03-26 -> failed: no common",
    );
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 4000, ..seeded_config() })]

    #[test]
    fn negotiation_terminates_within_five_requests(
        policy in prop::sample::select(&[VersionPolicy::Auto, VersionPolicy::Era(Era::Modern), VersionPolicy::Era(Era::Legacy)]),
        events in prop::collection::vec((any::<[bool; 2]>(), "closed|400|ok|-32601|-32020|(ok|-32022|-32602):(2026-07-28|2025-06-18|1)"), 6),
    ) {
        let (mut negotiation, mut action) = Negotiation::start(policy);
        let (mut pending, mut request_count) = ([false; 2], 0);
        let mut events = events.iter().flat_map(|([timeout, prefer_probe], result_spec)| {
            timeout.then_some(None).into_iter().chain([Some((*prefer_probe, result_spec))])
        });
        loop {
            request_count += usize::from(!matches!(action, NegotiationAction::Ping(_) | NegotiationAction::Wait | NegotiationAction::Negotiated(_) | NegotiationAction::Failed(_)));
            match action {
                NegotiationAction::Probe(_) => prop_assert!(!std::mem::replace(&mut pending[0], true)),
                NegotiationAction::Initialize(_) => prop_assert!(!std::mem::replace(&mut pending[1], true)),
                NegotiationAction::Reconnect(version) => pending = [version.is_modern(), !version.is_modern()],
                NegotiationAction::Ping(_) | NegotiationAction::Wait => prop_assert!(pending.contains(&true), "waiting with no pending request"),
                NegotiationAction::Negotiated(_) | NegotiationAction::Failed(_) => break,
            }
            prop_assert!(request_count <= 5);
            let event = match action {
                NegotiationAction::Ping(_) => None,
                _ => events.next().expect("negotiation did not terminate"),
            };
            action = negotiation.advance(match event {
                None if matches!(action, NegotiationAction::Ping(_)) => NegotiationEvent::Pinged(parse_result("ok")),
                None => NegotiationEvent::Timeout,
                Some((prefer_probe, result_spec)) if pending[0] && (prefer_probe || !pending[1]) => {
                    pending[0] = false;
                    NegotiationEvent::Probed(parse_result(result_spec))
                }
                Some((_, result_spec)) => {
                    pending[1] = false;
                    NegotiationEvent::Initialized(parse_result(result_spec))
                }
            });
        }
    }
}
