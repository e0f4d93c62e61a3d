//! The gateway's Deployment. Its pods run the operator's own image.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    Affinity, Container, PodAntiAffinity, PodSpec, PodTemplateSpec, Probe, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::metadata::{self, annotate};
use super::{AgentImage, PodSettings, pod, volumes};
use crate::api::Desired;
use crate::api::names::{
    AGENT_PORT, GATEWAY, GATEWAY_FAREWELL, GATEWAY_RESTARTED_AT_ANNOTATION, METRICS_PORT, POD_SETTINGS_ANNOTATION,
};
use crate::util::short_hash;

pub fn deployment(desired: &Desired, pods: i32, template: PodTemplateSpec) -> Deployment {
    let one_more =
        RollingUpdateDeployment { max_surge: Some(IntOrString::Int(1)), max_unavailable: Some(IntOrString::Int(0)) };
    Deployment {
        metadata: metadata::owned(desired, &desired.names.gateway(), GATEWAY),
        spec: Some(DeploymentSpec {
            replicas: Some(pods),
            revision_history_limit: Some(1),
            strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(one_more) }),
            selector: metadata::matching(metadata::selector(desired, GATEWAY)),
            template,
            ..Default::default()
        }),
        status: None,
    }
}

/// Of `settings` it takes only where pods may run and as whom, so that a change to the members ends no session. Its
/// hash leaves out the image, so that an upgrade of the operator doesn't either.
pub fn template(
    desired: &Desired,
    settings: &PodSettings,
    resources: &ResourceRequirements,
    image: &AgentImage,
) -> PodTemplateSpec {
    let apart = |weight, topology, pods| pod::affinity_term(weight, topology, pods);
    let gateways = || metadata::matching(metadata::selector(desired, GATEWAY));
    let anti_affinity = PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![
            apart(100, pod::NODE_TOPOLOGY, gateways()),
            apart(50, "topology.kubernetes.io/zone", gateways()),
            // Draining a member's node then ends no session.
            apart(30, pod::NODE_TOPOLOGY, metadata::matching_members(desired)),
        ]),
        required_during_scheduling_ignored_during_execution: None,
    };
    let spec = PodSpec {
        termination_grace_period_seconds: Some(GATEWAY_FAREWELL.as_secs().cast_signed() + 30),
        affinity: Some(Affinity { pod_anti_affinity: Some(anti_affinity), ..Default::default() }),
        containers: vec![container(desired, resources)],
        volumes: Some(vec![volumes::secret("secret", &desired.names.gateway())]),
        ..pod::placed(settings)
    };
    let mut pod_metadata = pod::metadata(settings, metadata::labels(desired, GATEWAY));
    if let Some(value) = &desired.gateway_restart {
        annotate(&mut pod_metadata, GATEWAY_RESTARTED_AT_ANNOTATION, value);
    }
    let hash = short_hash(serde_json::json!([pod_metadata, spec]).to_string());
    annotate(&mut pod_metadata, POD_SETTINGS_ANNOTATION, hash);
    let mut template = PodTemplateSpec { metadata: Some(pod_metadata), spec: Some(spec) };
    for container in template.spec.iter_mut().flat_map(|spec| &mut spec.containers) {
        (container.image, container.image_pull_policy) = (Some(image.name.clone()), Some(image.pull_policy.clone()));
    }
    template
}

pub fn settings_hash(template: &PodTemplateSpec) -> Option<&String> {
    template.metadata.as_ref()?.annotations.as_ref()?.get(POD_SETTINGS_ANNOTATION)
}

fn container(desired: &Desired, resources: &ResourceRequirements) -> Container {
    let (names, profile) = (&desired.names, desired.engine.profile());
    let probe = |path, period_seconds, failure_threshold| Probe {
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..pod::http_probe(path)
    };
    Container {
        name: GATEWAY.into(),
        args: Some(vec![
            GATEWAY.into(),
            format!("--engine={}", profile.name),
            format!("--members-host={}", names.host(&names.members_service())),
            format!("--secret-dir={}", pod::TLS),
            pod::exit_report_flag(),
        ]),
        env: Some(vec![pod::variable("POD_NAME", "metadata.name"), pod::variable("POD_IP", "status.podIP")]),
        ports: Some(vec![
            pod::port("database", profile.port),
            pod::port("reads", profile.read_port()),
            pod::port("agent", AGENT_PORT),
            pod::port("metrics", METRICS_PORT),
        ]),
        readiness_probe: Some(probe("/readyz", 1, 3)),
        liveness_probe: Some(probe("/healthz", 10, 6)),
        resources: Some(resources.clone()),
        security_context: Some(pod::confined()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(vec![volumes::mount_read_only("secret", pod::TLS)]),
        ..Default::default()
    }
}
