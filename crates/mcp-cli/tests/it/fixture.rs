use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use mcp_core::types::{CallToolResult, Resource, ResourceContents};
use mcp_http::HttpService;
use mcp_server::Server;
use mcp_tools::{Context, ToolError, tool};
use serde_json::Value;

pub const MCPCTL: &str = env!("CARGO_BIN_EXE_mcpctl");

/// Adds two numbers.
#[tool(read_only)]
async fn add(a: i64, b: i64, cx: Context) -> String {
    cx.progress(1, 2);
    (a + b).to_string()
}

#[tool(description = "Repeats \u{1b}[31mtext.")]
async fn echo(text: String) -> String {
    text
}

#[tool]
async fn fail() -> CallToolResult {
    CallToolResult::error("out of stock")
}

#[tool]
async fn hang() {
    std::future::pending().await
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Guest {
    name: String,
    age: u8,
}

#[tool(name = "greet.guest")]
async fn greet(cx: Context) -> Result<String, ToolError> {
    let guest: Option<Guest> = cx.elicit("guest", "Who are you?")?;
    Ok(guest.map_or("nobody".to_owned(), |guest| format!("{} is {}", guest.name, guest.age)))
}

pub static URL: LazyLock<String> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(async {
        let server = Server::new("shop", "1.2")
            .instructions("Be brief.")
            .tool(add)
            .tool(echo)
            .tool(fail)
            .tool(hang)
            .tool(greet);
        let server = server
            .resource(Resource::new("shop://logo", "logo"), || async {
                Ok(ResourceContents::blob("shop://logo", [0, 27, 255]))
            })
            .prompt("welcome", "Greets a guest.", |guest: WelcomeArgs| async move {
                Ok(format!("Welcome, {}", guest.name))
            });
        HttpService::new(server).bind("127.0.0.1:0").await.unwrap()
    });
    let url = listener.url();
    std::thread::spawn(move || runtime.block_on(listener.run_until(std::future::pending())));
    url
});

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct WelcomeArgs {
    name: String,
}

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        assert_eq!(self.exit_code, 0, "{self:?}");
        self
    }
}

/// Builds an `mcpctl` command with an isolated home directory. `line` is split at spaces, and the
/// placeholders `URL` and `MCPCTL` are substituted.
pub fn build_command(line: &str, extra_args: &[&str]) -> Command {
    let args = line.split(' ').map(|arg| match arg {
        "URL" => URL.as_str(),
        "MCPCTL" => MCPCTL,
        arg => arg,
    });
    let home = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("mcpctl-home");
    let mut process = Command::new(MCPCTL);
    process
        .args(args)
        .args(extra_args)
        .env("HOME", &home)
        .env("MCP_TOKEN_DIR", &home)
        .env_remove("XDG_CONFIG_HOME");
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    process
}

pub fn run_to_completion(process: &mut Command, input: &str) -> CommandOutput {
    let mut child = process.spawn().unwrap();
    child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    CommandOutput {
        exit_code: output.status.code().unwrap(),
        stdout: decode(&output.stdout),
        stderr: decode(&output.stderr),
    }
}

pub fn run_mcpctl(line: &str) -> CommandOutput {
    run_to_completion(&mut build_command(line, &[]), "")
}
