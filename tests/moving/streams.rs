//! A stream that is added to a Database at work, and read from its Secret alone.

use database_operator::api::{DatabaseStatus, Engine, StreamProgress};
use serde_json::json;

use crate::common::consumer::Consumer;
use crate::common::faults::{Fault, Trial};
use crate::common::lab::Subject;

async fn no_event_is_missing_or_discarded(engine: Engine) {
    let subject = Subject::start(engine, "streams", json!({"replicas": 3})).await;
    let db = &subject.db;
    subject.change(json!({"changeStreams": [{"name": "my-feed"}]})).await;
    let mut secret = json!(db.secret("stream-my-feed").await);
    assert_eq!(secret["host"], db.secret("credentials").await["host"]);
    secret["hosts"] = json!([subject.user.host]);
    let (consumer, ledger) = (Consumer::start(secret).await, subject.ledger().await);
    let is_protected = |status: &DatabaseStatus| {
        let stream = &status.change_streams[0];
        assert_ne!(stream.state, StreamProgress::Lost);
        status.is("Ready") && status.ready_replicas == 3 && stream.protected && stream.state == StreamProgress::Active
    };
    let faults = [
        Fault::KillServer,
        Fault::Switchover,
        Fault::WipeReplica,
        Fault::DeletePod,
        Fault::Rollout,
        Fault::WipePrimary,
        Fault::KillAgent,
    ];
    for fault in faults {
        db.await_status("the stream is protected", 300, is_protected).await;
        ledger.await_commits(60).await;
        Trial::begin(&subject, &ledger).await.endure(fault).await;
        println!("{engine:?}: {fault:?}");
    }
    db.await_status("the stream is protected", 300, is_protected).await;
    ledger.await_commits(60).await;
    ledger.verify(std::slice::from_ref(&subject.user)).await;
    println!("{engine:?}: {} events", consumer.assert_has_exactly(&subject.user, "ledger").await);

    subject.change(json!({"changeStreams": null})).await;
    assert!(db.status().await.change_streams.is_empty() && !db.kubectl("get secrets").await.contains("stream"));
}

crate::on_both_engines!(no_event_is_missing_or_discarded);
