//! Checks the toolkit against the specification directory of one protocol version:
//! `conformance-spec DIR examples`, or `conformance-spec DIR sent URL` with a `conformance-server`.

mod examples;
mod recorder;
mod sent;

use std::env;
use std::path::Path;

use anyhow::{Result, bail};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let summary = match &arguments[..] {
        [directory, check] if check == "examples" => {
            examples::check_examples(Path::new(directory))?
        }
        [directory, check, url] if check == "sent" => {
            sent::check_messages(Path::new(directory), url).await?
        }
        _ => bail!("usage: conformance-spec DIR (examples | sent URL)"),
    };
    println!("{summary}");
    Ok(())
}
