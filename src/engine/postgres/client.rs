//! Connections to PostgreSQL, and the two ways in which text enters its SQL.

use std::net::IpAddr;
use std::time::{Duration, Instant};

pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, NoTls, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::engine::accounts::Login;
use crate::engine::{Error, POLL, Paths, Result};
use crate::tls::{CERTIFICATE_FILE, Identity, KEY_FILE, SERVER_CA_FILE};

pub const SUPERUSER: &str = "postgres";
pub const BACKUP_USER: &str = "dbop_backup";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// No setting of a database or a role can make us run a user's function, or put a statement into the log.
const OPTIONS: &str = "-c search_path=pg_catalog,pg_temp -c role=none -c default_transaction_read_only=off \
                       -c statement_timeout=0 -c synchronous_commit=on -c log_min_error_statement=panic \
                       -c log_statement=none -c log_min_duration_statement=-1 -c log_min_duration_sample=-1 \
                       -c log_transaction_sample_rate=0 -c log_duration=off -c local_preload_libraries= \
                       -c plpgsql.extra_errors=none";
/// Nor can a parameter stop our statements. A standby refuses serializable ones.
pub const SESSION: &str = "-c default_transaction_isolation=read\\ committed -c lock_timeout=0 \
                       -c idle_in_transaction_session_timeout=0 -c standard_conforming_strings=on";

/// Whatever else a database's owner has set gets the server's built-in value.
const UNDO_DATABASE_SETTINGS: &str = "SELECT set_config(name, boot_val, false) FROM pg_settings \
                                      WHERE source = 'database' AND context = 'user'";

/// For REINDEX and ANALYZE, after which the session must name nothing without its schema. They run a user's functions
/// with the rights of the table's owner, and those functions may count on the path that applications have.
pub const USERS_SEARCH_PATH: &str = "\
    SELECT set_config('search_path', coalesce((SELECT substr(setting, 13) FROM pg_db_role_setting, unnest(setconfig) setting \
    WHERE (setdatabase, setrole) = ((SELECT oid FROM pg_database WHERE datname = current_database()), 0) \
    AND starts_with(setting, 'search_path=')), '\"$user\", public'), false)";

fn config(user: &str, database: &str) -> Config {
    let mut config = Config::new();
    config.user(user).dbname(database).application_name("database-operator").connect_timeout(CONNECT_TIMEOUT);
    config.options(if user == SUPERUSER { format!("{SESSION} {OPTIONS}") } else { SESSION.into() });
    config
}

pub async fn local(paths: &Paths) -> Result<Client> {
    local_to(paths, "postgres").await
}

pub async fn local_to(paths: &Paths, database: &str) -> Result<Client> {
    local_as(paths, SUPERUSER, database).await
}

pub async fn local_as(paths: &Paths, user: &str, database: &str) -> Result<Client> {
    let mut config = config(user, database);
    config.host_path(&paths.run_dir);
    connect(&config, NoTls).await
}

/// A client holds one of the connections that are reserved for us while it logs in, and is only then turned away. So
/// when many keep trying, we need several tries too.
async fn connect<T>(config: &Config, tls: T) -> Result<Client>
where
    T: MakeTlsConnect<Socket, Stream: Send + 'static> + Clone,
{
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    loop {
        match config.connect(tls.clone()).await {
            Ok((client, connection)) => {
                tokio::spawn(connection);
                if config.get_user() == Some(SUPERUSER) && config.get_dbname() != Some("postgres") {
                    client.batch_execute(UNDO_DATABASE_SETTINGS).await?;
                }
                return Ok(client);
            }
            Err(error) if error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) && Instant::now() < deadline => {
                tokio::time::sleep(POLL).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Whether the server refused a statement for a value in it.
pub fn is_bad_value(error: &Error) -> bool {
    matches!(error, Error::Postgres(error) if error.code().is_some_and(|code| code.code().starts_with("22")))
}

/// Logs in by certificate.
pub async fn remote(address: IpAddr, user: &str, database: &str, identity: &Identity) -> Result<Client> {
    over_tls(config(user, database), address, identity).await
}

/// Logs in by password, with the settings that an application would have.
pub async fn as_user(address: IpAddr, login: &Login, database: &str, identity: &Identity) -> Result<Client> {
    let mut config = config(&login.user.name, database);
    config.password(&login.password).options("");
    over_tls(config, address, identity).await
}

async fn over_tls(mut config: Config, address: IpAddr, identity: &Identity) -> Result<Client> {
    config.hostaddr(address).host(identity.server_host()?).ssl_mode(SslMode::Require);
    config.keepalives_idle(Duration::from_secs(10));
    connect(&config, MakeRustlsConnect::new(identity.database_client_config()?)).await
}

/// A connection string by which PostgreSQL's own programs log in with our certificate.
pub fn conninfo(host: &str, user: &str, paths: &Paths) -> String {
    let file = |name: &str| paths.private_tls().join(name).display().to_string();
    let quote = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
    format!(
        "host={} user={user} dbname=postgres sslmode=verify-ca sslrootcert={} sslcert={} sslkey={} gssencmode=disable \
         connect_timeout=5 keepalives_idle=10 keepalives_interval=5 keepalives_count=3",
        quote(host),
        quote(&file(SERVER_CA_FILE)),
        quote(&file(CERTIFICATE_FILE)),
        quote(&file(KEY_FILE)),
    )
}
