//! Limits on the retained stderr of a child process.

use crate::{shell_server, start_and_ping};

/// Returns the stderr tail of a child that writes the numbers 1 to `lines`, each padded to `width`,
/// and exits.
async fn capture_stderr_tail(lines: usize, width: usize) -> Vec<String> {
    let program = format!(r#"BEGIN {{ for (n = 1; n <= {lines}; n++) printf "%0{width}d\n", n }}"#);
    let server = shell_server(&format!("awk '{program}' >&2; exit 1"));
    start_and_ping(&server).await.unwrap_err();
    server.stderr_tail().lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn stderr_tail_is_limited_to_20_lines_of_400_bytes() {
    for lines in [20, 2000] {
        let last: Vec<_> = (lines - 19..=lines).map(|n| format!("{n:0400}")).collect();
        assert_eq!(capture_stderr_tail(lines, 400).await, last);
    }
    for width in [401, 4000] {
        assert_eq!(capture_stderr_tail(1, width).await, [format!("{:0200}…{:0200}", 0, 1)]);
    }
}
