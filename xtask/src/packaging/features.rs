//! Checks each crate in isolation. A workspace build unifies features, which hides a missing one.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::get_string;
use crate::cargo;

/// Checks `package` with no features and with each feature alone. A warning is a failure.
pub fn check_features(package: &Value) -> Result<String> {
    let declared = package["features"].as_object().into_iter().flat_map(|features| features.keys());
    // By Cargo's convention, a leading underscore marks a private feature.
    let features: Vec<_> =
        declared.map(String::as_str).filter(|name| !name.starts_with('_')).collect();
    let mut errors = String::new();
    for feature in [""].iter().chain(&features) {
        let output = cargo::new_command()
            .args(["check", "--quiet", "--no-default-features", "--features", feature])
            .args(["--package", get_string(package, "name")])
            .output()?;
        let report = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() || report.lines().any(|line| line.starts_with("warning")) {
            errors += &format!("with the features [{feature}]:\n{report}");
        }
    }
    ensure!(errors.is_empty(), errors);
    Ok(format!("with no features, and with each of {}", features.len()))
}
