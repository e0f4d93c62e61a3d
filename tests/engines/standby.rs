//! Two groups that know each other only by their archives.

use std::time::Duration;

use chrono::Utc;
use database_operator::api::Engine;
use database_operator::backup::access::{Keys, RESTORE_FILE, Target};
use database_operator::plan::replication::{Request, StandbyRequest};
use database_operator::protocol::{MemberId, Site, StandbyStep};
use serde_json::json;

use crate::common::group::{Group, Setup};
use crate::common::vault::{Vault, await_archive, new_identity, publish};
use crate::common::{eventually, refused, same};
use crate::{accounts, strays};

struct Side {
    group: Group,
    vault: Vault,
}

fn request() -> Option<StandbyRequest> {
    Some(StandbyRequest { source: Site { database: "test/m".into(), bucket: None }, obstacle: None })
}

impl Side {
    fn ids(&self) -> Vec<MemberId> {
        self.group.addresses.keys().map(|ordinal| self.group.state(*ordinal).id).collect()
    }

    async fn insert(&self, id: u32) {
        self.group.user("AppUser").run(&format!("INSERT INTO t VALUES ({id})")).await.unwrap();
    }

    async fn flush(&self) {
        let now = Utc::now();
        await_archive(&self.group, "it is archived", |state| state.caught_up > Some(now)).await;
    }

    async fn await_rows(&self, rows: &str) {
        for (ordinal, address) in &self.group.addresses {
            let member = self.group.user_at("AppUser", *address);
            eventually("every member has the rows", 90, async || {
                let found = member.run("SELECT id FROM t ORDER BY id").await.map(|found| found.replace('\n', " "));
                let said = || self.group.cluster.lock().unwrap().members[ordinal].state.clone();
                found.and_then(|found| same(found, rows)).map_err(|error| (error, said().map(|it| it.standby)))
            })
            .await;
        }
    }

    async fn await_step(&self, step: StandbyStep, saying: &str) {
        eventually("the member says so", 60, async || {
            let state = self.group.state(0).standby.unwrap_or_default();
            let says = state.step == step && state.message.as_deref().unwrap_or_default().contains(saying);
            says.then_some(()).ok_or(state)
        })
        .await;
    }

    fn follow(&self, source: &Vault) {
        publish(&self.group.store_dir().join(RESTORE_FILE), json!(source.origin(Target::End)));
        self.group.cluster.lock().unwrap().standby = request();
    }

    fn ask_for_promotion(&self, archive: &str) {
        let mut cluster = self.group.cluster.lock().unwrap();
        (cluster.standby, cluster.fresh_archive, cluster.settings.awaits_handover) = (None, archive.into(), true);
    }

    async fn await_promotion(&mut self) {
        eventually("it is no standby", 60, async || same(self.group.record().standby, None)).await;
        self.group.await_whole().await;
        self.vault.0.archive = self.group.record().archive_id().into();
        self.vault.attach(&self.group);
    }
}

pub async fn it_follows_takes_over_and_hands_back(engine: Engine, version: &str) {
    let (group, keys) = (Group::start(engine, version, 2).await, Keys::parse(&new_identity().await).unwrap());
    let mut a = Side { vault: Vault::beside(&group, keys.clone()), group };
    a.group.sync(&accounts::basic()).await;
    a.group.user("AppUser").run("CREATE TABLE t (id int PRIMARY KEY)").await.unwrap();
    a.vault.attach(&a.group);
    a.flush().await;
    if engine == Engine::Mysql {
        strays::log_strays(&a.group, a.group.replicas()[0], 20).await;
    }
    a.vault.back_up(&a.group).await;
    a.insert(1).await;
    a.flush().await;

    let setup = Setup { origin: Some(a.vault.origin(Target::End)), standby: request(), ..Setup::default() };
    let group = Group::launch(engine, version, 2, setup);
    let mut b = Side { vault: Vault::beside(&group, keys), group };
    b.await_rows("1").await;
    let on_standby = b.group.user_at("AppUser", b.group.addresses[&0]);
    refused(on_standby.run("INSERT INTO t VALUES (0)").await, &["read-only", "read only"]).unwrap();

    a.group.switch_over(a.group.replicas()[0]).await;
    a.group.await_whole().await;
    a.insert(2).await;
    a.flush().await;
    b.await_rows("1 2").await;
    one_member_meets_a_gap(&a, &mut b).await;

    // It waits for as long as the source takes writes. The last commit reaches the store only with the handover.
    let ids = (a.ids(), b.ids());
    b.ask_for_promotion("b1");
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(b.group.record().primary.is_none());
    a.insert(5).await;
    a.follow(&b.vault);
    b.await_promotion().await;
    b.insert(6).await;
    b.group.switch_over(b.group.replicas()[0]).await;
    b.group.await_whole().await;
    b.insert(7).await;
    b.flush().await;
    a.await_rows("1 2 3 4 5 6 7").await;
    assert_eq!((a.ids(), b.ids()), ids, "a member was copied anew");

    // Both take writes after a forced promotion. The one that then follows gives its own up.
    a.ask_for_promotion("a2");
    let epoch = a.group.record().epoch;
    a.group.cluster.lock().unwrap().force_promote = Some(Request { ordinal: 1, epoch });
    a.await_promotion().await;
    tokio::join!(a.insert(8), b.insert(9));
    a.flush().await;
    b.vault.back_up(&b.group).await;
    b.follow(&a.vault);
    b.await_step(StandbyStep::Waiting, "holds commits that the source lacks").await;
    b.await_rows("1 2 3 4 5 6 7 9").await;
    a.vault.back_up(&a.group).await;
    b.await_rows("1 2 3 4 5 6 7 8").await;

    // That was a drill as it is usually done. Its archive, its backup and its handover must not mislead the next swap.
    let ids = a.ids();
    a.insert(10).await;
    a.follow(&b.vault);
    a.await_step(StandbyStep::Waiting, "test/m to be promoted").await;
    b.ask_for_promotion("b2");
    b.await_promotion().await;
    b.insert(11).await;
    b.flush().await;
    a.await_rows("1 2 3 4 5 6 7 8 10 11").await;
    assert_eq!(a.ids(), ids, "a member was copied anew");

    a_wrong_source_replaces_nothing(&mut a, &b).await;
    a.ask_for_promotion("a3");
    let epoch = a.group.record().epoch;
    a.group.cluster.lock().unwrap().force_promote = Some(Request { ordinal: 0, epoch });
    eventually("the copy is given up", 60, async || {
        same(a.group.state(1).restore.and_then(|it| it.problem), None::<String>)
    })
    .await;
    a.await_promotion().await;
    a.await_rows("1 2 3 4 5 6 7 8 10 11").await;
}

/// Not even a member with an empty volume takes its data. That member is left trying, and must hold up no promotion.
async fn a_wrong_source_replaces_nothing(standby: &mut Side, other: &Side) {
    let mut stranger = other.vault.clone();
    (stranger.0.database, stranger.0.archive) = ("test/stranger".into(), "strange".into());
    standby.follow(&stranger);
    stranger.back_up(&other.group).await;
    let refusal = "doesn't go on from this Database's data";
    eventually("the member with data refuses", 60, async || {
        let state = standby.group.state(0).standby.unwrap_or_default();
        state.message.as_deref().is_some_and(|message| message.contains(refusal)).then_some(()).ok_or(state)
    })
    .await;
    standby.group.stop(1).await;
    std::fs::remove_dir_all(standby.group.workspace.path().join("m-1")).unwrap();
    standby.group.start_agent(1);
    eventually("the empty member refuses", 60, async || {
        let problem = standby.group.state(1).restore.and_then(|copy| copy.problem);
        refused(problem.map_or(Ok(()), Err), &[refusal])
    })
    .await;
}

/// The members then come from different backups.
async fn one_member_meets_a_gap(a: &Side, b: &mut Side) {
    b.group.stop(0).await;
    for id in [3, 4] {
        a.insert(id).await;
        a.flush().await;
    }
    let other = b.group.user_at("AppUser", b.group.addresses[&1]);
    eventually("the other goes on", 60, async || same(other.run("SELECT count(*) FROM t").await?, "4")).await;
    let mut pieces = a.vault.catalog().await.pieces;
    pieces.pop();
    a.vault.store().remove(pieces.iter().map(|piece| piece.file())).await.unwrap();
    b.group.start_agent(0);
    b.await_step(StandbyStep::Waiting, "log is missing").await;
    assert!(a.vault.try_back_up(&a.group).await.error.is_none());
    a.flush().await;
    b.await_rows("1 2 3 4").await;
}
