//! Takes a running Database, and gives all that should be the same in another with its spec.

use std::collections::BTreeMap;

use database_operator::api::Engine;
use serde_json::{Value, json};

use crate::common::lab::Subject;
use crate::common::sql::Target;

pub type Likeness = BTreeMap<String, String>;

/// The starts of the names of variables that follow from a member's identity, its role, or the moment of its start.
const ITS_OWN: &str = "primary_ synchronous_standby_names in_hot_standby transaction_read_only max_standby_ \
                       wal_retrieve_retry_interval server_id server_uuid hostname gtid_ read_only super_read_only \
                       rpl_semi_sync_source_ replica_net_timeout slave_net_timeout general_log_file slow_query_log_file \
                       relay_log_space_limit back_log thread_cache_size open_files_limit admin_address event_scheduler";

fn flatten(path: String, value: &Value, into: &mut Likeness) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| flatten(format!("{path}.{key}"), value, into)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(n, value)| flatten(format!("{path}.{n}"), value, into))
        }
        Value::Null => {}
        other => drop(into.insert(path, other.to_string())),
    }
}

/// One for each member, each with what the whole Database has.
pub async fn of(subject: &Subject) -> Result<Vec<Likeness>, String> {
    let (db, mut common) = (&subject.db, Likeness::new());
    let listed: Value = serde_json::from_str(&db.kubectl("get services,cronjobs,secrets,pvc -o json").await).unwrap();
    for object in listed["items"].as_array().unwrap() {
        let (kind, name, spec) =
            (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap(), &object["spec"]);
        let mut annotations = object["metadata"]["annotations"].clone();
        annotations["db.example.com/rendered"] = Value::Null;
        let part = match kind {
            "Service" => json!([spec["type"], spec["loadBalancerSourceRanges"], annotations]),
            "CronJob" => {
                json!([spec["schedule"], spec["suspend"], spec["jobTemplate"]["spec"]["template"]["metadata"]])
            }
            "Secret" if name.contains("-user-") => json!(object["data"]["username"]),
            "PersistentVolumeClaim" if name.starts_with("data-") => {
                common.entry("sizes".into()).or_insert(object["status"]["capacity"].to_string());
                crate::common::same(&common["sizes"], &object["status"]["capacity"].to_string())?;
                continue;
            }
            _ => continue,
        };
        flatten(format!("{kind}/{name}"), &part, &mut common);
    }
    let leaf = db.secret("member-tls").await["tls.crt"].clone();
    let der = <rustls::pki_types::CertificateDer as rustls::pki_types::pem::PemObject>::from_pem_slice(leaf.as_bytes())
        .unwrap();
    common.insert("has extra name".into(), String::from_utf8_lossy(&der).contains("example.org").to_string());

    let variables =
        if db.engine == Engine::Mysql { "SHOW GLOBAL VARIABLES" } else { "SELECT name, setting FROM pg_settings" };
    let mut all = Vec::new();
    for pod in db.members().await {
        let (mut own, member, mut shown) = (common.clone(), subject.at(&pod), json!(pod));
        for row in
            member.run(variables).await?.lines().filter(|row| !ITS_OWN.split(' ').any(|start| row.starts_with(start)))
        {
            own.extend(row.split_once('|').map(|(name, value)| (name.into(), value.into())));
        }
        let plain = Target { ca: None, ..member.clone() }.run("SELECT 1").await;
        own.insert("takes plain connections".into(), plain.is_ok().to_string());
        for user in &db.status().await.users {
            let secret = db.secret(user.secret_name.strip_prefix("db-").unwrap()).await;
            Target { user: secret["username"].clone(), password: secret["password"].clone(), ..member.clone() }
                .run("SELECT 1")
                .await?;
        }
        for key in ["hostname", "nodeName", "volumes"] {
            shown["spec"][key].take();
        }
        let is_users = |key: &String| {
            !key.contains("kubernetes.io") && !key.starts_with("db.example.com/") && key != "controller-revision-hash"
        };
        for part in ["labels", "annotations"] {
            shown["metadata"][part].as_object_mut().unwrap().retain(|key, _| is_users(key));
        }
        flatten(
            "pod".into(),
            &json!([shown["spec"], shown["metadata"]["labels"], shown["metadata"]["annotations"]]),
            &mut own,
        );
        all.push(own.into_iter().map(|(key, value)| (key, value.replace(&db.namespace, "NAMESPACE"))).collect());
    }
    Ok(all)
}

pub fn differences(own: &Likeness, other: &Likeness) -> Vec<String> {
    let keys = own.keys().chain(other.keys().filter(|key| !own.contains_key(*key)));
    let differing = keys.filter(|key| own.get(*key) != other.get(*key));
    differing.map(|key| format!("{key}: {:?}, not {:?}", own.get(key), other.get(key))).collect()
}
