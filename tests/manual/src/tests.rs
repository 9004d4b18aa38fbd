use std::fs;
use std::path::{Path, PathBuf};

use crate::PAGES;

fn repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The text of the file at `path`, or an empty string if it does not exist.
fn read_file(path: &str) -> String {
    fs::read_to_string(repository_root().join(path)).unwrap_or_default()
}

fn list_directory(directory: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(repository_root().join(directory)).unwrap();
    entries.map(move |entry| format!("{directory}/{}", entry.unwrap().file_name().display()))
}

#[test]
fn every_page_is_compiled() {
    let crate_readmes = list_directory("crates")
        .filter(|package| !read_file(&format!("{package}/src/lib.rs")).contains("../README.md"))
        .map(|package| format!("{package}/README.md"))
        .filter(|page| read_file(page).contains("```rust"));
    let missing: Vec<_> = list_directory("docs")
        .chain(["README.md".to_owned()])
        .chain(crate_readmes)
        .filter(|page| page.ends_with(".md") && !read_file(page).is_empty())
        .filter(|page| !PAGES.contains(&page.as_str()))
        .collect();
    assert!(missing.is_empty(), "add {missing:?} to the list in tests/manual/src/lib.rs");
}

#[test]
fn no_block_is_ignored() {
    for page in PAGES {
        let is_ignored = |line: &str| line.trim().starts_with("```") && line.contains("ignore");
        assert!(
            !read_file(page).lines().any(is_ignored),
            "{page} has a block that is not compiled"
        );
    }
}

#[test]
fn link_targets_exist() {
    let mut broken = Vec::new();
    for page in PAGES {
        for link in read_file(page).split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            let is_local = !target.is_empty() && !target.contains("://");
            if is_local && !repository_root().join(page).with_file_name(target).exists() {
                broken.push(format!("{page}: {target}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_manual_uses_only_paths_of_mcp_stack() {
    let crate_paths: Vec<_> = list_directory("crates")
        .map(|package| format!("{}::", package.trim_start_matches("crates/").replace('-', "_")))
        .filter(|path| path != "mcp_stack::")
        .collect();
    for page in PAGES.iter().filter(|page| !page.starts_with("crates/")) {
        let text = read_file(page);
        let found: Vec<_> = crate_paths.iter().filter(|path| text.contains(*path)).collect();
        assert!(found.is_empty(), "{page} uses {found:?}, which the README does not depend on");
    }
}
