//! The engines, and the facts about each that code outside `engine/` needs.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Postgresql,
    Mysql,
}

pub const MYSQL_ADMIN_PORT: u16 = 3307;

/// What differs between the engines, as data.
#[derive(Debug)]
pub struct Profile {
    /// As in `spec.engine`. Also the scheme of its URIs.
    pub name: &'static str,
    pub port: u16,
    /// Where the operator, backups and replicas get in when clients have filled the server.
    pub admin_port: Option<u16>,
    /// Appended to a URI to ask for TLS. MySQL's drivers refuse each other's options, and most use TLS unasked.
    pub uri_query: &'static str,
    /// The same for Node.js, whose `mysql2` must be asked, and whose `pg` takes `require` to mean a public CA.
    pub node_uri_query: &'static str,
    pub jdbc_tls_option: &'static str,
    pub memory_request: &'static str,
    /// Below this limit the server, the agent and its archiver don't fit.
    pub least_memory: u64,
    /// Data that has diverged can be taken back to the fork, and needn't be copied anew.
    pub can_rewind: bool,
    /// A commit that waits for acknowledgements can keep replicas from cloning or logging in. In MySQL a clone waits for
    /// prepared transactions, and a waiting account change holds the lock that logins need.
    pub waiting_commits_block_replicas: bool,
    /// A replica's receiver can't be stopped while it dials a primary that is gone, which takes a second.
    pub dialling_blocks_fence: bool,
    /// The parameter that sizes the server's cache, and the bytes that a bare number in it counts.
    pub cache_parameter: (&'static str, u64),
    /// A replica can't follow a primary of another major version, so all members stop to be upgraded.
    pub upgrades_offline: bool,
    /// The series that no upgrade may skip.
    long_term_series: &'static [&'static str],
    /// Releases before this one can't open data that a later release of their series has opened.
    downgrades_from: &'static str,
    /// How many leading numbers of a version name the format of its data.
    series_numbers: usize,
}

impl Profile {
    /// Where a gateway takes readers. Its Service for them has the usual port.
    pub fn read_port(&self) -> u16 {
        self.port + 10
    }
}

/// What an image tag asks of data that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VersionChange {
    /// A tag that moves, such as MySQL's `9`, never asks for more than this.
    WithinSeries,
    Upgrade,
    Downgrade,
    /// It must be upgraded to this series first.
    Skips(&'static str),
}

impl Engine {
    pub fn profile(self) -> &'static Profile {
        match self {
            Self::Postgresql => &Profile {
                name: "postgresql",
                port: 5432,
                admin_port: None,
                uri_query: "?sslmode=require",
                node_uri_query: "?sslmode=no-verify",
                jdbc_tls_option: "sslmode=require",
                memory_request: "256Mi",
                least_memory: 256 << 20,
                can_rewind: true,
                waiting_commits_block_replicas: false,
                dialling_blocks_fence: false,
                cache_parameter: ("shared_buffers", 8192),
                upgrades_offline: true,
                long_term_series: &[],
                downgrades_from: "0",
                series_numbers: 1,
            },
            Self::Mysql => &Profile {
                name: "mysql",
                port: 3306,
                admin_port: Some(MYSQL_ADMIN_PORT),
                uri_query: "",
                node_uri_query: "?ssl=%7B%22rejectUnauthorized%22%3Afalse%7D",
                jdbc_tls_option: "sslMode=REQUIRED",
                memory_request: "512Mi",
                least_memory: 512 << 20,
                can_rewind: false,
                waiting_commits_block_replicas: true,
                dialling_blocks_fence: true,
                cache_parameter: ("innodb_buffer_pool_size", 1),
                upgrades_offline: false,
                long_term_series: &["8.4", "9.7"],
                downgrades_from: "8.0.35",
                series_numbers: 2,
            },
        }
    }

    /// The major version of a server's version: `17` of PostgreSQL 17.6, `8.4` of MySQL 8.4.2.
    pub fn series(self, version: &str) -> String {
        version_numbers(version).take(self.profile().series_numbers).collect::<Vec<_>>().join(".")
    }

    /// What the image tag `tag` means for data that a server of version `data` has made.
    pub fn version_change(self, tag: &str, data: &str) -> VersionChange {
        let (wanted, held) = (self.series(tag), self.series(data));
        let lies_between = |series: &&&str| is_older(&held, series) && is_older(series, &wanted);
        match self.profile().long_term_series.iter().find(lies_between) {
            Some(series) => VersionChange::Skips(series),
            None if is_older(&held, &wanted) => VersionChange::Upgrade,
            None if is_older(&wanted, &held) => VersionChange::Downgrade,
            None => VersionChange::WithinSeries,
        }
    }

    /// Whether a server of `version` can start on data of its series that a server of `data` has opened.
    pub fn can_open(self, version: &str, data: &str) -> bool {
        !is_older(version, data) || !is_older(version, self.profile().downgrades_from)
    }
}

/// Compares as many numbers as both have, since a short tag stands for the newest release under it.
pub fn is_older(version: &str, than: &str) -> bool {
    let pairs = version_numbers(version).zip(version_numbers(than));
    let mut numbers = pairs.map(|(this, other)| (this.parse::<u32>().ok(), other.parse().ok()));
    numbers.find(|(this, other)| this != other).is_some_and(|(this, other)| this < other)
}

fn version_numbers(version: &str) -> impl Iterator<Item = &str> {
    version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default().split('.')
}

#[cfg(test)]
mod tests {
    use super::Engine::*;
    use super::VersionChange::*;

    #[test]
    fn a_series_is_the_part_of_a_version_that_names_the_data_format() {
        assert_eq!(Postgresql.series("17.6"), "17");
        assert_eq!(Postgresql.series("18beta1"), "18");
        assert_eq!(Mysql.series("8.4.2-commercial"), "8.4");
    }

    #[test]
    fn only_mysql_before_8_0_35_refuses_the_data_of_a_later_release() {
        assert!(!Mysql.can_open("8.0.32", "8.0.33") && !Mysql.can_open("8.0.34-debian", "8.0.100"));
        assert!(Mysql.can_open("8.0.33", "8.0.32") && Mysql.can_open("8.0", "8.0.33"));
        assert!(Mysql.can_open("8.0.35", "8.0.40") && Mysql.can_open("8.4.0", "8.4.2"));
        assert!(Postgresql.can_open("17.5", "17.10"));
    }

    #[test]
    fn only_a_tag_of_a_later_series_is_an_upgrade() {
        for (engine, tag, data, change) in [
            (Postgresql, "13.4", "13.5", WithinSeries),
            (Postgresql, "17-alpine", "17.6", WithinSeries),
            (Postgresql, "16", "17.6", Downgrade),
            (Postgresql, "18.1-bookworm", "13.5", Upgrade),
            (Mysql, "9", "9.5.0", WithinSeries),
            (Mysql, "8.4", "8.0.33", Upgrade),
            (Mysql, "9", "8.4.2", Upgrade),
            (Mysql, "9.10", "9.7.0", Upgrade),
            (Mysql, "8.0", "8.4.2", Downgrade),
            (Mysql, "9.6", "8.0.33", Skips("8.4")),
            (Mysql, "26.7", "9.6.0", Skips("9.7")),
        ] {
            assert_eq!(engine.version_change(tag, data), change, "{data} to {tag}");
        }
    }
}
