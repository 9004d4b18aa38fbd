//! `host-fixture [--legacy] [--hang] [--pids FILE] [--lock FILE] [LABEL]`: the test server, on stdio.

use std::fs::File;
use std::io::Write;

use mcp_host_tests::{Legacy, create_server};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut is_legacy, mut label, mut _lock) = (false, String::new(), None);
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        let mut open_file =
            || File::options().create(true).append(true).open(args.next().unwrap_or_default());
        match arg.as_str() {
            "--legacy" => is_legacy = true,
            // Does not read stdin, so only a signal terminates the process.
            "--hang" => std::thread::sleep(std::time::Duration::from_secs(120)),
            "--pids" => open_file()?.write_all(format!("{}\n", std::process::id()).as_bytes())?,
            "--lock" => _lock.insert(open_file()?).try_lock()?,
            _ => label = arg,
        }
    }
    if is_legacy {
        mcp_stdio::serve(Legacy(create_server(&label))).await?;
    } else {
        mcp_stdio::serve(create_server(&label)).await?;
    }
    Ok(())
}
