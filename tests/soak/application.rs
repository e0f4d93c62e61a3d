//! A bank on each engine, through rounds of chores and faults. See docs/contributing.md.
//!
//! After each round every member must equal the clients' record, and the fault must explain each change of primary and
//! each rebuild. At the end, restores to several of the rounds must equal the record too.

use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use database_operator::api::{DatabaseStatus, Engine};
use futures::FutureExt;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::chores::{Chore, Scale};
use crate::common::archived::{ArchivedBank, report_members};
use crate::common::bank::Moment;
use crate::common::faults::{Fault, Load, aim, break_surroundings, repair_surroundings};
use crate::common::lab::{CLIENT_NODE, Subject};
use crate::common::s3::S3;
use crate::common::standby;
use crate::schedule::{self, Round};
use crate::{checks, migrations, setting};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn long() {
    let rounds = schedule::rounds(setting("SOAK_SEED", 1), setting("SOAK_FAULTS", 150));
    soak(&rounds, Scale { volume_mib: 2048, long: Duration::from_secs(35) }, 5, true).await;
}

/// From the second on, the log of the one before is on the volume too.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_transactions_fit_a_standby_of_the_same_size() {
    let round = Round { chores: &[Chore::LargeTransaction], fault: None };
    soak(&[round; 4], Scale { volume_mib: 2048, long: Duration::ZERO }, 1, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn short() {
    soak(&schedule::SHORT, Scale { volume_mib: 1024, long: Duration::from_secs(16) }, 2, false).await;
}

struct Soak {
    sites: Vec<ArchivedBank>,
    scale: Scale,
    /// One for each site, or none.
    standbys: Vec<Subject>,
    /// What is going on and since when, for a failure's report.
    stage: (String, DateTime<Utc>),
}

async fn soak(rounds: &[Round], scale: Scale, restores: usize, has_standby: bool) {
    let (s3, seed) = (S3::start(Ipv4Addr::from(CLIENT_NODE).into()).await, setting("SOAK_SEED", 1));
    let versions = [
        (Engine::Postgresql, setting("SOAK_POSTGRESQL", String::from("18.6"))),
        (Engine::Mysql, setting("SOAK_MYSQL", String::from("8.4"))),
    ];
    println!("seed {seed}, {versions:?}");
    let start = async |(engine, version): (Engine, String)| {
        let size = format!("{}Mi", scale.volume_mib);
        let gateway: Value = serde_json::from_str(&setting("SOAK_GATEWAY", String::from("null"))).unwrap();
        let basis = json!({"version": version, "storageSize": size, "storageClassName": "sized", "gateway": gateway});
        ArchivedBank::start(engine, "soak", basis, &s3, seed).await
    };
    let mut soak =
        Soak { sites: join_all(versions.map(start)).await, scale, standbys: Vec::new(), stage: Default::default() };
    let for_standbys = setting("SOAK_STANDBY", has_standby).then_some(&s3);
    if let Err(panic) = AssertUnwindSafe(soak.run(rounds, restores, for_standbys)).catch_unwind().await {
        let (stage, since) = &soak.stage;
        for site in &soak.sites {
            site.report(*since).await;
        }
        for follower in &soak.standbys {
            report_members(&follower.db, *since).await;
        }
        eprintln!("=== seed {seed} failed in {stage}, which began at {since}");
        resume_unwind(panic);
    }
}

impl Soak {
    fn enter(&mut self, stage: String) {
        println!("{} {stage}", Utc::now().format("%T"));
        self.stage = (stage, Utc::now());
    }

    async fn run(&mut self, rounds: &[Round], restores: usize, for_standbys: Option<&S3>) {
        self.enter("the first backup".into());
        let starts_by_itself = |status: &DatabaseStatus| status.last_backup.is_some();
        join_all(self.sites.iter().map(|site| site.subject.db.await_status("a backup", 240, starts_by_itself))).await;
        if let Some(s3) = for_standbys {
            self.standbys = join_all(self.sites.iter().map(|site| standby::start(site, s3, 1))).await;
        }

        let (started, minutes) = (Instant::now(), setting("SOAK_MINUTES", u64::MAX));
        let (mut played, mut gaps) = (Vec::new(), Vec::new());
        for (number, round) in rounds.iter().enumerate().take_while(|_| started.elapsed().as_secs() / 60 < minutes) {
            self.enter(format!("round {} of {}: {round:?}", number + 1, rounds.len()));
            played.push((*round, self.play(round).await));
            join_all(self.standbys.iter().map(|follower| standby::await_following(&follower.db))).await;
            for site in &self.sites {
                if site.has_archive_gap().await {
                    println!("  {:?}: the archive has a gap", site.subject.db.engine);
                    gaps.push((site.subject.db.engine, number + 1));
                }
            }
        }
        let faults = played.iter().filter(|(round, _)| round.fault.is_some()).count();
        join_all(self.sites.iter_mut().map(|site| site.bank.close(&site.subject))).await;
        for (site, follower) in self.sites.iter().zip(&self.standbys) {
            standby::await_following(&follower.db).await;
            site.bank.verify(follower).await;
            println!("  {:?}: the standby equals the record", follower.db.engine);
        }

        let rounds: Vec<_> = played.iter().map(|(round, _)| *round).collect();
        let chosen = schedule::rounds_to_restore(&rounds, setting("SOAK_SEED", 1), restores);
        self.enter(format!("restores to the rounds {:?}", chosen.iter().map(|index| index + 1).collect::<Vec<_>>()));
        join_all(self.sites.iter().enumerate().map(async |(place, site)| {
            // Much of a restore is waiting, so two run at once.
            for pair in chosen.chunks(2) {
                join_all(pair.iter().map(|index| restore(site, &played[*index].1[place], index + 1))).await;
            }
            site.account_for(None).await;
        }))
        .await;
        // No fault takes the logs from every member. This comes last, since the restores show what a gap has cost.
        assert!(gaps.is_empty(), "an archive had a gap after these rounds: {gaps:?}");
        for site in &self.sites {
            println!("{:?} passed {faults} faults: {}", site.subject.db.engine, site.bank.summary());
        }
    }

    /// Gives each site's moment at the round's end.
    async fn play(&self, round: &Round) -> Vec<Moment> {
        let node = match round.fault {
            Some(fault) if fault.is_on_node() => self.aim(fault).await,
            _ => String::new(),
        };
        let sessions = join_all(self.sites.iter().map(async |site| {
            let mut sessions = Vec::new();
            for chore in round.chores {
                sessions.extend(chore.run(site, self.scale).await);
            }
            site.account_for(None).await;
            sessions
        }))
        .await;
        // The sessions go once the fault has had its effect. The migration may need their connections and their locks.
        let striking = async {
            if let Some(fault) = round.fault {
                self.strike(fault, &node).await;
            }
            drop(sessions);
        };
        let migrating = join_all(self.sites.iter().map(|site| migrations::migrate(&site.bank)));
        let began = Utc::now();
        tokio::join!(striking, migrating);
        join_all(self.sites.iter().map(async |site| {
            site.bank.await_commits(180).await;
            println!(
                "  {:?}: the longest gap in writes was {:.1} s",
                site.subject.db.engine,
                site.bank.longest_gap(began)
            );
            let moment = site.recover_from(round.fault).await;
            migrations::drop_others(&site.bank).await;
            moment
        }))
        .await
    }

    /// Brings both primaries to the node that `fault` is to strike. Gives it.
    async fn aim(&self, fault: Fault) -> String {
        let node = aim(self.sites.iter().map(|site| &site.subject), None, fault == Fault::CrashNodeWithLeader).await;
        join_all(self.sites.iter().map(|site| site.account_for(Some(Fault::Switchover)))).await;
        node
    }

    async fn strike(&self, fault: Fault, node: &str) {
        let trials = join_all(self.sites.iter().map(ArchivedBank::trial)).await;
        let enduring = async {
            break_surroundings(fault, node).await;
            join_all(trials.iter().map(|trial| trial.endure(fault))).await;
        };
        // Even after a failure, since the report needs the API server and the node's logs.
        let outcome = AssertUnwindSafe(enduring).catch_unwind().await;
        repair_surroundings(fault, node).await;
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }
}

async fn restore(site: &ArchivedBank, moment: &Moment, round: usize) {
    let (started, copy) = (Instant::now(), site.restore(moment).await);
    println!("  {:?}: round {round} was restored in {:.0?}", copy.db.engine, started.elapsed());
    checks::damage_is_noticed(&site.bank, &copy.user, moment).await;
    copy.db.delete().await;
}
