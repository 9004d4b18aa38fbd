//! Computes medians and ratios, and prints them as a table or JSON.

use anyhow::Result;
use serde_json::{Value, json};

const PEERS: [&str; 3] = ["rmcp", "turbomcp", "pmcp"];

/// All runs of one row.
pub struct RowResult {
    name: String,
    unit: &'static str,
    goal: Option<f64>,
    implementations: Vec<RunSet>,
}

struct RunSet {
    implementation: &'static str,
    samples: Vec<Value>,
    failure: Option<String>,
}

impl RunSet {
    fn collect_sorted_values(&self, metric: &str) -> Vec<f64> {
        let mut values: Vec<_> =
            self.samples.iter().filter_map(|sample| sample[metric].as_f64()).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// The median of `metric`, or `None` if any run failed.
    fn median(&self, metric: &str) -> Option<f64> {
        let values = self.collect_sorted_values(metric);
        values.get(values.len() / 2).copied().filter(|_| self.failure.is_none())
    }

    /// The range of the runs, as a percentage of their median.
    fn spread(&self) -> Option<f64> {
        let (values, median) = (
            self.collect_sorted_values("value"),
            self.median("value").filter(|median| *median > 0.0)?,
        );
        Some((values.last()? - values.first()?) / median * 100.0)
    }
}

impl RowResult {
    pub fn new(name: &str, unit: &'static str, goal: Option<f64>) -> Self {
        Self { name: name.to_owned(), unit, goal, implementations: Vec::new() }
    }

    pub fn add_sample(&mut self, implementation: &'static str, sample: Result<Value>) {
        let index = self
            .implementations
            .iter()
            .position(|runs| runs.implementation == implementation)
            .unwrap_or_else(|| {
                self.implementations.push(RunSet {
                    implementation,
                    samples: Vec::new(),
                    failure: None,
                });
                self.implementations.len() - 1
            });
        match sample {
            Ok(sample) => self.implementations[index].samples.push(sample),
            Err(error) => {
                eprintln!("  {implementation} failed: {error:#}");
                self.implementations[index].failure = Some(format!("{error:#}"));
            }
        }
    }

    pub fn ours_succeeded(&self) -> bool {
        self.find_runs("ours").is_none_or(|runs| runs.failure.is_none())
    }

    fn find_runs(&self, implementation: &str) -> Option<&RunSet> {
        self.implementations.iter().find(|runs| runs.implementation == implementation)
    }

    /// The fastest peer's cost divided by ours.
    fn ratio(&self) -> Option<f64> {
        let best = PEERS
            .iter()
            .filter_map(|peer| self.find_runs(peer)?.median("value"))
            .min_by(f64::total_cmp)?;
        Some(best / self.find_runs("ours")?.median("value")?)
    }

    fn to_json(&self) -> Value {
        let implementations = self.implementations.iter().map(|runs| {
            let metrics = json!({
                "median": runs.median("value"),
                "runs": runs.collect_sorted_values("value"),
                "spread_percent": runs.spread(),
                "calls_per_second": runs.median("calls_per_second"),
                "p50_us": runs.median("p50_us"),
                "p99_us": runs.median("p99_us"),
                "failure": runs.failure,
            });
            (runs.implementation, metrics)
        });
        let implementations = Value::from_iter(implementations);
        json!({"row": self.name, "unit": self.unit, "goal": self.goal, "ratio": self.ratio(), "contenders": implementations})
    }

    fn to_line(&self) -> String {
        let format_cost = |implementation| match self.find_runs(implementation) {
            Some(runs) if runs.failure.is_some() => "failed".to_owned(),
            runs => format_number(runs.and_then(|runs| runs.median("value"))),
        };
        let ours = self.find_runs("ours");
        let format_timing = |metric| {
            format_number(ours.and_then(|runs| runs.median(metric)).filter(|value| *value > 0.0))
        };
        let goal = match (self.goal, self.ratio()) {
            (Some(goal), Some(ratio)) if ratio < goal => format!("{goal} (missed)"),
            (None, Some(ratio)) if ratio < 1.0 => "(lost)".to_owned(),
            (goal, _) => goal.map(|goal| goal.to_string()).unwrap_or_default(),
        };
        let spread =
            ours.and_then(RunSet::spread).map(|spread| format!("{spread:.0}%")).unwrap_or_default();
        let costs = ["ours", "rmcp", "turbomcp", "pmcp", "baseline"].map(format_cost).join(" | ");
        let timings = ["calls_per_second", "p50_us", "p99_us"].map(format_timing).join(" | ");
        format!(
            "| {} | {} | {costs} | {} | {goal} | {spread} | {timings} |",
            self.name,
            self.unit,
            format_number(self.ratio())
        )
    }
}

/// Formats `value` with three significant digits, or with no decimals from 100 up.
fn format_number(value: Option<f64>) -> String {
    match value {
        Some(value) if value.abs() >= 100.0 => format!("{value:.0}"),
        Some(value) if value.abs() >= 10.0 => format!("{value:.1}"),
        Some(value) => format!("{value:.2}"),
        None => String::new(),
    }
}

pub fn print_report(results: &[RowResult], as_json: bool) {
    let ratios: Vec<_> = results
        .iter()
        .filter(|row| row.name.starts_with("client:"))
        .filter_map(RowResult::ratio)
        .collect();
    let mean = (!ratios.is_empty())
        .then(|| (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp());
    if as_json {
        let rows = Value::from_iter(results.iter().map(RowResult::to_json));
        return println!("{:#}", json!({"rows": rows, "client_geometric_mean": mean}));
    }
    println!(
        "| Row | Unit | Ours | rmcp | turbomcp | pmcp | Baseline | Best peer / ours | Goal | Our spread | Our calls/s | Our p50 µs | Our p99 µs |"
    );
    println!("|---|---|{}", "--:|".repeat(11));
    results.iter().for_each(|row| println!("{}", row.to_line()));
    if mean.is_some() {
        println!("\nGeometric mean of {} client rows: {}", ratios.len(), format_number(mean));
    }
}
