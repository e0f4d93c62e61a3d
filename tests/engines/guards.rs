//! What an agent refuses.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use database_operator::api::Engine;
use database_operator::protocol::{Assignment, Epoch, HistoryId, MemberState, Orders, Record, wire};
use database_operator::tls::{Authority, Holder, Identity};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::common::group::{Group, identity};
use crate::common::{eventually, local, same};

/// Whether the agent stays connected to a client that sends `record`.
async fn is_heard(group: &Group, client: Arc<ClientConfig>, record: Record) -> bool {
    let settings = group.cluster.lock().unwrap().settings.clone();
    let orders = tokio::sync::watch::Sender::new(Orders {
        assignment: Some(Assignment { record, settings }),
        ..Orders::default()
    });
    let stream = wire::connect(group.addresses[&0], client).await.unwrap();
    let mut lines = 0;
    let talking = wire::exchange(stream, wire::OPERATOR_HEARTBEAT, orders.subscribe(), |_: Option<MemberState>| {
        lines += 1;
        if lines < 3 { Ok(()) } else { Err(std::io::Error::other("enough")) }
    });
    tokio::time::timeout(Duration::from_secs(30), talking).await.unwrap().unwrap_err();
    lines == 3
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_the_operator_assigns_and_never_backwards() {
    let group = Group::start(Engine::Postgresql, "17.10", 1).await;
    let record = group.record();
    let fence = Record { epoch: Epoch(9), primary: None, ..record.clone() };
    let stranger = identity(&Authority::generate(SystemTime::now()).unwrap(), Holder::Operator);
    let stranger = Identity { ca: group.authority.certificate.clone(), ..stranger };
    let [member, backup, operator] = [Holder::Member, Holder::Backup, Holder::Operator]
        .map(|holder| identity(&group.authority, holder).client_config().unwrap());
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(group.authority.certificate.as_bytes()).flatten());
    let nameless = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let nameless = nameless.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    for client in [nameless.with_no_client_auth().into(), stranger.client_config().unwrap(), member, backup] {
        assert!(!is_heard(&group, client, fence.clone()).await);
    }
    let endless = Record { history: HistoryId("a".repeat(1 << 20)), ..fence.clone() };
    assert!(!is_heard(&group, operator.clone(), endless).await);
    for ignored in
        [Record { epoch: Epoch(0), ..fence.clone() }, Record { history: HistoryId("other".into()), ..fence.clone() }]
    {
        assert!(is_heard(&group, operator.clone(), ignored).await);
    }
    assert_eq!(group.state(0).record.unwrap().epoch, record.epoch);
    assert!(is_heard(&group, operator, fence).await);
    assert!(group.state(0).record.unwrap().epoch >= Epoch(9));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn another_major_version_never_touches_the_data() {
    let mut group = Group::start(Engine::Mysql, "8.0.33", 1).await;
    let id = group.state(0).id;
    group.stop(0).await;
    let right = std::mem::replace(&mut group.programs, local::programs(Engine::Mysql, "8.4.2"));
    group.start_agent(0);
    let said = "can't start the server: the data is of mysql 8.0, and the image is mysql 8.4; set spec.version and spec.image back";
    eventually("the agent says why", 30, async || same(group.state(0).problem.as_deref(), Some(said))).await;
    group.stop(0).await;
    group.programs = right;
    group.start_agent(0);
    group.await_whole().await;
    assert_eq!(group.state(0).id, id);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replica_whose_upgrade_is_reverted_is_cloned_where_the_engine_cannot_downgrade() {
    let mut group = Group::start(Engine::Mysql, "8.0.33", 2).await;
    let (first, file) = (group.state(1).id, group.volume(1).join("member.json"));
    group.stop(1).await;
    // No other release of 8.0 with working plugins is packaged, so the volume only says that a later one ran.
    let stored = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, stored.replace("8.0.33", "8.0.34")).unwrap();
    group.start_agent(1);
    eventually("it is another member", 90, async || same(group.state(1).id == first, false)).await;
    group.await_whole().await;
    assert!(group.log("m-1").contains("version 8.0.34 has opened the data, and 8.0.33 can't follow it"));
}
