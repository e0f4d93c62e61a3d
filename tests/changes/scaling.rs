//! Members come and go.

use database_operator::api::Engine;
use serde_json::json;

use crate::common::lab::Subject;

crate::on_both_engines!(members_come_and_go_between_one_and_five);

async fn members_come_and_go_between_one_and_five(engine: Engine) {
    let subject = Subject::start(engine, "scale", json!({})).await;
    let db = &subject.db;
    for replicas in [2, 5, 4, 1] {
        let ledger = subject.ledger().await;
        db.kubectl(&format!("scale db db --replicas {replicas}")).await;
        subject.verify(ledger).await;
        let status = db.status().await;
        let record = status.replication.unwrap();
        assert_eq!(
            (status.ready_replicas, record.voters.len(), record.acks),
            (replicas, replicas as usize, replicas as u8 / 2)
        );
        assert_eq!(db.kubectl("get pvc -o name").await.lines().count(), replicas as usize);
        if replicas == 5 {
            db.kubectl(&format!("annotate db db db.example.com/switchover-to=db-4@{}", record.epoch)).await;
            db.await_event("Switchover", "a person asked for it; db-4 is the primary").await;
        }
    }
    db.await_event("PhaseChanged", "Running to Scaling").await;
    db.await_event("Switchover", "db-4 handed over because it is scaled away").await;
}
