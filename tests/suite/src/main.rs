//! A child process that the test which spawns it controls over a socket.
//!
//! `scripted-child ADDRESS` writes one JSON line that describes the process to that socket, then
//! copies its stdin to it. It reads commands from the socket: an opcode byte, a big-endian `u32`
//! length, and that many bytes. `o` writes them to stdout and `e` to stderr; any other opcode exits
//! with the length as the exit code.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::{env, process, thread};

fn main() -> io::Result<()> {
    let address = env::args().nth(1).ok_or_else(|| io::Error::other("missing argument ADDRESS"))?;
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    let mut commands = BufReader::new(socket.try_clone()?);

    let variables: Vec<_> = env::vars_os().map(|(name, _)| name.display().to_string()).collect();
    let mode = env::var("MODE").unwrap_or_default();
    let (pid, arguments) = (process::id(), env::args().skip(2).collect::<Vec<_>>());
    writeln!(
        socket,
        r#"{{"method":"started","pid":{pid},"env":{variables:?},"mode":{mode:?},"args":{arguments:?}}}"#
    )?;
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut socket)?;
        socket.shutdown(Shutdown::Write)
    });

    let mut header = [0; 5];
    while commands.read_exact(&mut header).is_ok() {
        let [opcode, length @ ..] = header;
        let length = u32::from_be_bytes(length);
        let mut bytes = (&mut commands).take(length.into());
        match opcode {
            b'o' => io::copy(&mut bytes, &mut io::stdout()).and_then(|_| io::stdout().flush())?,
            b'e' => io::copy(&mut bytes, &mut io::stderr()).map(drop)?,
            _ => process::exit(length as i32),
        }
    }
    Ok(())
}
