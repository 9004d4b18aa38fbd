//! The environment variables that a child inherits, and the values redacted from its stderr.

use std::collections::BTreeMap;
use std::ffi::OsString;

/// Variables that programs need in order to run and to access the network, and that contain no API
/// keys.
#[rustfmt::skip]
const INHERITED: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "TMPDIR", "TEMP", "TMP",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR",
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "XDG_SESSION_TYPE", "XDG_CURRENT_DESKTOP",
    "XDG_CONFIG_DIRS", "XDG_DATA_DIRS",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE",
    "PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "SYSTEMDRIVE", "SYSTEMROOT", "USERNAME", "USERPROFILE", "WINDIR",
    "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
];

/// Returns the variables that a child inherits. Names are case-insensitive, for Windows and for
/// `http_proxy`.
pub fn inherited_variables() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, value)| {
        // A value that starts with `()` is a shell function, which old shells execute (Shellshock).
        INHERITED.iter().any(|allowed| name.eq_ignore_ascii_case(allowed))
            && !value.as_encoded_bytes().starts_with(b"()")
    })
}

/// Returns the values to redact from a child's stderr in errors and logs: the values in `env`, the
/// values of flags such as `--api-key`, and URLs with a password or a query. Other arguments are
/// not redacted, because messages such as "cannot find server.js" need them.
pub(crate) fn collect_secrets(
    args: &[OsString],
    env: &BTreeMap<OsString, OsString>,
) -> Vec<String> {
    /// Shorter values, such as `1` or `debug`, would redact ordinary words.
    const MIN_SECRET_LENGTH: usize = 8;
    let is_secret_flag = |flag: &str| {
        let flag = flag.to_ascii_lowercase();
        flag.starts_with('-')
            && ["key", "token", "secret", "pass", "auth", "header"]
                .iter()
                .any(|word| flag.contains(word))
    };
    let mut secrets: Vec<_> = env.values().filter_map(|value| value.to_str()).collect();
    let mut after_flag = false;
    for arg in args.iter().filter_map(|arg| arg.to_str()) {
        let inline =
            arg.split_once('=').filter(|(flag, _)| is_secret_flag(flag)).map(|(_, value)| value);
        let is_private_url = arg.contains("://") && arg.contains(['@', '?']);
        secrets.extend(inline.or((after_flag || is_private_url).then_some(arg)));
        after_flag = inline.is_none() && is_secret_flag(arg);
    }
    secrets
        .into_iter()
        .flat_map(str::lines)
        .filter(|secret| secret.len() >= MIN_SECRET_LENGTH)
        .map(str::to_owned)
        .collect()
}
