//! Connections to the source.

use std::time::Duration;

use tokio::process::Command;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::engine::import::{Job, Source, SourceTls};
use crate::engine::{Result, within};
use crate::tls::foreign::{self, Check};
use crate::util::write_atomically;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Both sides then write and read every value in the same way, and no row is left out in silence.
pub const TEXT_FORM: &str = "\
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; SET extra_float_digits = 3; \
    SET bytea_output = hex; SET lc_monetary = 'C'; SET xmloption = content; SET standard_conforming_strings = on; \
    SET array_nulls = on; SET quote_all_identifiers = off; SET row_security = off; SET default_transaction_read_only = off; \
    SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0; SET lock_timeout = 0; \
    SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings \
    WHERE name IN ('idle_in_transaction_session_timeout', 'idle_session_timeout', 'transaction_timeout')";
pub const OWN_PATH: &str = "SET search_path = pg_catalog, pg_temp";

pub fn tls(source: &Source) -> Result<rustls::ClientConfig> {
    let check = match source.tls {
        SourceTls::Disable | SourceTls::Require => Check::Nothing,
        SourceTls::VerifyCa => Check::Authority,
        SourceTls::VerifyFull => Check::AuthorityAndName,
    };
    Ok(foreign::client_config(check, source.ca.as_deref())?)
}

pub async fn connect(job: &Job, database: &str) -> Result<Client> {
    let (source, mut config) = (&job.source, Config::new());
    config.host(&source.host).port(source.port).user(&source.user).password(&source.password).dbname(database);
    config.ssl_mode(if source.tls == SourceTls::Disable { SslMode::Disable } else { SslMode::Require });
    config.application_name(&job.orders.name).tcp_user_timeout(CONNECT_TIMEOUT * 2);
    config.keepalives_idle(CONNECT_TIMEOUT).keepalives_interval(CONNECT_TIMEOUT / 2);
    let (client, connection) = within(CONNECT_TIMEOUT, config.connect(MakeRustlsConnect::new(tls(source)?))).await?;
    tokio::spawn(connection);
    // If we vanish, the source soon ends our snapshot, which holds back its vacuum.
    let keepalive = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";
    within(CONNECT_TIMEOUT, client.batch_execute(&format!("{OWN_PATH}; {TEXT_FORM}; {keepalive}"))).await?;
    Ok(client)
}

/// A session in a database that isn't imported, and so stays open when the others are closed.
pub async fn connect_beside(job: &Job) -> Result<Client> {
    let named =
        Some(job.source.database.as_str()).filter(|name| !name.is_empty() && job.databases().all(|ours| ours != *name));
    let first = connect(job, named.unwrap_or("postgres")).await;
    if first.is_ok() { first } else { connect(job, "template1").await.or(first) }
}

/// Has one of PostgreSQL's programs log in as we do.
pub fn direct(command: &mut Command, job: &Job, database: &str) -> Result<()> {
    let (source, authorities) = (&job.source, job.paths.run_dir.join("import-ca.crt"));
    let mode = match source.tls {
        SourceTls::Disable => "disable",
        SourceTls::Require => "require",
        SourceTls::VerifyCa => "verify-ca",
        SourceTls::VerifyFull => "verify-full",
    };
    if matches!(source.tls, SourceTls::VerifyCa | SourceTls::VerifyFull) {
        let public =
            webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec()));
        write_atomically(
            &authorities,
            source.ca.clone().unwrap_or_else(|| pem::encode_many(&public.collect::<Vec<_>>())),
        )?;
        command.env("PGSSLROOTCERT", authorities);
    }
    command.env("PGHOST", &source.host).env("PGPORT", source.port.to_string()).env("PGUSER", &source.user);
    command.env("PGPASSWORD", &source.password).env("PGDATABASE", database).env("PGSSLMODE", mode);
    command.env("PGAPPNAME", &job.orders.name).env("PGCONNECT_TIMEOUT", "10").env("PGGSSENCMODE", "disable");
    command.args(["--no-password", "--dbname=keepalives_idle=10 keepalives_interval=5 keepalives_count=3"]);
    Ok(())
}
