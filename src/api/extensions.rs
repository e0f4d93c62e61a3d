//! The PostgreSQL extensions that work only if the server loads their library when it starts.

use super::LogicalDatabase;

/// Each one's name, which is also its library's, and the prefix of its parameters. In the order that they must load in.
pub const PRELOADED: [(&str, &str); 16] = [
    ("citus", "citus"),
    ("timescaledb", "timescaledb"),
    ("pg_stat_statements", "pg_stat_statements"),
    ("pg_stat_kcache", "pg_stat_kcache"),
    ("pg_stat_monitor", "pg_stat_monitor"),
    ("pg_qualstats", "pg_qualstats"),
    ("pg_wait_sampling", "pg_wait_sampling"),
    ("pg_show_plans", "pg_show_plans"),
    ("pg_store_plans", "pg_store_plans"),
    ("pg_hint_plan", "pg_hint_plan"),
    ("pg_cron", "cron"),
    ("pg_net", "pg_net"),
    ("pg_squeeze", "squeeze"),
    ("pg_tle", "pgtle"),
    ("pgaudit", "pgaudit"),
    ("vchord", "vchord"),
];

/// Extensions that need no preloading, and whose parameters have another prefix than their name.
pub const OTHER_PREFIXES: [(&str, &str); 2] = [("vector", "hnsw"), ("vector", "ivfflat")];

/// The libraries that the extensions of `databases` need.
pub fn libraries_to_preload(databases: &[LogicalDatabase]) -> Vec<String> {
    let is_declared =
        |name: &&str| databases.iter().flat_map(|database| &database.extensions).any(|declared| declared == name);
    PRELOADED.into_iter().map(|(name, _)| name).filter(is_declared).map(String::from).collect()
}

/// The bare names in a parameter such as `shared_preload_libraries`, which may have quotes, paths and endings.
pub fn library_names(list: &str) -> impl Iterator<Item = &str> {
    let files = list.split(',').filter_map(|path| path.trim().trim_matches('"').rsplit('/').next());
    files.map(|file| file.trim_end_matches(".so")).filter(|name| !name.is_empty())
}
