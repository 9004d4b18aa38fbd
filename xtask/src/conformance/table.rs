//! Runs checks and prints a table of their results.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Result, ensure};

/// The checks of one run. Rows are named `section/check`.
pub struct Table {
    only: Vec<String>,
    rows: Mutex<Vec<Row>>,
}

/// The result of a check that did not fail. A string converts to `Passed`, with that detail text.
pub enum CheckStatus {
    Passed(String),
    Skipped(String),
}

struct Row {
    name: String,
    status: &'static str,
    detail: String,
}

const PASS: &str = "pass";
const FAIL: &str = "FAIL";
const SKIP: &str = "skip";

impl Table {
    pub fn new(only: Vec<String>) -> Self {
        Self { only, rows: Mutex::default() }
    }

    /// Whether `--only` selects the row `name`.
    pub fn is_selected(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| name.contains(pattern))
    }

    /// Runs `check` if `name` is selected, and records its row. An error is a failure and is
    /// printed in full immediately. The table keeps the first line of an error and the last line of
    /// a pass.
    pub fn check<V: Into<CheckStatus>>(&self, name: &str, check: impl FnOnce() -> Result<V>) {
        if !self.is_selected(name) {
            return;
        }
        let start = Instant::now();
        let (status, detail) = match check().map(Into::into) {
            Ok(CheckStatus::Passed(detail)) => {
                (PASS, detail.lines().last().unwrap_or_default().to_owned())
            }
            Ok(CheckStatus::Skipped(reason)) => (SKIP, reason),
            Err(error) => (FAIL, format!("{error:#}")),
        };
        let explanation = if status == FAIL { format!("\n{detail}\n") } else { String::new() };
        eprintln!("{status}  {name} ({:.1?}){explanation}", start.elapsed());
        let detail = detail.lines().next().unwrap_or_default().chars().take(100).collect();
        let row = Row { name: name.to_owned(), status, detail };
        self.rows.lock().unwrap_or_else(PoisonError::into_inner).push(row);
    }

    /// Prints the table. Fails if any row failed or none ran.
    pub fn finish(self) -> Result<()> {
        let mut rows = self.rows.into_inner().unwrap_or_else(PoisonError::into_inner);
        ensure!(
            !rows.is_empty(),
            "no row name contains any of the `--only` values {:?}",
            self.only
        );
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        let width = rows.iter().map(|row| row.name.len()).max().unwrap_or_default();
        println!();
        for Row { name, status, detail } in &rows {
            println!("{status}  {name:width$}  {detail}");
        }
        let count = |status| rows.iter().filter(|row| row.status == status).count();
        println!("\n{} passed, {} failed, {} skipped", count(PASS), count(FAIL), count(SKIP));
        ensure!(
            count(FAIL) == 0,
            "{} rows failed; their errors are printed above the table",
            count(FAIL)
        );
        Ok(())
    }
}

impl From<String> for CheckStatus {
    fn from(detail: String) -> Self {
        Self::Passed(detail)
    }
}

impl From<&str> for CheckStatus {
    fn from(detail: &str) -> Self {
        Self::Passed(detail.to_owned())
    }
}
