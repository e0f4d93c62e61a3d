//! The figures of docs/benchmarks.md. Each function prints its own, and none fails for being slow.

mod backup;
mod changes;
#[path = "../common/mod.rs"]
mod common;
mod gateway;
mod import;
mod limits;
mod mysql;
mod outage;
mod patroni;
mod replay;
mod setup;
mod throughput;
mod upgrade;

fn median<T: PartialOrd + Copy>(values: &[T]) -> T {
    let mut sorted = values.to_vec();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
    sorted[sorted.len() / 2]
}

/// BENCH_RUNS, or five.
fn runs() -> usize {
    std::env::var("BENCH_RUNS").map_or(5, |text| text.parse().unwrap())
}

/// For what runs on loopback. Building the release's image leaves it there.
fn release_binary() -> std::path::PathBuf {
    let debug = std::path::Path::new(env!("CARGO_BIN_EXE_database-operator"));
    let triple = debug.ancestors().nth(2).unwrap();
    triple.with_file_name("image").join(triple.file_name().unwrap()).join("release/database-operator")
}
