//! `cargo xtask bench`: compares CPU cost with the other Rust SDKs. The programs are in
//! `tests/bench`.

mod build_time;
mod report;
mod rows;
mod sample;

use anyhow::{Result, ensure};

use self::report::RowResult;

/// Benchmark options.
#[derive(clap::Args)]
pub struct Options {
    /// Runs only the rows whose name contains this text. May be repeated.
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Runs only these implementations: ours, rmcp, turbomcp, pmcp, baseline. May be repeated.
    #[arg(long = "contender", value_name = "NAME")]
    implementations: Vec<String>,
    /// Number of runs per row. The median is reported.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measurement duration of each run, in milliseconds.
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u64).range(1..))]
    millis: u64,
    /// Prints JSON instead of tables.
    #[arg(long)]
    json: bool,
}

/// Runs the benchmark and prints its results.
pub fn run(options: Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark needs Linux, for `taskset` and `/proc`");
    let is_selected =
        |name: &str| options.only.is_empty() || options.only.iter().any(|text| name.contains(text));
    let mut rows = rows::build_rows();
    rows.retain(|row| is_selected(&row.name));
    for row in &mut rows {
        row.implementations.retain(|name| {
            options.implementations.is_empty()
                || options.implementations.iter().any(|only| only == name)
        });
    }
    ensure!(
        !rows.is_empty() || is_selected(build_time::NAME),
        "no row name contains any of the `--only` values {:?}",
        options.only
    );

    let mut results = Vec::new();
    for row in &rows {
        eprintln!("{}", row.name);
        let mut result = RowResult::new(&row.name, row.unit, row.goal);
        // Interleave the implementations, so that drift in machine speed affects all equally.
        for _ in 0..options.runs {
            for implementation in &row.implementations {
                result.add_sample(
                    implementation,
                    sample::measure_sample(row, implementation, options.millis),
                );
            }
        }
        results.push(result);
    }
    if is_selected(build_time::NAME) {
        results.extend(build_time::measure_build()?);
    }
    report::print_report(&results, options.json);
    ensure!(
        results.iter().all(RowResult::ours_succeeded),
        "at least one row failed for the implementation `ours`"
    );
    Ok(())
}
