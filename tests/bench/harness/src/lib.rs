//! Code shared by all implementations: the job configuration, workloads and measurement.

mod job;
mod measure;
pub mod serving;
pub mod workload;

pub use job::{Job, Role, Target};
pub use measure::{BenchClient, Meter, Sample, bench_client, read_resident_bytes};
pub use workload::{Decoded, Workload};
