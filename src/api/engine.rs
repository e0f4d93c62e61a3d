//! The engines, and the facts about each that code outside `engine/` needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Postgresql,
    Mysql,
}

/// What differs between the engines, as data.
#[derive(Debug)]
pub struct Profile {
    /// As in `spec.engine`. Also the scheme of its URIs.
    pub name: &'static str,
    pub port: u16,
    /// Appended to a URI to ask for TLS. MySQL's drivers agree on no such option, and most use TLS unasked.
    pub uri_query: &'static str,
    pub jdbc_tls_option: &'static str,
    pub memory_request: &'static str,
    /// How many leading numbers of a version name the format of its data.
    series_numbers: usize,
}

impl Engine {
    pub fn profile(self) -> &'static Profile {
        match self {
            Self::Postgresql => &Profile {
                name: "postgresql",
                port: 5432,
                uri_query: "?sslmode=require",
                jdbc_tls_option: "sslmode=require",
                memory_request: "256Mi",
                series_numbers: 1,
            },
            Self::Mysql => &Profile {
                name: "mysql",
                port: 3306,
                uri_query: "",
                jdbc_tls_option: "sslMode=REQUIRED",
                memory_request: "512Mi",
                series_numbers: 2,
            },
        }
    }

    /// The major version of a server's version: `17` of PostgreSQL 17.6, `8.4` of MySQL 8.4.2.
    pub fn series(self, version: &str) -> String {
        version_numbers(version).take(self.profile().series_numbers).collect::<Vec<_>>().join(".")
    }

    /// Whether a server of version `running` belongs to the major version that the image tag `tag` asks for.
    pub fn tag_covers(self, tag: &str, running: &str) -> bool {
        version_numbers(tag).zip(version_numbers(running)).take(self.profile().series_numbers).all(|(a, b)| a == b)
    }
}

fn version_numbers(version: &str) -> impl Iterator<Item = &str> {
    version.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default().split('.')
}

#[cfg(test)]
mod tests {
    use super::Engine::*;

    #[test]
    fn a_series_is_the_part_of_a_version_that_names_the_data_format() {
        assert_eq!(Postgresql.series("17.6"), "17");
        assert_eq!(Postgresql.series("18beta1"), "18");
        assert_eq!(Mysql.series("8.4.2-commercial"), "8.4");
    }

    #[test]
    fn a_tag_covers_the_servers_of_its_series() {
        assert!(Postgresql.tag_covers("13.4", "13.5"));
        assert!(Postgresql.tag_covers("17-alpine", "17.6"));
        assert!(!Postgresql.tag_covers("16", "17.6"));
        assert!(Mysql.tag_covers("9", "9.6.0"));
        assert!(!Mysql.tag_covers("8.4", "8.0.33"));
    }
}
