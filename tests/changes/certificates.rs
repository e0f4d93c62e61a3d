//! Certificates renew, expire and are replaced by a user's own, and clients that verify them go on.

use std::time::{Duration, SystemTime};

use database_operator::api::names::Names;
use database_operator::api::{Engine, Phase};
use database_operator::manifests::secrets::member_hosts;
use database_operator::tls::{Authority, Holder, Identity};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::common::app::App;
use crate::common::kube::{Db, try_kubectl};
use crate::common::lab::Subject;
use crate::common::sql::Target;
use crate::common::{eventually, refused};

crate::on_both_engines!(they_renew_and_recover_from_expiry, a_users_own_names_and_certificate_work);

fn days_ago(days: u64) -> SystemTime {
    SystemTime::now() - Duration::from_hours(24 * days)
}

/// Puts in the Secrets of an earlier time, and gives that CA. The Database must be paused.
async fn backdate(db: &Db, ca_days: u64, days: u64) -> String {
    let authority = Authority::generate(days_ago(ca_days)).unwrap();
    let hosts = member_hosts(&Names { namespace: db.namespace.clone(), name: db.name.clone() });
    let files = |holder, hosts: &[String]| {
        let identity: Identity = authority.renew(None, holder, hosts, days_ago(days)).unwrap();
        identity.files().collect::<Value>()
    };
    let mut ca = files(Holder::Operator, &[]);
    ca["ca.key"] = authority.key.as_str().into();
    for (name, data) in [("db-member-tls", files(Holder::Member, &hosts)), ("db-ca", ca)] {
        db.kubectl(&format!(
            "patch secret {name} -p {}",
            json!({"stringData": data}).to_string().replace(' ', "\\u0020")
        ))
        .await;
    }
    authority.certificate
}

async fn they_renew_and_recover_from_expiry(engine: Engine) {
    let mut subject = Subject::start(engine, "renew", json!({"replicas": 3})).await;
    subject.change(json!({"paused": true})).await;
    let old = backdate(&subject.db, 6 * 365, 300).await;
    subject.db.kubectl("annotate pods --all refresh=1").await;
    subject.user.ca = Some(old.clone());
    eventually("all show the old certificate", 120, async || subject.variable("port").await).await;
    let (ledger, mut session, pods) =
        (subject.ledger().await, subject.user.connect().await.unwrap(), subject.incarnations().await);
    let leaf = subject.db.secret("member-tls").await["tls.crt"].clone();

    assert_eq!(subject.change(json!({"paused": null})).await, 0);
    let renewed = subject.db.secret("credentials").await["ca.crt"].clone();
    assert!(renewed != old && subject.db.secret("member-tls").await["tls.crt"] != leaf);
    session.run("SELECT 1").await.unwrap();
    Target { ca: Some(renewed), ..subject.user.clone() }.run("SELECT 1").await.unwrap();
    assert_eq!(subject.incarnations().await, pods);
    // The ledger goes on with the old ca.crt.
    subject.switch_to(&subject.pods().await[1]).await;
    subject.verify(ledger).await;

    let db = &subject.db;
    subject.user.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await.unwrap();
    db.patch(json!({"hibernate": true})).await;
    db.await_status("it sleeps", 120, |status| status.phase == Phase::Hibernated).await;
    db.patch(json!({"paused": true})).await;
    db.status().await;
    backdate(db, 11 * 365, 11 * 365).await;
    subject.change(json!({"paused": null, "hibernate": null})).await;
    assert_eq!(App::start(db).await.sql(&db.secret("credentials").await, "SELECT n FROM t").await, "1");
}

/// A certificate from an intermediate CA, which lacks our own host names and has the operator's common name.
fn certificate(host: &str, expires: SystemTime) -> Value {
    let params = |name: &str, hosts: Vec<String>| {
        let mut params = CertificateParams::new(hosts.clone()).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = if hosts.is_empty() { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params
    };
    let [root_key, middle_key, key] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let (root, middle, mut leaf) =
        (params("root", vec![]), params("middle", vec![]), params("operator", vec![host.into()]));
    leaf.not_after = expires.into();
    let ca = root.self_signed(&root_key).unwrap().pem();
    let chain = middle.signed_by(&middle_key, &Issuer::new(root, root_key)).unwrap().pem();
    let leaf = leaf.signed_by(&key, &Issuer::new(middle, middle_key)).unwrap().pem();
    json!({"ca.crt": ca, "tls.crt": leaf + &chain, "tls.key": key.serialize_pem()})
}

async fn a_users_own_names_and_certificate_work(engine: Engine) {
    let mut subject =
        Subject::start(engine, "own", json!({"replicas": 2, "backup": {"schedule": "@yearly", "verify": false}})).await;
    let mut session = subject.user.connect().await.unwrap();
    let plain = Target { ca: None, ..subject.user.clone() };
    subject.change(json!({"tls": {"mode": "Optional"}})).await;
    plain.run("SELECT 1").await.unwrap();
    subject.change(json!({"tls": null})).await;
    refused(
        plain.run("SELECT 1").await,
        &["no pg_hba.conf entry", "insecure transport are prohibited", "Access denied"],
    )
    .unwrap();
    subject.change(json!({"tls": {"mode": "Optional"}})).await;
    subject.user = plain;

    let (db, ledger) = (&subject.db, subject.ledger().await);
    let app = App::start(db).await;
    let host = format!("db-primary.{}.svc", db.namespace);
    let alias = format!("alias.{}.svc", db.namespace);
    let spec = json!({"type": "ExternalName", "externalName": format!("{host}.lab.test")});
    db.apply_object(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "alias"}, "spec": spec})).await;
    let by = async |name: &str, ca: Option<&Value>| {
        let mut secret = db.secret("credentials").await;
        secret.insert("uri".into(), secret["uri"].replace(&host, name));
        secret.extend(ca.map(|ca| ("ca.crt".into(), ca["ca.crt"].as_str().unwrap().into())));
        app.try_sql(&secret, "uri", "SELECT 1").await
    };
    const WRONG_NAME: &[&str] = &["does not match host name", "certificate verify failed", "Failed to verify"];
    refused(by(&alias, None).await, WRONG_NAME).unwrap();
    subject.change(json!({"tls": {"dnsNames": [alias]}})).await;
    by(&alias, None).await.unwrap();

    db.patch(json!({"tls": {"dnsNames": null, "secretName": "own"}})).await;
    db.await_stalled("SecretMissing", "spec.tls.secretName").await;
    let own = certificate(&host, SystemTime::now() + Duration::from_hours(48));
    db.put_secret("own", own.clone()).await;
    db.await_ready().await;
    by(&host, Some(&own)).await.unwrap();
    by(&host, None).await.unwrap();
    session.run("SELECT 1").await.unwrap();

    // Its CA vouches for no client.
    let file = |key: &str| own[key].as_str().unwrap().to_owned();
    let script = match engine {
        Engine::Postgresql => format!("psql -w 'host={host} user=postgres sslcert=c sslkey=k' -c 'SELECT 1'"),
        Engine::Mysql => format!("mysql -h {host} -u dbop_operator --ssl-cert c --ssl-key k -e 'SELECT 1'"),
    };
    let script = format!("cd /mnt; umask 077; cat >c; cp c k; {script}");
    let log_in = async |pem: String| {
        try_kubectl(&["-n", &db.namespace, "exec", "-i", "app", "--", "sh", "-c", &script], &pem).await
    };
    let as_stranger = log_in(file("tls.crt") + &file("tls.key")).await;
    refused(
        as_stranger,
        &["unknown ca", "bad certificate", "Lost connection", "SSL connection error", "certificate unknown"],
    )
    .unwrap();
    let secret = db.secret("ca").await;
    log_in(format!("{}{}", secret["tls.crt"], secret["tls.key"])).await.unwrap();

    // A clone, a new stream, a new user and a backup all have to trust it.
    subject.change(json!({"replicas": 3, "users": [{"name": "a"}]})).await;
    subject.switch_to(&subject.pods().await[2]).await;
    db.kubectl("create job now --from cronjob/db-backup").await;
    db.await_status("there is a backup", 180, |status| status.last_backup.is_some()).await;

    db.put_secret("own", certificate(&host, days_ago(1))).await;
    db.await_stalled("InvalidSecret", "expired").await;
    by(&host, Some(&own)).await.unwrap();
    subject.change(json!({"tls": {"secretName": null}})).await;
    eventually("ours is back", 30, async || refused(by(&host, Some(&own)).await, WRONG_NAME)).await;
    by(&host, None).await.unwrap();
    subject.verify(ledger).await;
}
