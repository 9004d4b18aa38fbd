//! Skills, from directories and from memory.

use std::fs;

use mcp_core::types::SkillFile;
use serde_json::json;

use crate::support::*;

const MANIFEST: &str = "\u{feff}---\r\nname: refunds\r\ndescription: no\r\n---\r\nAsk first.";

#[tokio::test]
async fn skill_directory_is_served_with_correct_digests_and_without_hidden_files() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().join("refunds");
    fs::create_dir_all(root.join("für dich")).unwrap();
    fs::write(root.join("SKILL.md"), MANIFEST).unwrap();
    fs::write(root.join("für dich/logo.png"), [0xff, 0]).unwrap();
    fs::write(root.join(".env"), "KEY=1").unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(root.join(".env"), root.join("link")).unwrap();
    let client = TestClient::new(&create_server().skills(directory.path()).unwrap(), MODERN).await;

    let (manifest, directory_uri) = ("skill://refunds/SKILL.md", "skill://refunds/f%C3%BCr%20dich");
    let logo = format!("{directory_uri}/logo.png");
    let expected = json!({
        "uri": manifest,
        "frontmatter": { "name": "refunds", "description": "no" },
        "resources": [SkillFile::new(manifest, MANIFEST.as_bytes()), SkillFile::new(&logo, &[0xff, 0])],
    });
    assert_eq!(client.request_ok("skills/list", json!({})).await["skills"], json!([expected]));
    assert_eq!(
        client.request_ok("resources/read", json!({ "uri": manifest })).await["contents"][0]["text"],
        MANIFEST
    );
    let contents =
        client.request_ok("resources/read", json!({ "uri": logo })).await["contents"].take();
    assert_eq!(contents, json!([{ "uri": logo, "mimeType": "image/png", "blob": "/wA=" }]));
    let children =
        client.request_ok("resources/directory/read", json!({ "uri": "skill://refunds" })).await;
    assert_eq!(
        children["resources"][1],
        json!({ "uri": directory_uri, "name": "für dich", "mimeType": "inode/directory" })
    );
}

#[test]
fn invalid_skill_is_rejected_with_the_reason() {
    let oversized_text = "a".repeat(16 << 20);
    for (files, reason) in [
        (vec![("README.md", "")], "must have a SKILL.md"),
        (vec![("SKILL.md", "# Refunds")], "front matter"),
        (vec![("SKILL.md", "---\nname: Refunds\ndescription: a\n---\n")], "`name`"),
        (vec![("SKILL.md", "---\nname: refunds\n---\n")], "`description`"),
        (vec![("SKILL.md", MANIFEST), ("../a", "")], "`../a`"),
        (vec![("SKILL.md", MANIFEST), ("big", &oversized_text)], "16 MiB"),
    ] {
        assert_contains(&json!(create_server().skill(files).unwrap_err().to_string()), reason);
    }
    assert_contains(
        &json!(create_server().skills("no/such/directory").unwrap_err().to_string()),
        "no/such/directory",
    );
}
