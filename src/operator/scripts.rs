//! Reads the `initSQL` of a Database's databases. Each sync reads them anew, so that none is watched or kept in memory.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};

use super::client::call;
use crate::api::{ConfigMapKey, LogicalDatabase, Problem, Reason, ScriptSource, SecretKey};
use crate::plan::secret_text;

/// Each script by its database's name, or why it can't be had.
pub async fn read(
    client: &Client,
    namespace: &str,
    databases: &[LogicalDatabase],
) -> BTreeMap<String, Result<String, Problem>> {
    let mut scripts = BTreeMap::new();
    for database in databases {
        if let Some(source) = &database.init_sql {
            let script = read_one(client, namespace, source).await.map_err(|(reason, problem)| Problem {
                reason,
                ..Problem::invalid(&format!("databases[{}].initSQL", database.name), problem)
            });
            scripts.insert(database.name.clone(), script);
        }
    }
    scripts
}

async fn read_one(client: &Client, namespace: &str, source: &ScriptSource) -> Result<String, (Reason, String)> {
    let (object, key, found, [missing, invalid]) = match (&source.config_map_key_ref, &source.secret_key_ref) {
        (Some(ConfigMapKey { name, key }), _) => {
            let found = call(Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name)).await;
            let text = found.map(|found| found.map(|map| map.data?.remove(key)));
            (format!("ConfigMap {name}"), key, text, [Reason::InvalidSpec; 2])
        }
        (None, Some(SecretKey { name, key })) => {
            let found = call(Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name)).await;
            let text = found.map(|found| found.map(|secret| secret_text(&secret, key).map(String::from)));
            (format!("Secret {name}"), key, text, [Reason::SecretMissing, Reason::InvalidSecret])
        }
        (None, None) => return Err((Reason::InvalidSpec, "add configMapKeyRef or secretKeyRef".into())),
    };
    match found {
        Ok(Some(Some(text))) => Ok(text.trim_start_matches('\u{feff}').into()),
        Ok(Some(None)) => Err((invalid, format!("put SQL, saved as UTF-8, under the key {key} of the {object}"))),
        Ok(None) => Err((missing, format!("the {object} doesn't exist; create it in this namespace"))),
        Err(error) => Err((missing, format!("can't read the {object}: {error}"))),
    }
}
