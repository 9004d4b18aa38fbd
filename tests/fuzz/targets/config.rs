//! A BOM or CRLF line endings do not change a config, an invalid entry affects no other, and errors
//! contain no secret.
#![no_main]

use mcp_host::{Config, ConfigError, ConfigLoader, Endpoint};

const SECRET: &str = "s3cr3t-0f-the-user";

libfuzzer_sys::fuzz_target!(|text: &str| {
    // `envFile` would open any path that the fuzzer generates.
    if text.to_ascii_lowercase().contains("file") || text.contains(SECRET) {
        return;
    }
    let _ = check_config(text);
    let _ = check_config(&format!("[mcp_servers.a]\n{text}"));

    let build_config =
        |entry: &str| format!(r#"{{"mcpServers":{{"good":{{"command":"x"}},"other":{entry}}}}}"#);
    let quoted = serde_json::Value::from(text);
    for entry in [
        format!("{{{text}}}"),
        format!(r#"{{"command":"x","args":[{quoted}],"env":{{"A":{quoted}}}}}"#),
        format!(r#"{{"url":"http://localhost/","headers":{{"A":{quoted}}}}}"#),
    ] {
        let config = check_config(&build_config(&entry));
        if serde_json::from_str::<serde_json::Value>(&entry).is_ok() && text.len() < 64 {
            let config = config.expect("valid JSON loads");
            assert!(config.get("good").is_some_and(|good| good.error().is_none()));
        }
    }
});

fn check_config(text: &str) -> Result<Config, ConfigError> {
    let loader = ConfigLoader::new().ignore_process_env().home("/h").project("/p").var("K", SECRET);
    let config = loader.parse(text);
    match &config {
        Ok(config) => {
            assert!(config.servers().is_sorted_by(|a, b| a.name() < b.name()));
            let errors = config.servers().iter().filter_map(|server| server.error());
            for error in errors.chain(config.warnings()) {
                assert!(!error.to_string().contains(SECRET), "{error}");
            }
        }
        Err(error) => {
            let lines = text.split(['\n', '\r']).count();
            assert!(error.line().is_none_or(|line| (1..=lines).contains(&line)), "{error}");
        }
    }

    if !text.contains(['\r', '\u{feff}']) {
        let with_bom_and_crlf = loader.parse(&format!("\u{feff}\r\n{text}\r\n"));
        assert_eq!(list_endpoints(&with_bom_and_crlf), list_endpoints(&config));
    }
    config
}

fn list_endpoints(config: &Result<Config, ConfigError>) -> Option<Vec<(&str, Option<&Endpoint>)>> {
    let servers = config.as_ref().ok()?.servers().iter();
    Some(
        servers
            .map(|server| (server.name(), server.error().is_none().then(|| server.endpoint())))
            .collect(),
    )
}
