//! Users and databases follow the spec.

use std::collections::BTreeMap;

use database_operator::api::Engine;
use serde_json::json;

use crate::common::app::App;
use crate::common::kube::Db;
use crate::common::{LOGIN_REFUSED, eventually, refused, same};

crate::together_on_both_engines!(users_and_databases_are_added_changed_and_removed);

async fn users_and_databases_are_added_changed_and_removed(engine: Engine) {
    let db = Db::ready(engine, "users", json!({})).await;
    let (app, owner) = (App::start(&db).await, db.secret("credentials").await);
    assert_eq!(
        app.try_sql(&owner, "read-uri", "SELECT 1").await.unwrap(),
        "1",
        "without a replica, reads go to the primary"
    );

    let extensions = if engine == Engine::Postgresql { json!(["pg_trgm"]) } else { json!([]) };
    let maker = json!({"name": "App_User", "privileges": "readwrite", "databases": ["my-db", "app"]});
    let supplied = json!({"name": "order", "passwordSecretRef": {"name": "mine", "key": "pw"}});
    db.patch(json!({"databases": [{"name": "my-db", "extensions": extensions}], "users": [maker, supplied]})).await;
    db.await_stalled("SecretMissing", "spec.users[order].passwordSecretRef: the Secret mine doesn't exist").await;
    let maker_secret = db.secret("user-app-user").await;
    assert_eq!((&*maker_secret["username"], &*maker_secret["database"]), ("App_User", "my-db"));
    app.sql(&maker_secret, "CREATE TABLE kept (n int); INSERT INTO kept VALUES (7)").await;

    let supply = async |password: &str| {
        db.apply_object(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mine"}, "stringData": {"pw": password}})).await;
        eventually("the user's Secret follows", 30, async || {
            same(&db.secret("user-order").await["password"], password)
        })
        .await;
        let secret = db.secret("user-order").await;
        assert_eq!(app.sql(&secret, "SELECT 1").await, "1");
        secret
    };
    let first = supply("p@ss/w'o\"r\\d:%41 é?#").await;
    db.await_ready().await;
    if engine == Engine::Postgresql {
        assert_eq!(app.sql(&maker_secret, "SELECT similarity('a', 'a')").await, "1");
    }
    // The resync is minutes away, so it is the agent that notices these.
    let (damage, mended) = match engine {
        Engine::Postgresql => ("DROP SCHEMA public CASCADE", "SELECT similarity('a', 'a')"),
        Engine::Mysql => ("DROP DATABASE `my-db`", "SELECT 1"),
    };
    app.sql(&maker_secret, damage).await;
    eventually("it comes back", 60, async || same(app.try_sql(&maker_secret, "uri", mended).await?, "1")).await;
    app.sql(&maker_secret, "CREATE TABLE kept (n int); INSERT INTO kept VALUES (7)").await;
    supply("another").await;
    refused(app.try_sql(&first, "uri", "SELECT 1").await, LOGIN_REFUSED).unwrap();

    db.patch(json!({"users": [{"name": "app-user"}, maker]})).await;
    db.await_stalled("InvalidSpec", "spec.users[app-user].secretName: the Secret db-user-app-user is taken").await;
    assert_eq!(db.secret("user-app-user").await, maker_secret);
    db.patch(json!({"users": [{"name": "app-user", "secretName": "db-other"}, {"name": "App_User", "secretName": "db-moved", "databases": ["my-db"]}]})).await;
    db.await_ready().await;
    assert_eq!(db.secret("moved").await, maker_secret);
    refused(app.try_sql(&maker_secret, "uri", "DELETE FROM kept").await, &["denied"]).unwrap();

    db.patch(json!({"users": [{"name": "AppUser"}, {"name": "my-app"}]})).await;
    for (suffix, name) in [("user-appuser", "AppUser"), ("user-my-app", "my-app")] {
        let account = app.sql(&db.secret(suffix).await, "SELECT current_user").await;
        assert_eq!(account.trim_end_matches("@%"), name);
    }

    db.patch(json!({"users": null, "databases": null})).await;
    db.await_ready().await;
    refused(app.try_sql(&maker_secret, "uri", "SELECT 1").await, LOGIN_REFUSED).unwrap();
    let left = "secret/db-ca secret/db-credentials secret/db-member-tls secret/mine";
    eventually("former users' Secrets go", 30, async || {
        same(db.kubectl("get secrets -o name").await.replace('\n', " "), left)
    })
    .await;
    let in_removed: BTreeMap<_, _> =
        owner.iter().map(|(key, value)| (key.clone(), value.replace("/app", "/my-db"))).collect();
    assert_eq!(app.sql(&in_removed, "SELECT n FROM kept").await, "7");

    db.kubectl("delete secret db-credentials").await;
    let renewed = db.secret("credentials").await;
    assert_ne!(renewed["password"], owner["password"]);
    assert_eq!(app.sql(&renewed, "SELECT 1").await, "1");
}
