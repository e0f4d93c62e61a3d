//! The peer.

use database_operator::api::Engine;
use database_operator::tls::Holder;
use k8s_openapi::api::core::v1::Pod;

use crate::common::kube::{Db, pods, program};
use crate::common::lab::{lab, service_address};
use crate::common::ledger::Ledger;
use crate::common::sql::Target;
use crate::common::{eventually, same};

pub struct Patroni {
    /// Only its namespace is used.
    pub home: Db,
    pub user: Target,
}

impl Patroni {
    pub async fn start() -> Self {
        let archive = String::from_utf8(program("tests/lab/image", &["patroni", "17.6"], "").await.unwrap()).unwrap();
        lab(&format!("load {}", archive.trim())).await;
        let home = Db::prepare(Engine::Postgresql, "patroni").await;
        home.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce-", home.namespace)).await;
        home.kubectl("apply -f tests/bench/patroni.yaml").await;
        let host = service_address(&home.namespace, "pat-rw").await.to_string();
        let user = Target {
            engine: Engine::Postgresql,
            host,
            user: "postgres".into(),
            password: "bench".into(),
            database: "postgres".into(),
            ca: None,
            holder: Holder::Member,
            port: None,
        };
        let patroni = Self { home, user };
        patroni.primary().await;
        patroni
    }

    /// The primary's pod, once both replicas are in its quorum.
    pub async fn primary(&self) -> Pod {
        eventually("Patroni is whole", 240, async || {
            same(self.user.run("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum'").await?, "2")?;
            let mut primaries = pods(&self.home.namespace, "role=primary").await;
            same(primaries.len(), 1).map(|()| primaries.remove(0))
        })
        .await
    }

    pub async fn ledger(&self) -> Ledger {
        let user = self.user.clone();
        Ledger::start(move || user.clone()).await
    }
}
