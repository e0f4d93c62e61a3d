//! Major upgrades on real servers. The test plays the kubelet: it restarts an agent with the programs that the record names.

use std::path::PathBuf;
use std::time::Duration;

use chrono::Utc;
use database_operator::api::Privileges::{Readonly, Readwrite};
use database_operator::api::{Engine, Rehearsal};
use database_operator::backup::access::Target as RestoreTarget;
use database_operator::backup::rehearsal::{Script, Verdict};
use database_operator::engine::accounts::Accounts;
use database_operator::plan::replication::{Permit, UpgradeRequest};
use database_operator::protocol::{Parameters, Release, Step, Upgrade};
use database_operator::tls::Holder;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::accounts::{self, login, may, may_not};
use crate::backup::begin_archiving;
use crate::common::gateways::Gateways;
use crate::common::group::Group;
use crate::common::ledger::Ledger;
use crate::common::vault::{self, await_archive, await_window_past};
use crate::common::{eventually, local, same};

/// A group, and the two releases between which it moves.
struct Upgrading {
    group: Group,
    from: Release,
    to: Release,
    /// The image that each member runs.
    running: Vec<String>,
}

impl Upgrading {
    async fn start(engine: Engine, [from, to]: [&str; 2], replicas: u8) -> Self {
        let group = Group::start(engine, from, replicas).await;
        let [from, to] = [from, to].map(|version| Release {
            version: version.into(),
            image: local::programs(engine, version).display().to_string(),
        });
        assert_eq!(group.sync(&team(engine)).await, [""; 0]);
        Self { running: vec![from.image.clone(); replicas.into()], group, from, to }
    }

    /// Runs the two programs of the Job.
    async fn rehearse(&mut self, later_parameters: Parameters) -> Verdict {
        let script =
            Script { from: self.from.version.clone(), storage_bytes: 256 << 20, later_parameters, ..Script::default() };
        let (group, script) = (&mut self.group, json!(script).to_string());
        let (report, hosts) =
            (group.workspace.path().join("verdict"), group.addresses.values().map(ToString::to_string));
        let hosts = hosts.collect::<Vec<_>>().join(",");
        let copying = ["--no-store", "--access=unused", "--retention-days=1", "--hosts", &hosts];
        for (release, subcommand, flags) in
            [(&self.from, "prepare-rehearsal", &copying[..]), (&self.to, "rehearse", &[])]
        {
            group.programs = PathBuf::from(&release.image);
            let mut command = group.command(subcommand, "rehearsal", Holder::Backup);
            let status = command.args(flags).args(["--script", &script]).arg("--report").arg(&report).status().await;
            assert!(status.unwrap().success(), "{}", group.log("rehearsal"));
        }
        group.programs = PathBuf::from(&self.from.image);
        serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap()
    }

    async fn rehearse_well(&mut self) -> Rehearsal {
        match self.rehearse(Parameters::new()).await {
            Verdict::Passed { version, rehearsal } if version == self.to.version => rehearsal,
            other => panic!("{other:?}\n{}", self.group.log("rehearsal")),
        }
    }

    async fn refusal(&mut self, later_parameters: Parameters) -> String {
        match self.rehearse(later_parameters).await {
            Verdict::Refused(cause) => cause,
            passed => panic!("{passed:?}"),
        }
    }

    async fn ask(&self, holds: bool, needs_bytes: u64) {
        let permit = Permit { from: self.from.clone(), to: self.to.clone(), seconds: 1, needs_bytes };
        let request =
            UpgradeRequest { image: self.to.image.clone(), holds, deadline_seconds: None, rehearsed: Some(permit) };
        self.group.cluster.lock().unwrap().upgrade = Some(request);
        eventually("it begins", 30, async || self.group.record().upgrade.ok_or("no upgrade")).await;
        self.group.cluster.lock().unwrap().upgrade.as_mut().unwrap().rehearsed = None;
    }

    /// Returns when `stops` says so, or with the upgrade's last state once it has ended.
    async fn run_until(&mut self, stops: impl Fn(&Group, &Upgrade) -> bool) -> Upgrade {
        let (began, mut last) = (std::time::Instant::now(), None);
        while let Some(upgrade) = self.group.record().upgrade {
            assert!(began.elapsed().as_secs() < 200, "{upgrade:?} {:#?}", self.group.cluster.lock().unwrap().members);
            if stops(&self.group, &upgrade) {
                return upgrade;
            }
            self.give_images(&upgrade).await;
            last = Some(upgrade);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.group.await_whole().await;
        last.unwrap()
    }

    async fn give_images(&mut self, upgrade: &Upgrade) {
        for (ordinal, running) in (0..).zip(&mut self.running) {
            let wanted = &upgrade.release_for(ordinal).image;
            if running != wanted {
                self.group.stop(ordinal).await;
                (*running, self.group.programs) = (wanted.clone(), wanted.into());
                self.group.start_agent(ordinal);
                // A signal would end an agent that isn't yet listening for one.
                let port = (self.group.addresses[&ordinal], database_operator::api::names::AGENT_PORT);
                crate::common::eventually("the agent runs", 30, async || tokio::net::TcpStream::connect(port).await)
                    .await;
            }
        }
        // Otherwise the upgrade could end between two of these calls.
        let mut cluster = self.group.cluster.lock().unwrap();
        let is_final = upgrade.step.is_past_return() || (upgrade.step == Step::Reverting && upgrade.pods.is_empty());
        (cluster.has_recorded_images, cluster.may_replace_pods) = (is_final, true);
    }

    async fn finish(&mut self) -> Upgrade {
        let last = self.run_until(|_, _| false).await;
        self.group.cluster.lock().unwrap().has_recorded_images = false;
        self.group.programs = PathBuf::from(&last.release_in_force().image);
        let versions: Vec<_> = self.group.addresses.keys().map(|ordinal| self.group.state(*ordinal).version).collect();
        assert!(versions.iter().all(|version| *version == last.release_in_force().version), "{versions:?} {last:?}");
        last
    }

    async fn complete(&mut self) {
        let last = self.finish().await;
        assert_eq!((last.step, last.failure), (Step::Finishing, None));
    }

    fn take_back(&self) {
        self.group.cluster.lock().unwrap().upgrade = None;
    }

    async fn ledger(&self) -> Ledger {
        let (user, cluster, addresses) =
            (self.group.user("maker"), self.group.cluster.clone(), self.group.addresses.clone());
        let primary =
            move || cluster.lock().unwrap().record.as_ref()?.primary_ordinal().map(|ordinal| addresses[&ordinal]);
        Ledger::start(move || primary().map_or(user.clone(), |address| user.at(address))).await
    }

    async fn verify(&self, ledger: Ledger) {
        ledger.await_commits(60).await;
        let members: Vec<_> =
            self.group.addresses.values().map(|address| self.group.user("reader").at(*address)).collect();
        ledger.verify(&members).await;
    }
}

fn team(engine: Engine) -> Accounts {
    let mut accounts = accounts::basic();
    accounts.logins.extend(
        [("maker", Readwrite), ("other", Readwrite), ("reader", Readonly)].map(|(name, kind)| login(name, kind, &[])),
    );
    accounts.databases[0].extensions.extend((engine == Engine::Postgresql).then(|| "citext".into()));
    accounts
}

const POSTGRESQL_SCHEMA: &[&str] = &[
    "CREATE TABLE notes (id serial PRIMARY KEY, author citext, body text UNIQUE, tags jsonb)",
    "INSERT INTO notes (author, body, tags) SELECT 'other', repeat(md5(n::text), 1 + n % 3), '[]' FROM generate_series(1, 5000) n",
    "CREATE TABLE secrets (whose name, secret text); INSERT INTO secrets VALUES ('other', 'seen'), ('maker', 'hidden')",
    "ALTER TABLE secrets ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON secrets USING (whose = current_user)",
    "CREATE FUNCTION tally() RETURNS bigint SECURITY DEFINER LANGUAGE sql AS 'SELECT count(*) FROM public.secrets'",
    "GRANT EXECUTE ON FUNCTION tally() TO PUBLIC",
    "CREATE UNLOGGED TABLE cache (id int PRIMARY KEY); INSERT INTO cache VALUES (1)",
    "SELECT lo_from_bytea(4242, 'large')",
];
const MYSQL_SCHEMA: &[&str] = &[
    "CREATE TABLE notes (id INT AUTO_INCREMENT PRIMARY KEY, author VARCHAR(20), body TEXT, FULLTEXT (body))",
    "INSERT INTO notes (author, body) VALUES ('other', 'words'), ('maker', 'more words')",
    "CREATE TRIGGER sign BEFORE INSERT ON notes FOR EACH ROW SET NEW.author = 'signed'",
    "CREATE FUNCTION tally() RETURNS INT READS SQL DATA RETURN (SELECT count(*) FROM notes)",
];

/// What users could and couldn't do holds at once, before the operator has looked at the accounts again.
async fn privileges_hold(group: &Group) {
    let [maker, other, reader] = ["maker", "other", "reader"].map(|name| group.user(name));
    may(&maker, &["CREATE TABLE later (id INT PRIMARY KEY)", "INSERT INTO notes (body) VALUES ('later')"]).await;
    may(&other, &["ALTER TABLE later ADD COLUMN more INT", "ALTER TABLE notes ADD COLUMN more INT", "SELECT tally()"])
        .await;
    may(&reader, &["SELECT * FROM later"]).await;
    may_not(&reader, &["DELETE FROM notes"]).await;
    if group.engine == Engine::Postgresql {
        may_not(&reader, &["SELECT lo_unlink(4242)"]).await;
        for (user, query, rows) in [
            (&other, "SELECT secret FROM secrets", "seen"),
            (&maker, "SELECT count(*) FROM secrets", "2"),
            (&reader, "SELECT tally()", "2"),
            (&reader, "SELECT convert_from(lo_get(4242), 'UTF8')", "large"),
            (&reader, "SELECT count(*) FROM cache", "1"),
            (&reader, "SELECT count(*) > 0 FROM pg_stats WHERE tablename = 'notes'", "t"),
        ] {
            assert_eq!(user.run(query).await.as_deref(), Ok(rows), "{query} as {}", user.user);
        }
    }
}

pub async fn it_keeps_rows_rights_and_backups(engine: Engine, versions: [&str; 2]) {
    let mut it = Upgrading::start(engine, versions, 3).await;
    may(&it.group.user("maker"), if engine == Engine::Mysql { MYSQL_SCHEMA } else { POSTGRESQL_SCHEMA }).await;
    let makers = "SELECT pg_identify_object(classid, objid, 0), maker::regrole, is_guarded FROM dbop_made ORDER BY 1";
    let made = it.group.superuser(0).run(makers).await.ok();
    let vault = begin_archiving(&it.group).await;
    let rehearsal = it.rehearse_well().await;
    // No default changed between 15 and 17.
    let has_other_defaults = rehearsal.attention.iter().any(|note| note.contains("other defaults"));
    assert_eq!(has_other_defaults, !versions[0].starts_with("15."), "{rehearsal:?}");

    let (ledger, members, before) = (it.ledger().await, it.group.record().voters, Utc::now());
    ledger.await_commits(30).await;
    it.ask(false, rehearsal.needs_bytes.unsigned_abs()).await;
    it.complete().await;
    assert_eq!(it.group.record().voters, members, "no member may be copied anew");
    if engine == Engine::Postgresql {
        assert_eq!(
            it.group.superuser(0).run(&makers.replace("ORDER", "WHERE objid <> 'ledger'::regclass ORDER")).await.ok(),
            made
        );
    }
    privileges_hold(&it.group).await;
    assert_eq!(it.group.sync(&team(engine)).await, [""; 0]);

    let former = it.group.primary();
    it.group.crash(former);
    it.group.await_primary_other_than(former).await;
    it.group.start_agent(former);
    it.group.await_whole().await;
    it.verify(ledger).await;

    // PostgreSQL's new log doesn't follow on from its old.
    let has_gap = engine == Engine::Postgresql;
    await_archive(&it.group, "the new primary archives", |state| {
        state.caught_up > Some(before) && state.has_gap == has_gap
    })
    .await;
    let (new_backup, after) = (vault.back_up(&it.group).await, Utc::now());
    await_window_past(&it.group, after).await;
    assert_eq!(vault::try_restore(&it.group, &vault.origin(RestoreTarget::Time(after))).await, Ok(new_backup.clone()));
    it.group.programs = PathBuf::from(&it.from.image);
    let old_backup = vault::try_restore(&it.group, &vault.origin(RestoreTarget::Time(before))).await.unwrap();
    assert_ne!(old_backup, new_backup);
}

/// The primary has linked all its files by then.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn postgresql_goes_back_until_it_is_committed() {
    let mut it = Upgrading::start(Engine::Postgresql, ["17.10", "18.6"], 2).await;
    may(&it.group.user("maker"), POSTGRESQL_SCHEMA).await;
    let (ledger, members) = (it.ledger().await, it.group.record().voters);

    it.ask(false, u64::MAX / 2).await;
    assert!(it.finish().await.failure.unwrap().contains("raise spec.storageSize"));

    it.ask(false, 0).await;
    let has_linked =
        |group: &Group, _: &Upgrade| group.volume(group.primary()).join("data/global/pg_control.old").exists();
    it.run_until(has_linked).await;
    it.take_back();
    assert_eq!(it.finish().await.failure, None);
    ledger.await_commits(30).await;

    it.ask(false, 0).await;
    it.run_until(|group, _| group.volume(group.primary()).join("upgrade/work/output").exists()).await;
    it.group.crash(0);
    it.group.start_agent(0);
    assert!(it.finish().await.failure.unwrap().contains("cut short"));
    assert_eq!(it.group.record().voters, members);
    assert!(!it.group.volume(0).join("upgrade").exists());

    it.ask(false, 0).await;
    it.complete().await;
    privileges_hold(&it.group).await;
    it.verify(ledger).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mysql_goes_back_after_the_switch() {
    let mut it = Upgrading::start(Engine::Mysql, ["8.0.33", "8.4.2"], 3).await;
    may(&it.group.user("maker"), MYSQL_SCHEMA).await;
    let (ledger, first) = (it.ledger().await, it.group.state(0).id);
    it.ask(true, 0).await;
    it.run_until(|_, upgrade| upgrade.step == Step::Switched).await;
    assert_eq!(it.group.state(it.group.primary()).version, "8.4.2");

    // All that the operator and a migration write meanwhile must apply on the old server.
    let mut more = team(Engine::Mysql);
    more.logins.push(login("dba", database_operator::api::Privileges::Admin, &[]));
    assert_eq!(it.group.sync(&more).await, [""; 0]);
    privileges_hold(&it.group).await;
    ledger.await_commits(30).await;
    eventually("the old server has it", 30, async || {
        same(it.group.superuser(0).run("SELECT count(more) FROM later").await?, "0")
    })
    .await;

    it.take_back();
    assert_eq!(it.finish().await.step, Step::Reverting);
    assert_eq!((it.group.primary(), it.group.state(0).id), (0, first));
    may(&it.group.user("dba"), &["SELECT more FROM later"]).await;
    it.verify(ledger).await;
}

pub async fn a_lone_member_is_refused_goes_back_and_goes_on(engine: Engine, versions: [&str; 2]) {
    let mut it = Upgrading::start(engine, versions, 1).await;
    let (dropped, obstacle, saying, cure) = match engine {
        Engine::Postgresql => {
            (("vacuum_defer_cleanup_age", "10"), "CREATE EXTENSION adminpack", "adminpack", "DROP EXTENSION adminpack")
        }
        Engine::Mysql => (
            ("expire_logs_days", "3"),
            "CREATE USER legacy IDENTIFIED WITH mysql_native_password BY 'secret'",
            "'legacy'@'%' (mysql_native_password) would lose their way to log in",
            "DROP USER legacy",
        ),
    };
    let said = it.refusal([(dropped.0.into(), dropped.1.into())].into()).await;
    assert!(said.starts_with(&format!("spec.parameters.{} doesn't suit the new version", dropped.0)), "{said}");
    it.group.superuser(0).run(obstacle).await.unwrap();
    let said = it.refusal(Parameters::new()).await;
    assert!(said.contains(saying), "{said}");
    assert!(!it.group.workspace.path().join("rehearsal/volume/data").exists());

    it.group.superuser(0).run(cure).await.unwrap();
    let ledger = it.ledger().await;
    it.ask(false, 0).await;
    it.run_until(|_, upgrade| upgrade.step == Step::Converting).await;
    it.take_back();
    assert_eq!(it.finish().await.step, Step::Reverting);
    it.ask(false, 0).await;
    it.complete().await;
    it.verify(ledger).await;
}

pub async fn a_gateways_sessions_outlast_it(engine: Engine, versions: [&str; 2], members: u8) {
    let mut it = Upgrading::start(engine, versions, members).await;
    let mut gateways = Gateways::start(&it.group, 1, &team(engine)).await;
    let (set, show) = match engine {
        Engine::Postgresql => ("SET app.tenant = 'a'", "SELECT current_setting('app.tenant') || version()"),
        Engine::Mysql => ("SET @tenant = 'a'", "SELECT concat(@tenant, version())"),
    };
    let mut sessions = Vec::new();
    for user in [gateways.user(&it.group, "maker"), gateways.reader(&it.group, "reader")] {
        sessions.push(user.connect().await.unwrap());
        sessions.last_mut().unwrap().run(set).await.unwrap();
    }
    let asking = async {
        loop {
            for session in &mut sessions {
                assert!(session.run(show).await.unwrap().starts_with('a'));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    it.ask(false, 0).await;
    tokio::select! { () = it.complete() => {}, () = asking => {} }

    // A gateway that is told to stop serves on, and ends when its clients have left.
    kill(Pid::from_raw(gateways.processes[0].id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    tokio::time::sleep(Duration::from_secs(6)).await;
    for mut session in sessions {
        assert!(session.run(show).await.unwrap().contains(versions[1]));
    }
    assert!(
        tokio::time::timeout(Duration::from_secs(5), gateways.processes[0].wait()).await.unwrap().unwrap().success()
    );
}
