//! Limits on the memory used to parse a config file.

use mcp_host::{Config, ConfigLoader};
use serde_json::{Map, Value, json};

fn repeat_entry(count: usize, entry: &Value) -> Map<String, Value> {
    (0..count).map(|n| (format!("s{n:06}"), entry.clone())).collect()
}

fn count_valid_servers(config: &Config) -> usize {
    config.servers().iter().filter(|server| server.error().is_none()).count()
}

#[test]
fn file_size_limit_is_64_mib() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // At the limit the whole file is read, and then rejected because it contains NUL bytes.
    for (size, expected) in [(64 << 20, "not UTF-8 text"), ((64 << 20) + 1, "larger than 64 MiB")] {
        file.as_file().set_len(size).unwrap();
        let error = Config::from_file(file.path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn placeholder_expansion_limit_is_64_mib_per_file() {
    let entry = json!({"command": "a", "args": ["${input:big}"]});
    for count in [64, 5000] {
        let inputs = json!([{"id": "big", "default": "x".repeat(1 << 20)}]);
        let text = json!({"inputs": inputs, "servers": repeat_entry(count, &entry)}).to_string();
        let config = ConfigLoader::new().ignore_process_env().parse(&text).unwrap();
        assert_eq!(count_valid_servers(&config), 64);
        let mut errors = config.servers().iter().filter_map(|server| server.error());
        assert!(errors.all(|error| error.to_string().contains("64 MiB")));
    }
}

#[test]
fn env_file_counts_against_limit_per_reference() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), format!("A={}", "x".repeat((1 << 20) - 2))).unwrap();
    let entry = json!({"command": "a", "envFile": file.path()});
    let config = Config::parse(&json!({"servers": repeat_entry(100, &entry)}).to_string()).unwrap();
    assert_eq!(count_valid_servers(&config), 64);
}

#[test]
fn unknown_key_warnings_are_limited_to_20_per_entry() {
    for count in [20, 50_000] {
        let mut entry = repeat_entry(count, &json!(1));
        entry.insert("command".into(), "a".into());
        let config = Config::parse(&json!({"servers": {"s": entry}}).to_string()).unwrap();
        assert_eq!((count_valid_servers(&config), config.warnings().len()), (1, 20));
    }
}
