//! The StatefulSet of the members.

use serde_json::{Value, json};

use super::{AgentImage, PodSettings, labels, member_selector, owned_metadata, pod};
use crate::api::names::{
    AGENT_PORT, MEMBER, METRICS_PORT, POD_SETTINGS_ANNOTATION, RESTARTED_AT_ANNOTATION, SERVER_CONTAINER,
};
use crate::api::{Desired, Engine};
use crate::backup::access::{ARCHIVE_FILE, RESTORE_FILE};
use crate::engine::{MYSQL_ADMIN_PORT, POD_ADDRESS_VARIABLE};

pub fn render(desired: &Desired, settings: &PodSettings, agent: &AgentImage, pods: u8, claim_spec: Value) -> Value {
    let names = &desired.names;
    let data = json!({"name": "data", "mountPath": pod::VOLUME});
    let (mount, store) = pod::store(names, &[ARCHIVE_FILE, RESTORE_FILE]);
    let mut pod = pod::spec(
        settings,
        agent,
        &names.member_tls_secret(),
        container(desired, settings),
        vec![data, mount],
        vec![store],
    );
    pod["terminationGracePeriodSeconds"] = json!(90);
    let apart = |weight: u8, key: &str| {
        let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": member_selector(desired)}});
        json!({"weight": weight, "podAffinityTerm": term})
    };
    let spread = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
        apart(100, "kubernetes.io/hostname"),
        apart(50, "topology.kubernetes.io/zone"),
    ]}});
    pod["affinity"] = pod::overlay(spread, json!(settings.options.affinity));
    let among_members = json!({"labelSelector": {"matchLabels": member_selector(desired)}});
    let constraints = settings.options.topology_spread_constraints.iter();
    pod["topologySpreadConstraints"] =
        constraints.map(|given| pod::overlay(among_members.clone(), json!(given))).collect();
    let mut metadata = settings.metadata(labels(desired, MEMBER));
    metadata["annotations"][POD_SETTINGS_ANNOTATION] = settings.hash().into();
    if let Some(time) = &settings.restarted_at {
        metadata["annotations"][RESTARTED_AT_ANNOTATION] = time.as_str().into();
    }
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": owned_metadata(desired, &names.name, MEMBER),
        "spec": {
            "replicas": pods,
            "serviceName": names.members_service(),
            // The planner picks which pod restarts, and no pod waits for another.
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": member_selector(desired)},
            "template": {"metadata": metadata, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "data", "labels": labels(desired, MEMBER)}, "spec": claim_spec}],
        },
    })
}

fn container(desired: &Desired, settings: &PodSettings) -> Value {
    let (names, profile) = (&desired.names, desired.engine.profile());
    let flags = [
        format!("--engine={}", profile.name),
        format!("--members-host={}", names.host(&names.members_service())),
        format!("--store-dir={}", pod::STORE),
    ];
    let memory = settings.memory_bytes().map(|bytes| format!("--memory-bytes={bytes}"));
    let from_pod = |name: &str, field: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}});
    let port = |name: &str, number: u16| json!({"name": name, "containerPort": number});
    let mut ports = vec![port("database", profile.port), port("agent", AGENT_PORT), port("metrics", METRICS_PORT)];
    ports.extend((desired.engine == Engine::Mysql).then(|| port("admin", MYSQL_ADMIN_PORT)));
    json!({
        "name": SERVER_CONTAINER,
        "command": [pod::BINARY, "agent"],
        "args": flags.into_iter().chain(pod::path_flags()).chain(memory).collect::<Value>(),
        "env": [from_pod("POD_NAME", "metadata.name"), from_pod(POD_ADDRESS_VARIABLE, "status.podIP")],
        "ports": ports,
        "readinessProbe": {
            "httpGet": {"path": "/readyz", "port": "metrics"},
            "periodSeconds": 1,
            "timeoutSeconds": 3,
            "failureThreshold": 2,
        },
        // It tests only the agent: a server may take hours to recover.
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": "metrics"},
            "periodSeconds": 10,
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
    })
}
