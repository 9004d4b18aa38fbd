//! A seeded property test: under random concurrent operations, no principal reads another's value,
//! none loses its own, and every call ends. Set `GATEWAY_SEEDS` to run more seeds.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use mcp_client::{Client, Step};
use mcp_core::__private::lock;
use mcp_core::{Json, Version};
use mcp_host::{Config, Gateway, Host, Isolation, ServerConfig};
use tokio::sync::Notify;

use crate::support::*;

const PRINCIPALS: [&str; 3] = ["ada", "bob", "cy"];
const SESSIONS_PER_PRINCIPAL: usize = 2;
const OPERATIONS_PER_SESSION: usize = 30;
const SERVERS: [&str; 2] = ["legacy", "modern"];

struct Simulation {
    gateway: Gateway,
    /// The acknowledged writes, as principal, server and value.
    writes: Mutex<Vec<(&'static str, &'static str, String)>>,
}

/// Builds a config whose changes between calls must not restart a server of [`SERVERS`].
fn create_config(rng: &mut Rng) -> Config {
    let mut legacy = child_server("legacy", &["--legacy"]);
    if rng.bool() {
        legacy = legacy.deny_tools(["crash"]);
    }
    let shared = child_server("shared", &["--legacy"]).isolation(Isolation::Shared);
    let config = Config::from_iter([legacy, child_server("modern", &[]), shared]);
    match rng.u8(..3) {
        0 => config,
        // Each reload creates a new connector, so it replaces this server's instances.
        1 => config.server(stateful_server("changing")),
        _ => config.server(ServerConfig::command("changing", "no-such-mcp-server", ["x"])),
    }
}

impl Simulation {
    async fn connect(&self, principal: &'static str, rng: &mut Rng) -> Client {
        let versions = [Version::V2025_06_18, Version::V2025_11_25, Version::V2026_07_28];
        let handler = elicitation_handler(principal, |_| tokio::task::yield_now());
        let builder = Client::builder().version(rng.choice(versions).unwrap()).input(handler);
        builder.connect(as_user(&self.gateway, principal)).await.unwrap()
    }

    async fn write_and_check(
        &self,
        client: &Client,
        principal: &'static str,
        server: &'static str,
        value: String,
    ) {
        let is_owned = |write: &&(&str, &str, String)| (write.0, write.1) == (principal, server);
        let expected: Vec<_> =
            lock(&self.writes).iter().filter(is_owned).map(|write| write.2.clone()).collect();
        let text =
            assert_call_succeeds(client, &format!("{server}__add_item"), text_arguments(&value))
                .await;
        let items: HashSet<_> = text.split(',').collect();
        assert!(items.iter().all(|item| item.starts_with(principal)), "{principal} read {text}");
        assert!(
            expected.iter().all(|item| items.contains(&**item)),
            "{principal} lost one of {expected:?}: {text}"
        );
        lock(&self.writes).push((principal, server, value));
    }

    async fn run_session(&self, principal: &'static str, mut rng: Rng) {
        let mut client = self.connect(principal, &mut rng).await;
        for _ in 0..OPERATIONS_PER_SESSION {
            let server = rng.choice(SERVERS).unwrap();
            let any_server = rng.choice(["legacy", "modern", "shared", "changing"]).unwrap();
            match rng.u8(..12) {
                0..=3 => {
                    let value = format!("{principal}-{}", rng.u64(..));
                    self.write_and_check(&client, principal, server, value).await;
                }
                4 | 5 => {
                    let call =
                        client.call_tool(&format!("{any_server}__ask"), text_arguments(principal));
                    let text = call.await.map(|result| result.text()).unwrap_or_default();
                    for other in PRINCIPALS.iter().filter(|other| **other != principal) {
                        assert!(
                            !text.contains(&format!("{other}:"))
                                && !text.contains(&format!(":{other}")),
                            "{principal}: {text}"
                        );
                    }
                    if any_server == "modern" {
                        assert_eq!(
                            text,
                            format!("{principal}:{principal} {principal}:{principal}?")
                        );
                    }
                }
                6 => {
                    let started = std::sync::Arc::new(Notify::new());
                    let signal = started.clone();
                    let call = client.call_tool(&format!("{any_server}__wait"), Json::default());
                    tokio::select! {
                        _ = call.on_progress(move |_| signal.notify_one()) => assert_eq!(any_server, "changing"),
                        () = started.notified() => {}
                        // Progress that arrives between two input rounds is not delivered.
                        () = tokio::time::sleep(Duration::from_millis(rng.u64(..200))) => {}
                    }
                }
                7 => {
                    let call =
                        client.call_tool(&format!("{server}__ask"), text_arguments(principal));
                    if let Ok(Step::InputRequired(required)) = call.step().await {
                        let requests = Json::encode(&required.input_requests).unwrap();
                        assert!(
                            requests.as_str().contains(&format!("\"message\":\"{principal}")),
                            "{requests}"
                        );
                    }
                }
                8 => self.gateway.host().reload(create_config(&mut rng)),
                9 => drop(client.list_tools().fresh().await.unwrap()),
                10 => client = self.connect(principal, &mut rng).await,
                _ => drop(client.call_tool("changing__work", text_arguments(principal)).await),
            }
        }
        for server in SERVERS {
            self.write_and_check(&client, principal, server, format!("{principal}-last")).await;
        }
    }
}

#[tokio::test]
async fn principals_keep_their_own_state_under_random_operations() {
    let seed_count = std::env::var("GATEWAY_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seed_count {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        // A legacy server's request can be routed to a call of the same principal that never finishes
        // and is abandoned between two rounds. The call that sent it then ends at the input timeout.
        let builder = Host::builder().client(|client| client.input_timeout(Duration::from_secs(2)));
        let gateway = builder.gateway(create_config(&mut rng));
        let simulation = Simulation { gateway, writes: Mutex::default() };
        let principals = PRINCIPALS.repeat(SESSIONS_PER_PRINCIPAL).into_iter();
        let sessions = principals.map(|principal| simulation.run_session(principal, rng.fork()));
        let all_ended = tokio::time::timeout(Duration::from_secs(50), join_all(sessions)).await;
        all_ended.expect("a call did not end");
        simulation.gateway.host().shutdown().await;
    }
}
