//! Takes what `spec.pod` adds to the pods, and gives it as Kubernetes objects, or says what can't be used.
//!
//! Nothing added may write to a member's data, hold its keys, reach the superuser's socket or take one of its ports.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, EnvVar, Volume, VolumeMount};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::names::{AGENT_PORT, BACKUP, METRICS_PORT, Names, RESTORE, SERVER_CONTAINER};
use super::{Engine, PodOptions, PodPart, Problem};

const OUR_CONTAINERS: [&str; 4] = [SERVER_CONTAINER, "install", BACKUP, RESTORE];
const DATA_VOLUME: &str = "data";
const OUR_VOLUMES: [&str; 9] = [DATA_VOLUME, "claim", "run", "scratch", "shm", "store", "tls", "tmp", "tools"];
const OUR_PATHS: [&str; 9] = [
    "/backups",
    "/dev",
    "/etc/database",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/operator",
    "/run/database",
    "/var/lib/database",
    "/var/run/database",
];
const OUR_PORT_NAMES: [&str; 4] = ["admin", "agent", "database", "metrics"];
/// The first two choose the code that the server runs, and so whether it syncs.
const OUR_VARIABLES: [&str; 4] = ["LD_PRELOAD", "PATH", "POD_IP", "POD_NAME"];
/// The servers and their tools take settings and addresses from the first two. The stock entrypoints don't run.
const ENGINE_VARIABLES: [&str; 3] = ["PG", "MYSQL_", "POSTGRES_"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAdditions {
    pub env: Vec<EnvVar>,
    pub volumes: Vec<Volume>,
    pub volume_mounts: Vec<VolumeMount>,
    pub init_containers: Vec<Container>,
    pub sidecars: Vec<Container>,
}

/// The rest of a field's path, and what is wrong with it.
type Verdict = Result<(), (&'static str, String)>;

impl PodAdditions {
    pub(super) fn check(pod: &PodOptions, engine: Engine, names: &Names) -> Result<Self, Problem> {
        let volumes = decode("volumes", &pod.volumes, |volume| check_volume(volume, names))?;
        let is_added = |mount: &VolumeMount| volumes.iter().any(|volume| volume.name == mount.name);
        let reads_data = |mount: &VolumeMount| mount.name == DATA_VOLUME && mount.read_only == Some(true);
        Ok(Self {
            env: decode("env", &pod.env, check_variable)?,
            volume_mounts: decode("volumeMounts", &pod.volume_mounts, |mount| check_mount(mount, is_added(mount)))?,
            init_containers: decode("initContainers", &pod.init_containers, |container| {
                check_container(container, engine, is_added)
            })?,
            sidecars: decode("sidecars", &pod.sidecars, |container| {
                check_container(container, engine, |mount| is_added(mount) || reads_data(mount))
            })?,
            volumes,
        })
    }
}

fn decode<T: Serialize + DeserializeOwned>(
    list: &str,
    parts: &[PodPart],
    check: impl Fn(&T) -> Verdict,
) -> Result<Vec<T>, Problem> {
    let decode_one = |(index, PodPart(given)): (usize, &PodPart)| {
        let refuse = |field: &str, problem: &str| Problem::invalid(&format!("pod.{list}[{index}]{field}"), problem);
        let given = with_quantities_as_text(given.clone());
        let part: T = serde_json::from_value(given.clone())
            .map_err(|error| refuse("", &format!("write it as in a Pod, with text in quotes: {error}")))?;
        if let Some(field) = lost_field(&given, &json!(part)) {
            return Err(refuse(&field, "a Pod has no such field; correct its spelling"));
        }
        if given["name"].as_str().is_none_or(str::is_empty) {
            return Err(refuse(".name", "is missing; add it"));
        }
        check(&part).map(|()| part).map_err(|(field, problem)| refuse(field, &problem))
    };
    parts.iter().enumerate().map(decode_one).collect()
}

/// A Pod takes `cpu: 1`, and the Rust types take only `cpu: "1"`.
fn with_quantities_as_text(mut part: Value) -> Value {
    for path in ["/resources/limits", "/resources/requests"] {
        let amounts = part.pointer_mut(path).and_then(Value::as_object_mut).into_iter().flatten();
        amounts.filter(|(_, amount)| amount.is_number()).for_each(|(_, amount)| *amount = amount.to_string().into());
    }
    part
}

/// The path of a field that decoding passed over.
fn lost_field(given: &Value, decoded: &Value) -> Option<String> {
    match given {
        Value::Null => None,
        _ if decoded.is_null() => Some(String::new()),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, value)| Some(format!(".{key}{}", lost_field(value, &decoded[key])?)))
        }
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(index, item)| Some(format!("[{index}]{}", lost_field(item, &decoded[index])?))),
        _ => None,
    }
}

fn check_variable(EnvVar { name, .. }: &EnvVar) -> Verdict {
    if OUR_VARIABLES.contains(&name.as_str()) {
        return Err((".name", format!("{name} is reserved, since the operator depends on it; remove it")));
    }
    if ENGINE_VARIABLES.iter().any(|start| name.starts_with(start)) {
        return Err((".name", format!("{name} is reserved; use spec.parameters, spec.users or spec.databases")));
    }
    Ok(())
}

fn check_volume(volume: &Volume, names: &Names) -> Verdict {
    if OUR_VOLUMES.contains(&volume.name.as_str()) {
        return Err((".name", format!("{} is one of the operator's volumes; choose another name", volume.name)));
    }
    let claim = volume.persistent_volume_claim.as_ref().map(|source| &source.claim_name);
    if claim.is_some_and(|claim| names.ordinal_of_claim(claim).is_some() || *claim == names.backup()) {
        return Err((".persistentVolumeClaim", "is one of this Database's own claims; use another".into()));
    }
    let keys = [names.ca_secret(), names.member_tls_secret(), names.backup_tls_secret(), names.store_secret()];
    let projected = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
    let projected = projected.filter_map(|source| Some(&source.secret.as_ref()?.name));
    let mut secrets = projected.chain(volume.secret.as_ref().and_then(|source| source.secret_name.as_ref()));
    match secrets.find(|secret| keys.contains(secret)) {
        Some(secret) => Err(("", format!("the Secret {secret} holds the operator's keys; use a user's Secret"))),
        None => Ok(()),
    }
}

fn check_mount(mount: &VolumeMount, is_added: bool) -> Verdict {
    if !is_added {
        return Err((".name", format!("{} is not in spec.pod.volumes; add it there", mount.name)));
    }
    let path = Path::new(&mount.mount_path);
    if !path.is_absolute() || path.iter().any(|part| part == "..") {
        return Err((".mountPath", "must begin with / and have no .. in it".into()));
    }
    let overlaps = |ours: &&str| path.starts_with(ours) || Path::new(ours).starts_with(path);
    match OUR_PATHS.into_iter().find(overlaps).or((path == Path::new("/tmp")).then_some("/tmp")) {
        Some(ours) => Err((".mountPath", format!("overlaps the operator's {ours}; choose another path"))),
        None => Ok(()),
    }
}

fn check_container(container: &Container, engine: Engine, may_mount: impl Fn(&VolumeMount) -> bool) -> Verdict {
    if OUR_CONTAINERS.contains(&container.name.as_str()) {
        return Err((".name", format!("{} is one of the operator's containers; choose another name", container.name)));
    }
    if container.image.as_ref().is_none_or(|image| image.trim().is_empty()) {
        return Err((".image", "is missing; add it".into()));
    }
    if container.readiness_probe.is_some() {
        return Err((".readinessProbe", "would take a sound member out of its Service; remove it".into()));
    }
    if let Some(mount) = container.volume_mounts.iter().flatten().find(|mount| !may_mount(mount)) {
        let cure = "use one of spec.pod.volumes, or in a sidecar data with readOnly: true";
        return Err((".volumeMounts", format!("can't mount {}; {cure}", mount.name)));
    }
    let profile = engine.profile();
    let numbers = [Some(profile.port), profile.admin_port, Some(AGENT_PORT), Some(METRICS_PORT)];
    for port in container.ports.iter().flatten() {
        if numbers.into_iter().flatten().any(|ours| i32::from(ours) == port.container_port) {
            return Err((".ports", format!("the member listens on {}; choose another port", port.container_port)));
        }
        if let Some(name) = port.name.as_deref().filter(|name| OUR_PORT_NAMES.contains(name)) {
            return Err((".ports", format!("one of the member's ports is named {name}; choose another name")));
        }
    }
    Ok(())
}
