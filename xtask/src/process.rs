//! Child processes with timeouts, which are killed when their handle is dropped.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

/// Timeout for a process to listen or exit. It allows for interpreter startup on a loaded two-core
/// machine.
const PROCESS_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A running process, killed on drop. Its output goes to files, so it never blocks on a pipe.
pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts a process with an empty stdin.
    pub fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let child = command.spawn().with_context(|| format!("cannot start `{name}`"))?;
        Ok(Self { name, child, stdout, stderr })
    }

    /// Starts a server, and waits until it accepts connections on the loopback `port`.
    pub fn start_server(command: &mut Command, port: u16) -> Result<Self> {
        let mut server = Self::start(command)?;
        server.poll_until(&format!("listen on port {port}"), |server| {
            if let Some(status) = server.child.try_wait()? {
                bail!("`{}` exited with {status}\n{}", server.name, server.stderr());
            }
            Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok())
        })?;
        Ok(server)
    }

    /// Sends the Unix signal `name`, such as `TERM`.
    pub fn send_signal(&self, name: &str) -> Result<()> {
        capture_output(
            Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())),
        )
        .map(drop)
    }

    /// Waits for the process to exit.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.poll_until("exit", |process| Ok(process.child.try_wait()?))
    }

    /// The stdout written so far.
    pub fn stdout(&self) -> String {
        read_text(&self.stdout)
    }

    /// The stderr written so far.
    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    fn poll_until<T>(
        &mut self,
        description: &str,
        mut condition: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        while start.elapsed() < PROCESS_TIMEOUT {
            match condition(self)? {
                Some(value) => return Ok(value),
                None => sleep(POLL_INTERVAL),
            }
        }
        bail!(
            "`{}` did not {description} within {PROCESS_TIMEOUT:?}\n{}{}",
            self.name,
            self.stdout(),
            self.stderr()
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs `command` to completion and returns its stdout. On failure the error includes stdout and
/// stderr.
pub fn capture_output(command: &mut Command) -> Result<String> {
    let mut process = Process::start(command)?;
    let status = process.wait()?;
    let stdout = process.stdout();
    ensure!(
        status.success(),
        "`{}` exited with {status}\n{stdout}{}",
        process.name,
        process.stderr()
    );
    Ok(stdout)
}

/// Returns an unused loopback port.
pub fn find_free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn read_text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
