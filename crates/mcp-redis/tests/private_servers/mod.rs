//! Tests that reconfigure Redis. Each starts its own `redis-server`, found on `PATH`.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use mcp_core::Bus;
use mcp_redis::Redis;
use mcp_server::{Server, StoredTask, TaskStore};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

struct RedisProcess {
    child: Child,
    port: u16,
    _directory: tempfile::TempDir,
}

impl RedisProcess {
    async fn start(options: &[&str]) -> Self {
        // In cluster mode, Redis also listens on its port plus 10,000.
        let find_port =
            || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let port =
            std::iter::repeat_with(find_port).take(1000).find(|port| *port < 55_000).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("redis-server");
        command
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(options);
        let child = command.current_dir(&directory).stdout(Stdio::null()).spawn().unwrap();
        let process = Self { child, port, _directory: directory };
        for _ in 0..3000 {
            if TcpStream::connect(("127.0.0.1", port)).await.is_ok() {
                return process;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("redis-server did not start");
    }

    fn url(&self, credentials: &str) -> String {
        format!("redis://{credentials}127.0.0.1:{}", self.port)
    }

    fn run_command<T: redis::FromRedisValue>(&self, words: &str) -> T {
        let mut connection = redis::Client::open(self.url("")).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).query(&mut connection).unwrap()
    }
}

impl Drop for RedisProcess {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[tokio::test]
async fn cluster_mode_is_rejected_on_connect() {
    let process = RedisProcess::start(&["--cluster-enabled", "yes"]).await;
    let error = Redis::connect(process.url("")).await.unwrap_err().to_string();
    assert!(error.contains("cluster mode"), "{error}");
}

#[tokio::test]
async fn missing_permission_is_named_at_start_up() {
    let process = RedisProcess::start(&[]).await;
    let replicate_with = async |rules: &str| {
        let granted = "reset on >secret resetchannels ~mcp1:shop:* &mcp1:shop:* +@all -@dangerous";
        process.run_command::<()>(format!("ACL SETUSER app {granted} {rules}").trim_end());
        let redis = Redis::connect(process.url("app:secret@")).await.unwrap();
        redis.replicate(Server::new("shop", "1.0").state_keys([[1; 32]])).await
    };
    replicate_with("").await.unwrap();
    assert_eq!(process.run_command::<usize>("DBSIZE"), 0);
    for (rules, expected) in [
        ("resetchannels", "SUBSCRIBE, PUBLISH"),
        ("-@scripting", "EVALSHA, SCRIPT"),
        ("-@stream", "XADD"),
        ("-@transaction", "MULTI"),
        ("-time", "TIME"),
        ("resetkeys ~mcp1:shop:session*", "DEL"),
    ] {
        let error = replicate_with(rules).await.unwrap_err().to_string();
        assert!(
            error.contains(&format!("needs {expected}")) && error.contains("&mcp1:shop:* "),
            "{error}"
        );
    }
}

#[tokio::test]
async fn failover_moves_commands_and_subscriptions_to_the_new_primary() {
    let (old, new) = (RedisProcess::start(&[]).await, RedisProcess::start(&[]).await);
    // Like a DNS name or a virtual address, this sends only new connections to the new primary.
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, primary_port) =
        (format!("redis://{}", proxy.local_addr().unwrap()), watch::Sender::new(old.port));
    let port = primary_port.subscribe();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = proxy.accept().await {
            let address = ("127.0.0.1", *port.borrow());
            let mut server = TcpStream::connect(address).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let redis = Redis::connect(url).await.unwrap();
    let task = StoredTask { revision: 1, record: "task".into() };
    let save = |key| redis.save(key, task.clone(), Duration::from_secs(60));
    assert!(save("before").await.unwrap());
    let mut messages = redis.subscribe("topic").await.unwrap();

    old.run_command::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    primary_port.send_replace(new.port);
    assert!(save("after").await.unwrap());
    assert_eq!(new.run_command::<usize>("DBSIZE"), 1);
    assert_eq!(
        messages.next().await,
        None,
        "the subscriber must detect that it may have lost messages"
    );
    let error = Redis::connect(old.url("")).await.unwrap_err().to_string();
    assert!(error.contains("replica"), "{error}");
}

#[tokio::test]
async fn messages_above_the_output_buffer_limit_arrive_in_order_and_are_deleted() {
    let process =
        RedisProcess::start(&["--client-output-buffer-limit", "pubsub", "1mb", "0", "0"]).await;
    let connect = async || Redis::connect(process.url("")).await.unwrap();
    let (first, second) = (connect().await, connect().await);
    let mut unrelated = second.subscribe("unrelated").await.unwrap();
    let subscribers =
        join_all([&first, &second, &second].map(|redis| redis.subscribe("topic"))).await;
    let large = Bytes::from(vec![7; 2 << 20]);
    let messages =
        [large.clone(), "small".into(), large.clone(), "\0mcp-ref-1:".into(), Bytes::new()];
    for message in &messages {
        first.publish("topic", message.clone()).await.unwrap();
    }
    first.publish("no subscribers", large).await.unwrap();
    for subscriber in subscribers {
        assert!(subscriber.unwrap().take(messages.len()).collect::<Vec<_>>().await == messages);
    }
    first.publish("unrelated", "alive".into()).await.unwrap();
    assert_eq!(unrelated.next().await.unwrap(), "alive");
    assert_eq!(process.run_command::<usize>("DBSIZE"), 0);
}
