//! The Job that mounts the claim which a Database is restored from, and lets the first member read it.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::{Value, json};

use super::{AgentImage, PodSettings, labels, owned_metadata, pod};
use crate::api::Desired;
use crate::api::names::{AGENT_PORT, RESTORE};

const CLAIM: &str = "/backups";

pub fn render(desired: &Desired, settings: &PodSettings, agent: &AgentImage, claim: &str) -> Value {
    let container = json!({
        "name": RESTORE,
        "command": [pod::BINARY, "serve-claim"],
        "args": [format!("--directory={CLAIM}"), format!("--tls-dir={}", pod::TLS)],
        "ports": [{"name": "agent", "containerPort": AGENT_PORT}],
        "readinessProbe": {"tcpSocket": {"port": "agent"}, "periodSeconds": 2},
    });
    let mounts = vec![json!({"name": "claim", "mountPath": CLAIM, "readOnly": true})];
    let volumes = vec![json!({"name": "claim", "persistentVolumeClaim": {"claimName": claim, "readOnly": true}})];
    // A quota may demand limits, and the members' are known to pass.
    let modest = [("cpu", "10m"), ("memory", "32Mi")].map(|(name, amount)| (name.into(), Quantity(amount.into())));
    let mut settings = settings.clone();
    settings.resources.requests = Some(modest.into());
    let mut pod = pod::spec(&settings, agent, &desired.names.member_tls_secret(), container, mounts, volumes);
    pod["restartPolicy"] = json!("OnFailure");
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": owned_metadata(desired, &desired.names.restore_job(), RESTORE),
        "spec": {"template": {"metadata": settings.metadata(labels(desired, RESTORE)), "spec": pod}},
    })
}
