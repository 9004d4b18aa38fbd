//! A sample config file of each client, in several encodings and line endings.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use mcp_host::{Config, ConfigLoader, Endpoint};

const SAMPLES: &[(&str, &str)] = &[
    (
        "claude-desktop/claude_desktop_config.json",
        "bridge: bridge|http://127.0.0.1:8931/mcp|--header|Authorization:${AUTH_HEADER} AUTH_HEADER=Bearer t0ken
         files: files-server|--root|/srv/Mes documents/été DEBUG=true PORT=8080 RATIO=1.10",
    ),
    (
        "claude-code/.mcp.json",
        "files: <dir>/./bin/files-server|--port|8080|$TOKEN in <dir>
         notes: Detect http://127.0.0.1:8931/mcp authorization=Bearer t0ken client desk notes.read+notes.write port 7001 call 3s
         old: Sse http://127.0.0.1:8932/sse",
    ),
    (
        "cursor/.cursor/mcp.json",
        "files: files-server|--root|My Notes CACHE=<home>/.cache ROOT=<dir> in <dir>
         notes: Detect http://127.0.0.1:8931/mcp x-key=t0ken client desk notes.read secret t0ken",
    ),
    (
        "vscode/.vscode/mcp.json",
        "files: files-server|vscode|eu DIR=C:/tools/new GREETING=two words KEY=k3y MODE=from the entry PASSWORD=ab$cd#1 QUOTED=C:/new in <home>/demo
         notes: Detect http://127.0.0.1:8931/mcp",
    ),
    (
        "windsurf/mcp_config.json",
        "files: files-server disabled
         notes: Detect http://127.0.0.1:8931/mcp authorization=Bearer t0ken -delete",
    ),
    (
        "gemini/.gemini/settings.json",
        "files: files-server KEY=t0ken in <dir>/./data call 500ms +read -write -delete
         notes: Streamable http://127.0.0.1:8931/mcp client desk notes.read
         old: Detect http://127.0.0.1:8932/sse disabled",
    ),
    (
        "cline/cline_mcp_settings.json",
        "files: files-server call 3000s +read
         notes: Streamable http://127.0.0.1:8931/mcp call 60s",
    ),
    (
        "roo/.roo/mcp.json",
        "files: files-server|--fast in <dir> call 1800s +read -write
         notes: Streamable http://127.0.0.1:8931/mcp",
    ),
    (
        "zed/.zed/settings.json",
        "files: files-server|--fast in <dir> call 30s
         nested: files-server|run MODE=x in <dir> call 90s
         notes: Detect http://127.0.0.1:8931/mcp call 90s disabled",
    ),
    (
        "codex/.codex/config.toml",
        "files: sh|-c|for f in *; do echo ${f}; done PORT=8080 TOKEN=t0ken in <dir> start 12.5s call 1200s required +read -write -delete
         notes: Detect http://127.0.0.1:8931/mcp authorization=Bearer t0ken x-key=t0ken x-region=eu start 20s disabled",
    ),
    (
        "opencode/opencode.jsonc",
        r#"files: files-server|--filter|{"a": 1}|${HOME_OF_CHILD} KEY=t0ken in <dir> call 900ms -write -delete
         notes: Detect http://127.0.0.1:8931/mcp authorization=Bearer t0ken disabled -delete"#,
    ),
    (
        "opencode-2/.opencode/opencode.json",
        "files: files-server in <dir> start 500ms call 90s
         notes: Detect http://127.0.0.1:8931/mcp client desk notes.read",
    ),
    ("kiro/.kiro/settings/mcp.json", "files: files-server in <dir>/data call 3s +read -delete"),
    (
        "mcporter/config/mcporter.json",
        "files: files-server KEY=t0ken in <dir>/config -delete
         keyed: Detect http://127.0.0.1:8932/mcp authorization=Bearer t0ken
         notes: Detect http://127.0.0.1:8931/mcp client desk notes.read secret t0ken",
    ),
    (
        "goose/config.yaml",
        "files: files-server|--ratio|1.10 MODE=no TOKEN=t0ken call 5000s
         notes: Streamable http://127.0.0.1:8931/mcp x-region=eu disabled -write -delete",
    ),
    (
        "continue/.continue/mcpServers/servers.yaml",
        "files: files-server|--root|<home> KEY=k3y in <dir> start 5s
         notes: Streamable http://127.0.0.1:8931/mcp authorization=Bearer t0ken x-region=eu",
    ),
    (
        "plugin/.claude-plugin/plugin.json",
        "files: <dir>/server CLAUDE_PLUGIN_ROOT=<dir> PLUGIN_ROOT=<dir> in <dir>",
    ),
];

pub fn fixtures_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join("fixtures")
}

/// Formats one line per server. `-tool` is hidden, and `+tool` runs without approval.
pub fn summarize_config(config: &Config) -> String {
    let mut out = String::new();
    for server in config.servers() {
        let mut words = vec![format!("{}:", server.name())];
        match server.endpoint() {
            Endpoint::Command(command) => {
                words.push(
                    [std::slice::from_ref(&command.program), &command.args].concat().join("|"),
                );
                words.extend(command.env.iter().map(|(name, value)| format!("{name}={value}")));
                words.extend(command.cwd.iter().map(|cwd| format!("in {}", cwd.display())));
            }
            Endpoint::Url(remote) => {
                words.push(format!("{:?} {}", remote.kind, remote.url));
                words.extend(remote.headers.iter().map(|(name, value)| format!("{name}={value}")));
                if let Some(oauth) = &remote.oauth {
                    words.extend(
                        oauth
                            .client_id
                            .iter()
                            .map(|id| format!("client {id} {}", oauth.scopes.join("+"))),
                    );
                    words.extend(
                        oauth.client_secret.iter().map(|secret| format!("secret {secret}")),
                    );
                    words.extend(oauth.callback_port.map(|port| format!("port {port}")));
                }
            }
            _ => words.push(server.error().unwrap().to_string()),
        }
        let (start, call) = server.timeouts();
        words.extend(start.map(|timeout| format!("start {timeout:?}")));
        words.extend(call.map(|timeout| format!("call {timeout:?}")));
        words.extend((!server.is_enabled()).then(|| "disabled".to_owned()));
        words.extend(server.is_required().then(|| "required".to_owned()));
        for tool in ["read", "write", "delete"] {
            if !server.exposes_tool(tool) {
                words.push(format!("-{tool}"));
            } else if server.is_auto_approved(tool) {
                words.push(format!("+{tool}"));
            }
        }
        writeln!(out, "{}", words.join(" ")).unwrap();
    }
    out
}

fn check_samples(root: &Path, variant: &str) {
    let home = root.join("home");
    let loader = ConfigLoader::new()
        .ignore_process_env()
        .home(&home)
        .var("TOKEN", "t0ken")
        .var("MCP_INPUT_API_KEY", "k3y");
    for (file, expected) in SAMPLES {
        let config =
            loader.read_file(root.join(file)).unwrap_or_else(|error| panic!("{variant}: {error}"));
        let directory = root.join(file.split('/').next().unwrap());
        let actual = summarize_config(&config)
            .replace(directory.to_str().unwrap(), "<dir>")
            .replace(home.to_str().unwrap(), "<home>")
            .replace('\\', "/");
        assert_eq!(
            actual.lines().collect::<Vec<_>>(),
            expected.lines().map(str::trim).collect::<Vec<_>>(),
            "{file}, {variant}"
        );
        assert_eq!(config.warnings(), [], "{file}, {variant}");
    }
}

fn copy_directory(from: &Path, to: &Path, encode: fn(&str) -> Vec<u8>) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_directory(&entry.path(), &target, encode);
        } else {
            fs::write(
                target,
                encode(&fs::read_to_string(entry.path()).unwrap().replace("\r\n", "\n")),
            )
            .unwrap();
        }
    }
}

#[test]
fn each_client_config_loads_unmodified() {
    check_samples(&fixtures_directory().join("dialects"), "as committed");
}

#[test]
fn encoding_and_line_endings_do_not_affect_parsing() {
    type Encoder = fn(&str) -> Vec<u8>;
    let encodings: [(&str, Encoder); 5] = [
        ("Windows line endings", |text| text.replace('\n', "\r\n").into()),
        ("old Mac line endings", |text| text.replace('\n', "\r").into()),
        ("a byte order mark", |text| format!("\u{feff}{text}").into()),
        ("PowerShell's UTF-16", |text| {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        }),
        ("extra whitespace, no final newline", |text| {
            format!("\n  \n{}", text.replace('\n', " \t\n").trim_end()).into()
        }),
    ];
    for (variant, encode) in encodings {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("Réglages 设置 (copy 2)");
        copy_directory(&fixtures_directory().join("dialects"), &root, encode);
        check_samples(&root, variant);
    }
}
