//! The StatefulSet of the members.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use k8s_openapi::api::core::v1::{
    Affinity, Container, PersistentVolumeClaim, PersistentVolumeClaimSpec, PodAntiAffinity, PodSpec, PodTemplateSpec,
    Probe,
};
use kube::api::ObjectMeta;

use super::metadata::{self, annotate, matching_members};
use super::{AgentImage, PodSettings, pod, volumes};
use crate::api::Desired;
use crate::api::names::{
    AGENT_PORT, MEMBER, METRICS_PORT, POD_SETTINGS_ANNOTATION, RESTARTED_AT_ANNOTATION, SERVER_CONTAINER,
};
use crate::backup::access::{ARCHIVE_FILE, RESTORE_FILE};
use crate::engine::POD_ADDRESS_VARIABLE;
use crate::engine::import::IMPORT_FILE;

pub fn render(
    desired: &Desired,
    settings: &PodSettings,
    agent: &AgentImage,
    pods: u8,
    claim_spec: PersistentVolumeClaimSpec,
) -> StatefulSet {
    let labels = metadata::labels(desired, MEMBER);
    let mut pod_metadata = pod::metadata(settings, labels.clone());
    annotate(&mut pod_metadata, POD_SETTINGS_ANNOTATION, settings.hash());
    if let Some(time) = &settings.restarted_at {
        annotate(&mut pod_metadata, RESTARTED_AT_ANNOTATION, time);
    }
    let claim = PersistentVolumeClaim {
        metadata: ObjectMeta { name: Some("data".into()), labels: Some(labels), ..Default::default() },
        spec: Some(claim_spec),
        status: None,
    };
    StatefulSet {
        metadata: metadata::owned(desired, &desired.names.name, MEMBER),
        spec: Some(StatefulSetSpec {
            replicas: Some(pods.into()),
            service_name: Some(desired.names.members_service()),
            // The planner picks which pod restarts, and no pod waits for another.
            pod_management_policy: Some("Parallel".into()),
            update_strategy: Some(StatefulSetUpdateStrategy { type_: Some("OnDelete".into()), rolling_update: None }),
            selector: matching_members(desired),
            template: PodTemplateSpec { metadata: Some(pod_metadata), spec: Some(pod_spec(desired, settings, agent)) },
            volume_claim_templates: Some(vec![claim]),
            ..Default::default()
        }),
        status: None,
    }
}

fn pod_spec(desired: &Desired, settings: &PodSettings, agent: &AgentImage) -> PodSpec {
    let (store_mount, store) = pod::store(&desired.names, &[ARCHIVE_FILE, RESTORE_FILE, IMPORT_FILE]);
    let mounts = vec![volumes::mount("data", pod::VOLUME), store_mount];
    let mut constraints = settings.options.topology_spread_constraints.clone();
    for constraint in &mut constraints {
        constraint.label_selector.get_or_insert_with(|| matching_members(desired));
    }
    let tls_secret = desired.names.member_tls_secret();
    let mut spec = pod::spec(settings, agent, &tls_secret, container(desired, settings), mounts, vec![store]);
    // As init containers, which is Kubernetes' own form of a sidecar, one that fails would keep the server from starting.
    spec.containers.extend(settings.additions.sidecars.iter().map(pod::users_container));
    PodSpec {
        termination_grace_period_seconds: Some(90),
        affinity: Some(affinity(desired, settings)),
        topology_spread_constraints: Some(constraints),
        ..spec
    }
}

/// The user's own. Unless that has an anti-affinity, the members keep apart where they can.
fn affinity(desired: &Desired, settings: &PodSettings) -> Affinity {
    let apart = vec![
        pod::affinity_term(100, pod::NODE_TOPOLOGY, matching_members(desired)),
        pod::affinity_term(50, "topology.kubernetes.io/zone", matching_members(desired)),
    ];
    let mut affinity = settings.options.affinity.clone().unwrap_or_default();
    affinity.pod_anti_affinity.get_or_insert(PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(apart),
        required_during_scheduling_ignored_during_execution: None,
    });
    affinity
}

fn container(desired: &Desired, settings: &PodSettings) -> Container {
    let (names, profile) = (&desired.names, desired.engine.profile());
    let mut flags = vec![
        format!("--engine={}", profile.name),
        format!("--members-host={}", names.host(&names.members_service())),
        format!("--store-dir={}", pod::STORE),
        pod::exit_report_flag(),
    ];
    flags.extend(pod::path_flags());
    flags.extend(settings.memory_bytes().map(|bytes| format!("--memory-bytes={bytes}")));
    let mut ports =
        vec![pod::port("database", profile.port), pod::port("agent", AGENT_PORT), pod::port("metrics", METRICS_PORT)];
    ports.extend(profile.admin_port.map(|number| pod::port("admin", number)));
    Container {
        env: Some(vec![
            pod::variable("POD_NAME", "metadata.name"),
            pod::variable(POD_ADDRESS_VARIABLE, "status.podIP"),
        ]),
        ports: Some(ports),
        readiness_probe: Some(Probe {
            period_seconds: Some(1),
            timeout_seconds: Some(3),
            failure_threshold: Some(2),
            ..pod::http_probe("/readyz")
        }),
        // It tests only the agent: a server may take hours to recover.
        liveness_probe: Some(Probe {
            period_seconds: Some(10),
            timeout_seconds: Some(5),
            failure_threshold: Some(6),
            ..pod::http_probe("/healthz")
        }),
        ..pod::container(SERVER_CONTAINER, "agent", flags)
    }
}
