//! What member pods and Job pods share: our binary on the engine's image, at the `restricted` level.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction, LocalObjectReference,
    ObjectFieldSelector, PodAffinityTerm, PodSecurityContext, PodSpec, Probe, SeccompProfile, SecurityContext, Volume,
    VolumeMount, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

use super::metadata::Labels;
use super::volumes::{self, mount, mount_read_only};
use super::{AgentImage, PodSettings};
use crate::api::names::Names;

/// The stock images' own user and group.
const USER: i64 = 999;
const TOOLS: &str = "/operator";
const BINARY: &str = "/operator/database-operator";
/// Outside every path that the stock images declare as a volume.
pub const VOLUME: &str = "/var/lib/database";
pub const RUN: &str = "/run/database";
pub const STORE: &str = "/etc/database/store";
pub const TLS: &str = "/etc/database/tls";
/// The kubelet copies this file into the pod's status when the container ends.
pub const TERMINATION_LOG: &str = "/dev/termination-log";
pub const NODE_TOPOLOGY: &str = "kubernetes.io/hostname";

/// A pod template's metadata: the user's labels and annotations, with our `labels` over them.
pub fn metadata(settings: &PodSettings, labels: Labels) -> ObjectMeta {
    ObjectMeta {
        labels: Some(settings.options.labels.clone().into_iter().chain(labels).collect()),
        annotations: Some(settings.options.annotations.clone()),
        ..Default::default()
    }
}

/// A container that runs one of our subcommands. `spec` gives it its image.
pub fn container(name: &str, subcommand: &str, flags: impl IntoIterator<Item = String>) -> Container {
    Container {
        name: name.into(),
        command: Some(vec![BINARY.into(), subcommand.into()]),
        args: Some(flags.into_iter().collect()),
        ..Default::default()
    }
}

pub fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: number.into(), ..Default::default() }
}

pub fn http_probe(path: &str) -> Probe {
    let request =
        HTTPGetAction { path: Some(path.into()), port: IntOrString::String("metrics".into()), ..Default::default() };
    Probe { http_get: Some(request), ..Default::default() }
}

/// A variable with the value of one of the pod's own fields.
pub fn variable(name: &str, field: &str) -> EnvVar {
    let field = ObjectFieldSelector { api_version: None, field_path: field.into() };
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}

/// The flags that say where `spec` mounts things.
pub fn path_flags() -> [String; 3] {
    [format!("--volume={VOLUME}"), format!("--run-dir={RUN}"), format!("--tls-dir={TLS}")]
}

/// For a container that is restarted when it fails, so that the status can say why.
pub fn exit_report_flag() -> String {
    format!("--exit-report={TERMINATION_LOG}")
}

/// The mount and the volume for some files of the Secret with the stores.
pub fn store(names: &Names, files: &[&str]) -> (VolumeMount, Volume) {
    (mount_read_only("store", STORE), volumes::optional_secret("store", &names.store_secret(), files))
}

pub fn affinity_term(weight: i32, topology_key: &str, pods: LabelSelector) -> WeightedPodAffinityTerm {
    let term = PodAffinityTerm { topology_key: topology_key.into(), label_selector: Some(pods), ..Default::default() };
    WeightedPodAffinityTerm { weight, pod_affinity_term: term }
}

/// A pod around `container`, which gets the image, the shared mounts and `mounts`.
pub fn spec(
    settings: &PodSettings,
    agent: &AgentImage,
    tls_secret: &str,
    container: Container,
    mounts: Vec<VolumeMount>,
    volumes: Vec<Volume>,
) -> PodSpec {
    let added = &settings.additions;
    let env: Vec<_> = container.env.iter().flatten().chain(&added.env).cloned().collect();
    let container = Container {
        env: (!env.is_empty()).then_some(env),
        image: Some(settings.image.clone()),
        resources: Some(settings.resources.clone()),
        security_context: Some(confined()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(shared_mounts().into_iter().chain(mounts).chain(added.volume_mounts.clone()).collect()),
        ..container
    };
    PodSpec {
        init_containers: Some(
            [installer(settings, agent)].into_iter().chain(added.init_containers.iter().map(users_container)).collect(),
        ),
        containers: vec![container],
        volumes: Some(shared_volumes(tls_secret).into_iter().chain(volumes).chain(added.volumes.clone()).collect()),
        ..placed(settings)
    }
}

/// A pod without containers: where it may run, and as whom.
pub fn placed(settings: &PodSettings) -> PodSpec {
    let options = &settings.options;
    let pull_secrets = settings.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
    PodSpec {
        automount_service_account_token: Some(false),
        service_account_name: options.service_account_name.clone(),
        priority_class_name: options.priority_class_name.clone(),
        node_selector: Some(options.node_selector.clone()),
        tolerations: Some(options.tolerations.clone()),
        enable_service_links: Some(false),
        image_pull_secrets: Some(pull_secrets.collect()),
        security_context: Some(security_context(settings)),
        ..Default::default()
    }
}

/// A user's container. Unless it says otherwise, it passes the `restricted` level as ours do.
pub fn users_container(given: &Container) -> Container {
    let (mut context, ours) = (given.security_context.clone().unwrap_or_default(), confined());
    if context.privileged != Some(true) {
        context.allow_privilege_escalation = context.allow_privilege_escalation.or(ours.allow_privilege_escalation);
        context.capabilities = context.capabilities.or(ours.capabilities);
    }
    Container { security_context: Some(context), ..given.clone() }
}

fn installer(settings: &PodSettings, agent: &AgentImage) -> Container {
    Container {
        name: "install".into(),
        image: Some(agent.name.clone()),
        image_pull_policy: Some(agent.pull_policy.clone()),
        args: Some(vec!["install".into(), TOOLS.into()]),
        // The same as the main container's, so that it changes neither the pod's needs nor its QoS class.
        resources: Some(settings.resources.clone()),
        security_context: Some(confined()),
        volume_mounts: Some(vec![mount("tools", TOOLS)]),
        ..Default::default()
    }
}

fn shared_mounts() -> [VolumeMount; 7] {
    let over_etc =
        |file: &str| VolumeMount { sub_path: Some(file.into()), ..mount_read_only("tools", &format!("/etc/{file}")) };
    [
        mount_read_only("tools", TOOLS),
        // initdb needs an entry for its user, whichever number that has.
        over_etc("passwd"),
        over_etc("nsswitch.conf"),
        mount_read_only("tls", TLS),
        mount("run", RUN),
        mount("tmp", "/tmp"),
        // A runtime's own 64 MB are too few for PostgreSQL's parallel queries.
        mount("shm", "/dev/shm"),
    ]
}

fn shared_volumes(tls_secret: &str) -> [Volume; 5] {
    [
        volumes::on_node_disk("tools", None),
        volumes::secret("tls", tls_secret),
        volumes::in_memory("run"),
        volumes::on_node_disk("tmp", None),
        volumes::in_memory("shm"),
    ]
}

pub fn confined() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
        ..Default::default()
    }
}

/// The user's own, with our defaults for what it leaves out.
fn security_context(settings: &PodSettings) -> PodSecurityContext {
    let mut context = settings.options.security_context.clone().unwrap_or_default();
    context.run_as_non_root.get_or_insert(true);
    context.fs_group_change_policy.get_or_insert("OnRootMismatch".into());
    context.seccomp_profile.get_or_insert(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None });
    // The group follows the user, since only a new group makes the kubelet open the files to a new user.
    if !settings.platform_assigns_user {
        let user = *context.run_as_user.get_or_insert(USER);
        context.run_as_group.get_or_insert(user);
        context.fs_group.get_or_insert(user);
    }
    context
}
