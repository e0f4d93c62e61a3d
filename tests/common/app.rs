//! An application: a pod with the engine's own client, which knows only what is in a user's Secret.

use std::collections::BTreeMap;

use database_operator::api::Engine;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::eventually;
use super::kube::{Db, image, try_kubectl};

pub struct App<'a>(&'a Db);

/// Starts a pod on the engine's image that only waits.
async fn idle_pod(db: &Db, name: &str) {
    let pod: Value = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 999, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "v", "emptyDir": {}}],
            "containers": [{
                "name": "main",
                "image": image(db.engine),
                "command": ["sleep", "3600"],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                "volumeMounts": [{"name": "v", "mountPath": "/mnt"}],
            }],
        },
    });
    db.apply_object(&pod).await;
    db.kubectl(&format!("wait pod/{name} --for condition=Ready --timeout 180s")).await;
}

impl<'a> App<'a> {
    pub async fn start(db: &'a Db) -> Self {
        idle_pod(db, "app").await;
        Self(db)
    }

    /// Connects by the URI under `key`, and checks the server's certificate and name against the Secret's CA.
    pub async fn try_sql(&self, secret: &BTreeMap<String, String>, key: &str, sql: &str) -> Result<String, String> {
        let uri = &secret[key];
        let arguments: Vec<String> = match self.0.engine {
            Engine::Postgresql => {
                let uri =
                    uri.replace("sslmode=require", "sslmode=verify-full&sslrootcert=/mnt/ca.crt&connect_timeout=3");
                ["psql", "-qAt", &uri, "-c", sql].map(String::from).into()
            }
            // This client takes no URI.
            Engine::Mysql => {
                let parts: Vec<_> = uri.strip_prefix("mysql://").unwrap().split([':', '@', '/']).collect();
                let flags = ["user", "password", "host", "port", "database"];
                assert_eq!(parts.len(), flags.len());
                let flags = flags
                    .iter()
                    .zip(parts)
                    .map(|(flag, part)| format!("--{flag}={}", percent_decode_str(part).decode_utf8_lossy()));
                let fixed = [
                    "mysql",
                    "-N",
                    "--connect-timeout=3",
                    "--ssl-mode=VERIFY_IDENTITY",
                    "--ssl-ca=/mnt/ca.crt",
                    "-e",
                    sql,
                ];
                fixed.map(String::from).into_iter().chain(flags).collect()
            }
        };
        let exec =
            ["-n", &self.0.namespace, "exec", "-i", "app", "--", "sh", "-c", "cat >/mnt/ca.crt; exec \"$@\"", "sh"];
        try_kubectl(
            &exec.into_iter().chain(arguments.iter().map(String::as_str)).collect::<Vec<_>>(),
            &secret["ca.crt"],
        )
        .await
    }

    /// Runs on the primary. Only the connection is tried again, since a Service takes a moment to follow.
    pub async fn sql(&self, secret: &BTreeMap<String, String>, sql: &str) -> String {
        eventually("the user logs in", 30, async || self.try_sql(secret, "uri", "SELECT 1").await).await;
        self.try_sql(secret, "uri", sql).await.unwrap()
    }
}
