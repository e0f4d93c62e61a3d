//! Real drivers and load generators, each with sessions that never connect again. Any error ends a program.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use database_operator::api::Engine;
use database_operator::tls::{Authority, Holder};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::group::identity;
use super::sql::Target;
use super::{eventually, local, same};

pub struct Steady {
    user: Target,
    /// Each writes rows under its name, and says at its end how many.
    drivers: Vec<(&'static str, Child)>,
    generators: Vec<(String, Child)>,
    _directory: TempDir,
}

pub fn pgbench(user: &Target, flags: &str) -> Command {
    let mut command = Command::new(local::programs(Engine::Postgresql, "17.10").join("pgbench"));
    command.env("PGPASSWORD", &user.password).env("PGSSLMODE", "require").args(flags.split(' '));
    command.args(["-h", &user.host, "-p", &user.port.unwrap_or(5432).to_string(), "-U", &user.user, &user.database]);
    command
}

/// For TLS, sysbench needs a certificate of its own in its directory. A gateway never asks for it.
pub fn sysbench_directory(user: &Target, authority: &Authority) -> TempDir {
    let (directory, own) = (TempDir::new().unwrap(), identity(authority, Holder::Backup));
    for (file, text) in
        [("cacert.pem", user.ca.as_ref().unwrap()), ("client-cert.pem", &own.certificate), ("client-key.pem", &own.key)]
    {
        std::fs::write(directory.path().join(file), text).unwrap();
    }
    directory
}

/// It takes its password only as an argument.
pub fn sysbench(user: &Target, directory: &TempDir, flags: &str) -> Command {
    let mut command = Command::new("sysbench");
    command.current_dir(directory.path()).args(flags.split(' '));
    command.args(["--db-driver=mysql", "--mysql-ssl=on", "--mysql-ignore-errors=1213", "--table-size=10000"]);
    let port = user.port.unwrap_or(3306).to_string();
    for (flag, value) in [
        ("host", &user.host),
        ("port", &port),
        ("user", &user.user),
        ("password", &user.password),
        ("db", &user.database),
    ] {
        command.arg(format!("--mysql-{flag}={value}"));
    }
    command
}

/// Gives what it printed.
pub async fn run(mut command: Command) -> String {
    let output = command.kill_on_drop(true).output().await.unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

fn spawn(mut command: Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

fn driver(user: &Target, name: &str) -> Command {
    let (tools, profile) = (local::tools().join("applications"), user.engine.profile());
    let source = |file: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/applications/steady").join(file);
    let (Target { host, user: login, .. }, password) = (user, utf8_percent_encode(&user.password, NON_ALPHANUMERIC));
    let url = |query: &str| format!("{}://{login}:{password}@{host}/app{query}", profile.name);
    let (program, file, url) = match (name, user.engine) {
        ("pg" | "mysql2", _) => (tools.join("bin/node"), "steady.js", url(profile.node_uri_query)),
        ("jdbc", engine) => {
            let options = match engine {
                Engine::Postgresql => format!("postgresql://{host}/app?sslmode=require&password={password}"),
                Engine::Mysql => format!(
                    "mariadb://{host}/app?useSsl=true&trustServerCertificate=true&useServerPrepStmts=true&password={}",
                    user.password
                ),
            };
            (PathBuf::from("java"), "Steady.java", format!("jdbc:{options}&user={login}"))
        }
        _ => (tools.join("bin/python"), "steady.py", url(profile.uri_query)),
    };
    let mut command = Command::new(program);
    command.arg(source(file)).arg(name).env("DATABASE_URL", url).env("NODE_PATH", tools.join("node_modules"));
    command.env("CLASSPATH", "/usr/share/java/postgresql.jar:/usr/share/java/mariadb-java-client.jar");
    command
}

impl Steady {
    /// Returns once every driver has committed.
    pub async fn start(user: &Target) -> Self {
        user.run("DROP TABLE IF EXISTS steady; CREATE TABLE steady (driver varchar(20) NOT NULL, turn int)")
            .await
            .unwrap();
        let directory = sysbench_directory(user, &Authority::generate(SystemTime::now()).unwrap());
        let (names, generators): (&[_], Vec<_>) = if user.engine == Engine::Postgresql {
            run(pgbench(user, "-i -q")).await;
            let mode = |mode| (format!("pgbench {mode}"), pgbench(user, &format!("-n -c 2 -R 10 -T 9999 -M {mode}")));
            (&["psycopg", "asyncpg", "django", "jdbc", "pg"], ["simple", "extended", "prepared"].map(mode).into())
        } else {
            run(sysbench(user, &directory, "oltp_read_write cleanup")).await;
            run(sysbench(user, &directory, "oltp_read_write prepare")).await;
            let load = sysbench(user, &directory, "oltp_read_write run --threads=2 --time=9999 --rate=5");
            (&["pymysql", "django", "jdbc", "mysql2"], vec![("sysbench".into(), load)])
        };
        let drivers = names.iter().map(|name| (*name, spawn(driver(user, name)))).collect();
        let generators = generators.into_iter().map(|(name, command)| (name, spawn(command))).collect();
        let mut steady = Self { user: user.clone(), drivers, generators, _directory: directory };
        eventually("every driver commits", 90, async || {
            steady.check().await;
            same(user.run("SELECT count(DISTINCT driver) FROM steady").await?, names.len().to_string())
        })
        .await;
        steady
    }

    /// Fails with the words of a program that has ended.
    pub async fn check(&mut self) {
        if let Some(at) = self.drivers.iter_mut().position(|(_, child)| child.try_wait().unwrap().is_some()) {
            let (name, child) = self.drivers.remove(at);
            panic!("{name} has ended: {:?}", child.wait_with_output().await);
        }
        if let Some(at) = self.generators.iter_mut().position(|(_, child)| child.try_wait().unwrap().is_some()) {
            let (name, child) = self.generators.remove(at);
            panic!("{name} has ended: {:?}", child.wait_with_output().await);
        }
    }

    /// Checks that none had an error, and that each commit is there once. Gives the numbers of commits.
    pub async fn finish(mut self) -> String {
        self.check().await;
        let mut summary = Vec::new();
        for (name, mut child) in self.generators {
            child.start_kill().unwrap();
            // pgbench goes on when only some of its clients have failed.
            assert_eq!(String::from_utf8_lossy(&child.wait_with_output().await.unwrap().stderr), "", "{name}");
            summary.push(name);
        }
        for (name, child) in self.drivers {
            let output = child.wait_with_output().await.unwrap();
            assert!(output.status.success(), "{name}: {output:?}");
            let count = String::from_utf8(output.stdout).unwrap().trim().to_owned();
            let stored = format!("SELECT count(*), count(DISTINCT turn) FROM steady WHERE driver = '{name}'");
            assert_eq!(self.user.run(&stored).await.unwrap(), format!("{count}|{count}"), "{name}");
            summary.push(format!("{name} ({count} commits)"));
        }
        summary.join(", ")
    }
}
