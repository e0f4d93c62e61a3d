//! A server that isn't ours, whose account has no more rights than a managed cloud database gives.

use std::fs::File;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use database_operator::api::Engine;
use database_operator::tls::{Authority, Holder};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::process::Child;

use super::sql::Target;
use super::{eventually, group, local};

const PASSWORD: &str = "p@ss/w#rd %";
const IN_URIS: &str = "p%40ss%2Fw%23rd%20%25";

pub struct Plain {
    /// It owns the database `app`.
    pub user: Target,
    pub superuser: Target,
    pub programs: PathBuf,
    /// For the next start.
    pub flags: Vec<String>,
    address: IpAddr,
    process: Option<Child>,
    workspace: TempDir,
}

impl Plain {
    /// With `can_be_followed`, it has the settings for an online import.
    pub async fn start(engine: Engine, version: &str, address: IpAddr, can_be_followed: bool) -> Self {
        let (programs, workspace) = (local::programs(engine, version), local::workspace());
        let home = workspace.path().display().to_string();
        group::identity(&Authority::generate(SystemTime::now()).unwrap(), Holder::Member)
            .write(&workspace.path().join("tls"))
            .unwrap();
        local::hand_over(&workspace.path().join("tls"));
        let (program, flags, socket, root) = match engine {
            Engine::Postgresql => (
                "initdb",
                format!(
                    "-N -U postgres --auth-host=scram-sha-256 --auth-local=trust --locale=C.UTF-8 -L {home}/share {home}/data"
                ),
                home.clone(),
                "postgres",
            ),
            Engine::Mysql => (
                "mysqld",
                format!("--no-defaults --initialize-insecure --datadir={home}/data"),
                format!("{home}/socket"),
                "root",
            ),
        };
        if engine == Engine::Postgresql {
            // `forbid_huge_pages` would kill the servers that initdb starts.
            let copy = "cp -rs \"$0/../share\" share && sample=share/postgresql.conf.sample && rm $sample && \
                        { cat \"$0/../$sample\"; echo huge_pages = off; } > $sample";
            assert!(
                std::process::Command::new("sh")
                    .args(["-c", copy])
                    .arg(&programs)
                    .current_dir(&home)
                    .status()
                    .unwrap()
                    .success()
            );
        }
        // With --no-defaults, MySQL would forget what was persisted.
        std::fs::write(workspace.path().join("my.cnf"), "").unwrap();
        let made = local::unprivileged(programs.join(program)).args(flags.split(' ')).output().await.unwrap();
        assert!(made.status.success(), "{made:?}");
        if engine == Engine::Postgresql {
            let access = "local all all trust\nhost all all all scram-sha-256\n";
            std::fs::write(workspace.path().join("data/pg_hba.conf"), access).unwrap();
        }
        let user = Target {
            engine,
            host: address.to_string(),
            user: "mover".into(),
            password: PASSWORD.into(),
            database: "app".into(),
            ca: None,
            holder: Holder::Member,
            port: None,
        };
        let superuser = Target { host: socket, user: root.into(), password: String::new(), ..user.clone() };
        let flags = if can_be_followed { Self::flags_for_following(engine) } else { Vec::new() };
        let mut server = Self { user, superuser, programs, flags, address, process: None, workspace };
        server.run().await;
        let statements = match engine {
            Engine::Postgresql => vec![
                format!("CREATE ROLE mover LOGIN REPLICATION CREATEDB PASSWORD '{PASSWORD}' IN ROLE pg_signal_backend"),
                "CREATE DATABASE app OWNER mover".into(),
            ],
            Engine::Mysql => vec![
                format!(
                    "CREATE USER mover IDENTIFIED BY '{PASSWORD}'; CREATE DATABASE app; GRANT ALL ON app.* TO mover"
                ),
                "GRANT SELECT, PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO mover".into(),
            ],
        };
        for statement in statements {
            server.beside().run(&statement).await.unwrap();
        }
        server
    }

    pub fn flags_for_following(engine: Engine) -> Vec<String> {
        let flags = match engine {
            Engine::Postgresql => ["--wal_level=logical", "--max_slot_wal_keep_size=1GB"],
            Engine::Mysql => ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
        };
        flags.map(String::from).into()
    }

    /// The superuser, outside `app`.
    pub fn beside(&self) -> Target {
        self.superuser.in_database(if self.user.engine == Engine::Mysql { "mysql" } else { "postgres" })
    }

    pub fn uri(&self, port: u16) -> String {
        format!("{}://mover:{IN_URIS}@{}:{port}/app\n", self.user.engine.profile().name, self.address)
    }

    async fn run(&mut self) {
        let (home, address) = (self.workspace.path().display(), self.address);
        let (program, flags) = match self.user.engine {
            Engine::Postgresql => (
                "postgres",
                format!(
                    "-D {home}/data -k {home} -h {address} --huge_pages=off --ssl=on --ssl_cert_file={home}/tls/tls.crt --ssl_key_file={home}/tls/tls.key"
                ),
            ),
            Engine::Mysql => (
                "mysqld",
                format!(
                    "--defaults-file={home}/my.cnf --datadir={home}/data --socket={home}/socket --bind-address={address} --mysqlx=OFF --skip-name-resolve \
                     --character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci --log-bin=binlog --log-bin-trust-function-creators"
                ),
            ),
        };
        let log = self.workspace.path().join("log");
        let mut command = local::unprivileged(self.programs.join(program));
        command
            .args(flags.split(' '))
            .args(&self.flags)
            .stderr(File::options().create(true).append(true).open(&log).unwrap());
        self.process = Some(command.spawn().unwrap());
        let with_log = |error| (error, std::fs::read_to_string(&log));
        eventually("the plain server answers", 90, async || self.beside().run("SELECT 1").await.map_err(with_log))
            .await;
    }

    /// As after a crash.
    pub async fn restart(&mut self) {
        self.crash();
        self.process.take().unwrap().wait().await.unwrap();
        self.run().await;
    }

    fn crash(&self) {
        let signal = if self.user.engine == Engine::Mysql { Signal::SIGKILL } else { Signal::SIGQUIT };
        if let Some(pid) = self.process.as_ref().and_then(Child::id) {
            let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
        }
    }

    /// What an import has made here. `app` must be open.
    pub async fn leftovers(&self) -> String {
        let sql = match self.user.engine {
            Engine::Postgresql => {
                "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication"
            }
            Engine::Mysql => "SELECT variable_name FROM performance_schema.persisted_variables",
        };
        self.superuser.run(sql).await.unwrap()
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        self.crash();
    }
}
