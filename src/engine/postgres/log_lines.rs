//! What a line of PostgreSQL's log means. A standby's troubles show nowhere else, and have no codes there.

use crate::engine::process::Meaning;

/// Only the server's own processes are believed. A session can't forge their prefix, since the lines that continue
/// a message begin with a tab.
/// A standby that is ahead of its primary is not broken: it may hold the only copy of a commit.
pub(super) fn meaning(line: &str) -> Meaning {
    const BROKEN: [&str; 6] = [
        "could not receive timeline history file",
        "has already been removed",
        "is not in this server's history",
        "forked off current database system timeline",
        "is not a child of",
        "can no longer",
    ];
    let Some((_, rest)) = line.split_once("] ").filter(|_| !line.starts_with('\t')) else {
        return if line.starts_with("postgres:") { Meaning::Failure } else { Meaning::Nothing };
    };
    let is_from = |process: &str| rest.starts_with(process);
    let is_fatal = rest.contains("FATAL:") || rest.contains("PANIC:");
    if (is_from("startup:") || is_from("walreceiver:")) && BROKEN.iter().any(|text| rest.contains(text)) {
        Meaning::Broken
    } else if is_from("startup:") && rest.contains("consistent recovery state reached") {
        Meaning::Recovered
    } else if is_fatal && (is_from("startup:") || is_from("postmaster:") || is_from("checkpointer:")) {
        Meaning::Failure
    } else {
        Meaning::Nothing
    }
}
