//! As many members as there may be.

use database_operator::api::{DatabaseStatus, Engine};
use kube::ResourceExt;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::faults::{Fault, Trial};
use crate::common::lab::{OUR_PROGRAM, SERVERS, Subject, processes, signal};

crate::on_both_engines!(five_vote_and_a_reader_takes_a_lost_voters_seat);

fn voters(status: &DatabaseStatus) -> Vec<String> {
    status.replication.as_ref().unwrap().voters.values().map(|ordinal| format!("db-{ordinal}")).collect()
}

async fn five_vote_and_a_reader_takes_a_lost_voters_seat(engine: Engine) {
    let subject = Subject::start(engine, "sixteen", json!({"replicas": 3})).await;
    let (db, ledger) = (&subject.db, subject.ledger().await);
    let is_whole =
        |status: &DatabaseStatus| status.is("Ready") && status.ready_replicas == 16 && voters(status).len() == 5;
    db.patch(json!({"replicas": 16})).await;
    let status = db.await_status("sixteen serve, and five vote", 900, is_whole).await;

    let lost = subject.pods().await.into_iter().skip(1).find(|pod| voters(&status).contains(&pod.name_any())).unwrap();
    let frozen = [processes(&lost, SERVERS), processes(&lost, OUR_PROGRAM)].concat();
    signal(&frozen, Signal::SIGSTOP);
    let is_replaced = |status: &DatabaseStatus| voters(status).len() == 5 && !voters(status).contains(&lost.name_any());
    db.await_status("a reader has its seat", 60, is_replaced).await;
    signal(&frozen, Signal::SIGCONT);
    db.await_status("it is back as a reader", 300, |status| is_whole(status) && is_replaced(status)).await;

    Trial::begin(&subject, &ledger).await.endure(Fault::KillServer).await;
    db.await_status("sixteen serve again", 600, is_whole).await;
    subject.verify(ledger).await;

    let ledger = subject.ledger().await;
    subject.change(json!({"replicas": 3})).await;
    subject.verify(ledger).await;
    assert_eq!(db.status().await.members.len(), 3);
}
