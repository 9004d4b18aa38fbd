//! The benchmark cases.

use serde_json::{Value, json};

/// One line of the report.
#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub unit: &'static str,
    pub topology: Topology,
    /// The `Job` fields that every process of the row receives.
    pub job: Value,
    pub implementations: Vec<&'static str>,
    /// The minimum target for the fastest peer's cost divided by ours.
    pub goal: Option<f64>,
}

/// Which processes communicate, and which one is measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Topology {
    /// The measured client calls the stub server.
    Client,
    /// The baseline client calls the measured server.
    Server,
    /// The baseline client calls the stub server through the measured gateway.
    Gateway,
}

pub const CPU_UNIT: &str = "µs of CPU";
const CLIENTS: &[&str] = &["ours", "rmcp", "turbomcp", "pmcp", "baseline"];
/// Excludes the baseline, which supports only 2026-07-28 with JSON responses and no TLS.
const LIBRARIES: &[&str] = &["ours", "rmcp", "turbomcp", "pmcp"];
const SERVERS: &[&str] = &["ours", "rmcp", "baseline"];

fn build_row(
    name: String,
    topology: Topology,
    implementations: &[&'static str],
    job: Value,
) -> Row {
    Row {
        name,
        unit: CPU_UNIT,
        topology,
        job,
        implementations: implementations.to_vec(),
        goal: None,
    }
}

pub fn build_rows() -> Vec<Row> {
    let transports = [("stdio", false), ("HTTP", true)];
    let mut rows = Vec::new();
    for ((transport, http), goals) in
        transports.into_iter().zip([[1.2, 4.0, 1.2, 10.0, 4.0], [1.5, 2.0, 1.5, 10.0, 4.0]])
    {
        let workloads = [
            ("small call", "small", 1),
            ("64 in flight", "small", 64),
            ("1 MiB of text", "text", 1),
            ("2,500 rows as JSON", "rows", 1),
            ("list of 200 tools", "list", 1),
        ];
        rows.extend(workloads.into_iter().zip(goals).map(|((name, workload, in_flight), goal)| {
            let job = json!({"http": http, "workload": workload, "in_flight": in_flight});
            Row {
                goal: Some(goal),
                ..build_row(format!("client: {transport}, {name}"), Topology::Client, CLIENTS, job)
            }
        }));
    }
    for ((transport, http), goal) in transports.into_iter().zip([15.0, 2.3]) {
        let build_server_row = |name, job| {
            build_row(format!("serving: {transport}, {name}"), Topology::Server, SERVERS, job)
        };
        rows.push(Row {
            goal: Some(goal),
            ..build_server_row("64 in flight", json!({"http": http, "in_flight": 64}))
        });
        rows.push(build_server_row("small call", json!({"http": http})));
        rows.push(build_server_row(
            "1 MiB each way",
            json!({"http": http, "workload": "large_echo"}),
        ));
    }
    for (transport, http) in transports {
        rows.extend(
            [
                ("1 MiB image", CLIENTS, json!({"http": http, "workload": "image"})),
                (
                    "2,500 rows into a struct",
                    CLIENTS,
                    json!({"http": http, "workload": "typed_rows"}),
                ),
                ("legacy era", LIBRARIES, json!({"http": http, "legacy": true})),
                (
                    "two cores, 64 in flight",
                    CLIENTS,
                    json!({"http": http, "threaded": true, "in_flight": 64}),
                ),
            ]
            .map(|(name, implementations, job)| {
                build_row(
                    format!("more: {transport}, {name}"),
                    Topology::Client,
                    implementations,
                    job,
                )
            }),
        );
    }
    rows.extend(
        [
            ("SSE replies", json!({"http": true, "sse": true})),
            ("SSE replies, 1 MiB of text", json!({"http": true, "sse": true, "workload": "text"})),
            ("TLS", json!({"http": true, "tls": true})),
        ]
        .map(|(name, job)| {
            build_row(format!("more: HTTP, {name}"), Topology::Client, LIBRARIES, job)
        }),
    );
    for (transport, http) in transports {
        rows.extend(
            [
                ("small call", "small", 1),
                ("64 in flight", "small", 64),
                ("1 MiB of text", "text", 1),
            ]
            .map(|(name, workload, in_flight)| {
                let job = json!({"http": http, "workload": workload, "in_flight": in_flight});
                let implementations: &[_] = if http { &["ours", "baseline"] } else { &["ours"] };
                build_row(
                    format!("gateway: {transport}, {name}"),
                    Topology::Gateway,
                    implementations,
                    job,
                )
            }),
        );
        let idle = json!({"http": http, "role": "idle", "size": 100});
        let idle = build_row(
            format!("memory: {transport}, idle connection"),
            Topology::Client,
            &["ours", "rmcp"],
            idle,
        );
        rows.push(Row { unit: "KiB", goal: Some(2.0), ..idle });
        let soak = json!({"http": http, "role": "soak", "in_flight": 64});
        let soak = build_row(
            format!("memory: {transport}, growth over a million calls"),
            Topology::Client,
            &["ours"],
            soak,
        );
        rows.push(Row { unit: "KiB", ..soak });
    }
    rows.extend([(1, "text"), (10, "huge_text")].map(|(size, workload)| {
        let name = format!("feature: result of {size} MiB of text");
        build_row(name, Topology::Client, &["ours", "baseline"], json!({"workload": workload}))
    }));
    for (name, feature, sizes) in [
        ("loop step, {} tools", "step", &[10, 100, 1000, 10_000][..]),
        ("schema conversion, {} tools", "convert", &[100, 1000]),
        ("tool search, {} tools", "search", &[500, 5000]),
        ("host start and stop, {} servers", "host", &[5, 50]),
        ("mcpctl call from start to exit, {} MiB", "mcpctl", &[0, 1, 10]),
    ] {
        rows.extend(sizes.iter().map(|size| {
            let job = json!({"role": "feature", "feature": feature, "size": size});
            build_row(
                format!("feature: {}", name.replace("{}", &size.to_string())),
                Topology::Client,
                &["ours"],
                job,
            )
        }));
    }
    rows
}
