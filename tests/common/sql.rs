//! An application's connection, to either engine.

use std::net::IpAddr;
use std::time::Duration;

use database_operator::api::Engine;
use database_operator::tls::Holder;
use database_operator::util::describe;
use futures::future::BoxFuture;
use mysql_async::prelude::Queryable;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::task::JoinHandle;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::config::SslMode;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Target {
    pub engine: Engine,
    /// An address, or a socket as the engine's driver wants it.
    pub host: String,
    pub user: String,
    pub password: String,
    pub database: String,
    /// With one, the connection must be TLS to `holder`.
    pub ca: Option<String>,
    pub holder: Holder,
    /// Unless it is the engine's usual one.
    pub port: Option<u16>,
}

pub enum Session {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

impl Target {
    pub fn at(&self, address: IpAddr) -> Self {
        Self { host: address.to_string(), ..self.clone() }
    }

    pub fn in_database(&self, database: &str) -> Self {
        Self { database: database.into(), ..self.clone() }
    }

    pub async fn connect(&self) -> Result<Session, String> {
        self.connect_within(CONNECT_TIMEOUT).await
    }

    pub async fn connect_within(&self, patience: Duration) -> Result<Session, String> {
        let connecting = async {
            match self.engine {
                Engine::Postgresql => {
                    self.postgres().await.map(|(session, _)| session).map_err(|error| describe(&error))
                }
                Engine::Mysql => self.mysql().await.map_err(|error| error.to_string()),
            }
        };
        tokio::time::timeout(patience, connecting).await.map_err(|_| "no connection in time".to_string())?
    }

    /// Runs statements on a connection of their own.
    pub async fn run(&self, sql: &str) -> Result<String, String> {
        let mut session = self.connect().await?;
        let rows = session.run(sql).await;
        if let Session::MySql(connection) = session {
            let _ = connection.disconnect().await;
        }
        rows
    }

    /// Runs `sql` on a session that then stays idle. The future gives the error with which that session has ended.
    pub async fn connect_for_last_words(&self, sql: &str) -> BoxFuture<'static, Result<String, String>> {
        let (mut session, ended) = match self.engine {
            Engine::Postgresql => self.postgres().await.map(|(session, ended)| (session, Some(ended))).unwrap(),
            Engine::Mysql => (self.connect().await.unwrap(), None),
        };
        session.run(sql).await.expect(sql);
        Box::pin(async move {
            match (session.run("SELECT 1").await, ended) {
                (Err(_), Some(ended)) => ended.await.unwrap().map(|()| String::new()).map_err(|error| describe(&error)),
                (answer, _) => answer,
            }
        })
    }

    pub fn postgres_tls(&self) -> tokio_postgres_rustls::MakeRustlsConnect {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(
            self.ca.iter().flat_map(|ca| CertificateDer::pem_slice_iter(ca.as_bytes()).flatten()),
        );
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls =
            tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        tokio_postgres_rustls::MakeRustlsConnect::new(tls)
    }

    async fn postgres(
        &self,
    ) -> Result<(Session, JoinHandle<Result<(), tokio_postgres::Error>>), tokio_postgres::Error> {
        let mut config = tokio_postgres::Config::new();
        config.user(&self.user).password(&self.password).dbname(&self.database).tcp_user_timeout(CONNECT_TIMEOUT);
        match &self.ca {
            Some(_) => {
                config.hostaddr(self.host.parse().unwrap()).host(self.holder.dns_name()).ssl_mode(SslMode::Require)
            }
            None => config.host(&self.host).ssl_mode(SslMode::Disable),
        };
        let (client, connection) = config.port(self.port.unwrap_or(5432)).connect(self.postgres_tls()).await?;
        Ok((Session::Postgres(client), tokio::spawn(connection)))
    }

    async fn mysql(&self) -> Result<Session, mysql_async::Error> {
        let tls = self.ca.as_ref().map(|ca| {
            let roots = mysql_async::SslOpts::default().with_disable_built_in_roots(true);
            let tls = roots.with_root_certs(vec![ca.clone().into_bytes().into()]);
            tls.with_danger_tls_hostname_override(Some(self.holder.dns_name()))
        });
        let options = mysql_async::OptsBuilder::default().user(Some(&self.user)).pass(Some(&self.password));
        let options = options.db_name(Some(&self.database)).prefer_socket(false).ssl_opts(tls);
        let options = if self.host.starts_with('/') {
            options.socket(Some(&self.host))
        } else {
            options.ip_or_hostname(&self.host).tcp_port(self.port.unwrap_or(3306))
        };
        Ok(Session::MySql(mysql_async::Conn::new(options).await?))
    }
}

impl Session {
    /// Gives the rows of all the statements: one on each line, with `|` between the columns.
    pub async fn run(&mut self, sql: &str) -> Result<String, String> {
        self.run_within(STATEMENT_TIMEOUT, sql).await
    }

    pub async fn run_within(&mut self, patience: Duration, sql: &str) -> Result<String, String> {
        let running = async {
            let mut rows = Vec::new();
            match self {
                Self::Postgres(client) => {
                    for message in client.simple_query(sql).await.map_err(|error| describe(&error))? {
                        if let SimpleQueryMessage::Row(row) = message {
                            rows.push(
                                (0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"),
                            );
                        }
                    }
                }
                Self::MySql(connection) => {
                    for statement in sql.split("; ") {
                        for row in connection
                            .query::<mysql_async::Row, _>(statement)
                            .await
                            .map_err(|error| error.to_string())?
                        {
                            let text = |i| row.get::<Option<String>, _>(i).flatten().unwrap_or("NULL".into());
                            rows.push((0..row.len()).map(text).collect::<Vec<_>>().join("|"));
                        }
                    }
                }
            }
            Ok(rows.join("\n"))
        };
        tokio::time::timeout(patience, running).await.map_err(|_| "no answer in time".to_string())?
    }
}
