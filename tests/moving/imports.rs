//! The application soak's bank moves in from a plain server of an earlier major version, while its tellers work.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use chrono::Utc;
use database_operator::api::Engine::{self, Mysql};
use database_operator::api::{DatabaseStatus, Phase};
use database_operator::protocol::ImportStep::{self, *};
use database_operator::util::Task;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::sync::watch;

use crate::common::bank::table::Table;
use crate::common::bank::{self, Bank};
use crate::common::faults::Load;
use crate::common::kube::{Db, program, try_kubectl};
use crate::common::lab::{CLIENT_NODE, OUR_PROGRAM, SERVERS, Subject, processes, signal};
use crate::common::plain::Plain;
use crate::common::relay::{Network, relay};
use crate::common::{eventually, refused, same};

const BULK: u32 = 400_000;

struct Moving {
    source: Plain,
    network: watch::Sender<Network>,
    bank: Bank,
    subject: Subject,
    _relay: Task,
}

impl Moving {
    async fn start(engine: Engine, replicas: u8) -> Self {
        let (address, port) = (IpAddr::from(Ipv4Addr::from(CLIENT_NODE)), engine.profile().port);
        let source = Plain::start(engine, if engine == Mysql { "8.0.33" } else { "13.23" }, address, true).await;
        let (network, changes) = watch::channel(Network::Fine);
        let relay = Task::spawn(relay(
            tokio::net::TcpListener::bind((address, port + 1000)).await.unwrap(),
            (address, port),
            changes,
        ));
        let mut bank = Bank::open_at(&source.user).await;
        // It makes the copy and the proof last long enough to be struck.
        let numbers = match engine {
            Mysql => format!(
                "SET cte_max_recursion_depth = {BULK}; INSERT INTO bulk WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {BULK}) SELECT n FROM s"
            ),
            _ => format!("INSERT INTO bulk SELECT generate_series(1, {BULK})"),
        };
        source.user.run(&format!("CREATE TABLE bulk (id INT PRIMARY KEY); {numbers}")).await.unwrap();
        bank.shape.lock().unwrap().others.push(Table::of("bulk", "id", (1..=BULK).map(|id| id.to_string())));

        let db = Db::prepare(engine, "import").await;
        let backup = json!({"schedule": "@daily"});
        db.apply(json!({"replicas": replicas, "users": bank::users(), "backup": backup, "import": {"secretRef": {"name": "old"}}})).await;
        db.await_stalled("SecretMissing", "spec.import.secretRef").await;
        if engine == Mysql {
            source
                .beside()
                .run("REVOKE TRIGGER ON app.* FROM mover; GRANT SYSTEM_VARIABLES_ADMIN ON *.* TO mover")
                .await
                .unwrap();
        }
        db.put_secret("old", json!({"uri": source.uri(port + 1000)})).await;
        db.await_status("the import is refused", 240, |status| step(status) == Refused).await;
        db.await_stalled("ImportRefused", "run ").await;
        let subject = Subject::new(db).await;
        bank.move_to(&subject).await;
        Self { source, network, bank, subject, _relay: relay }
    }

    /// The refusal's own SQL is the cure.
    async fn cure(&self) {
        let message = self.subject.db.status().await.import.unwrap().message;
        self.source.superuser.run(message.split_once("run ").unwrap().1).await.expect(&message);
    }

    async fn await_step(&self, wanted: &[ImportStep]) {
        let db = &self.subject.db;
        let has_it = |status: &DatabaseStatus| {
            assert_ne!(step(status), Failed, "{:?}", status.import);
            wanted.contains(&step(status))
        };
        println!(
            "{:?}",
            db.await_status(&format!("the import comes to {wanted:?}"), 300, has_it).await.import.unwrap()
        );
    }

    /// It is killed as soon as the import is seen at `at`, or past it.
    async fn kill_primary(&self, at: &[ImportStep]) {
        let (before, primary) = (self.subject.db.status().await, self.subject.pods().await.remove(0));
        self.await_step(at).await;
        signal(&processes(&primary, &[OUR_PROGRAM, SERVERS].concat()), Signal::SIGKILL);
        let is_whole = |status: &DatabaseStatus| status.epoch > before.epoch && status.ready_replicas == 3;
        self.subject.db.await_status("every member is back", 240, is_whole).await;
    }

    async fn break_network(&self) {
        self.network.send_replace(Network::Down);
        self.await_step(&[Waiting]).await;
        self.network.send_replace(Network::Fine);
    }

    async fn assert_moved(&mut self) {
        let status = self
            .subject
            .db
            .await_status("it is ready, and has a backup", 400, |status| {
                status.is("Ready") && status.last_backup.is_some()
            })
            .await;
        assert!(step(&status) == Completed && status.last_backup > status.import.unwrap().proven_at);
        self.bank.await_commits(60).await;
        self.bank.close(&self.subject).await;
        assert!(self.source.superuser.run("DELETE FROM journal").await.is_err(), "the source must stay closed");
        self.subject.db.patch(json!({"import": null})).await;
        self.subject.db.await_ready().await;
    }
}

fn step(status: &DatabaseStatus) -> ImportStep {
    status.import.as_ref().map_or(Waiting, |import| import.step)
}

async fn with_a_fault_at_each_step(engine: Engine) {
    let mut it = Moving::start(engine, 3).await;
    it.cure().await;
    it.kill_primary(&[Copying]).await;
    it.kill_primary(&[CatchingUp, Proving, Following]).await;
    it.await_step(&[Following]).await;
    let status = it.subject.db.status().await;
    assert!(status.phase == Phase::Importing && !status.is("Available") && status.last_backup.is_none(), "{status:?}");
    it.break_network().await;
    it.await_step(&[Following]).await;
    it.source.restart().await;
    it.bank.await_commits(60).await;
    it.kill_primary(&[Following]).await;
    it.await_step(&[Following]).await;

    it.bank.rush(Duration::from_secs(5)).await;
    it.subject.db.patch(json!({"import": {"cutover": true}})).await;
    // The status is too slow to show this step in time, but the source isn't.
    let primary = it.subject.pods().await.remove(0);
    let victims = processes(&primary, &[OUR_PROGRAM, SERVERS].concat());
    let (mut watcher, is_closed) = (
        it.source.beside().connect().await.unwrap(),
        match engine {
            Mysql => "SELECT 1 FROM dual WHERE @@read_only",
            _ => "SELECT 1 FROM pg_database WHERE datname = 'app' AND NOT datallowconn",
        },
    );
    while watcher.run(is_closed).await.unwrap().is_empty() {}
    signal(&victims, Signal::SIGKILL);
    it.assert_moved().await;
}

async fn by_the_plugin(engine: Engine) {
    let mut it = Moving::start(engine, 3).await;
    it.cure().await;
    it.await_step(&[Following]).await;
    let db = &it.subject.db;
    let removal = ["-n", &db.namespace, "patch", "db", "db", "--type=merge", "-p", r#"{"spec":{"import":null}}"#];
    refused(try_kubectl(&removal, "").await, &["only once it is done"]).unwrap();
    let plugin = async |flags: &[&str]| {
        let arguments = [&["import", "db", "-n", &db.namespace, "--timeout=3m"], flags].concat();
        String::from_utf8(program(env!("CARGO_BIN_EXE_kubectl-db"), &arguments, "").await.unwrap()).unwrap()
    };
    assert!(plugin(&[]).await.contains("--cutover"));
    let began = Utc::now();
    assert!(plugin(&["--cutover"]).await.contains("db has the data"));
    it.bank.await_commits(60).await;
    println!("{engine:?}: the tellers' gap was {:.1} s", it.bank.longest_gap(began));
    it.assert_moved().await;
}

async fn a_deletion_clears_up(engine: Engine) {
    let it = Moving::start(engine, 1).await;
    it.cure().await;
    it.await_step(&[Following]).await;
    assert_eq!(it.source.leftovers().await.is_empty(), engine == Mysql);
    it.subject.db.kubectl("delete db db --timeout=40s").await;
    eventually("nothing is left at the source", 1, async || same(it.source.leftovers().await, "")).await;
    it.bank.await_commits(30).await;
}

crate::on_both_engines!(with_a_fault_at_each_step, by_the_plugin, a_deletion_clears_up);
