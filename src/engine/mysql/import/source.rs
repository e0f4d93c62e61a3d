//! Connections to the source.

use std::time::Duration;

use mysql_async::{Conn, OptsBuilder, SslOpts};

use crate::engine::import::{Job, SourceTls};
use crate::engine::mysql::client::literal;
use crate::engine::{Result, within};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const LARGEST_PACKET: usize = 1 << 30;

/// Both sides then write and read every value in the same way, and take whatever the source has stored.
pub const TEXT_FORM: &str = "\
    SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', autocommit = 1, \
    sql_select_limit = 18446744073709551615, max_execution_time = 0, sql_big_selects = 1, sql_quote_show_create = 1, \
    net_write_timeout = 3600, wait_timeout = 86400, transaction_isolation = 'REPEATABLE-READ'";

pub async fn connect(job: &Job) -> Result<Conn> {
    let source = &job.source;
    let tls = SslOpts::default()
        .with_disable_built_in_roots(source.ca.is_some())
        .with_root_certs(source.ca.iter().map(|pem| pem.clone().into_bytes().into()).collect())
        .with_danger_accept_invalid_certs(source.tls == SourceTls::Require)
        .with_danger_skip_domain_validation(source.tls != SourceTls::VerifyFull);
    let options = OptsBuilder::default()
        .ip_or_hostname(&source.host)
        .tcp_port(source.port)
        .user(Some(&source.user))
        .pass(Some(&source.password))
        .ssl_opts((source.tls != SourceTls::Disable).then_some(tls))
        .tcp_keepalive(Some(CONNECT_TIMEOUT))
        .prefer_socket(false)
        .max_allowed_packet(Some(LARGEST_PACKET))
        .init(vec![TEXT_FORM]);
    within(CONNECT_TIMEOUT, Conn::new(options)).await
}

/// The job's databases, as an SQL list that is compared byte for byte.
pub fn listed(job: &Job) -> String {
    let name = |name: &str| format!("CAST(if(@@lower_case_table_names, lower({0}), {0}) AS BINARY)", literal(name));
    format!("({})", job.databases().map(name).collect::<Vec<_>>().join(", "))
}
