//! What member pods and backup pods share: our binary on the engine's image, at the `restricted` level.

use k8s_openapi::api::core::v1::ResourceRequirements;
use serde_json::{Value, json};

use crate::api::names::Names;
use crate::api::{PodOptions, quantity};
use crate::util::short_hash;

/// The stock images' own user and group.
const USER: i64 = 999;
const TOOLS: &str = "/operator";
pub const BINARY: &str = "/operator/database-operator";
/// Outside every path that the stock images declare as a volume.
pub const VOLUME: &str = "/var/lib/database";
pub const RUN: &str = "/run/database";
pub const STORE: &str = "/etc/database/store";
pub const TLS: &str = "/etc/database/tls";

/// The operator's own image, from which pods copy the binary.
#[derive(Clone, Debug)]
pub struct AgentImage {
    pub name: String,
    pub pull_policy: String,
}

/// The part of the spec that only a new pod can change.
#[derive(Clone, Debug)]
pub struct PodSettings {
    pub image: String,
    /// The name of that image in the hash. Pods that run it under another name are then not replaced for that.
    pub hashed_image: String,
    pub resources: ResourceRequirements,
    pub pull_secrets: Vec<String>,
    pub options: PodOptions,
    pub restarted_at: Option<String>,
    pub platform_assigns_user: bool,
}

impl PodSettings {
    /// A pod is replaced when this changes. It leaves out the operator's image, so that an upgrade restarts nothing.
    pub fn hash(&self) -> String {
        let values = |map: &Option<std::collections::BTreeMap<String, _>>| -> Vec<_> {
            let value = |q: &k8s_openapi::apimachinery::pkg::api::resource::Quantity| quantity::millis(&q.0);
            map.iter().flatten().map(|(name, amount)| format!("{name}={}", value(amount).unwrap_or_default())).collect()
        };
        let resources = [values(&self.resources.requests), values(&self.resources.limits)];
        // A setting that isn't used is left out, so that a release which adds one restarts nothing.
        let options = (self.options != PodOptions::default()).then(|| json!(self.options).to_string());
        let optional: String = options.into_iter().chain(self.restarted_at.clone()).collect();
        short_hash(format!("{}{optional}", json!([self.hashed_image, resources, self.pull_secrets])))
    }

    /// What the server is tuned for. A small request without a limit leaves it the engine's own defaults.
    pub fn memory_bytes(&self) -> Option<u64> {
        let [limit, request] = [&self.resources.limits, &self.resources.requests]
            .map(|amounts| quantity::bytes(&amounts.as_ref()?.get("memory")?.0));
        limit.or(request.filter(|bytes| *bytes >= 1 << 30))
    }

    /// A pod template's metadata, with our own `labels`.
    pub(super) fn metadata(&self, labels: Value) -> Value {
        json!({"labels": overlay(json!(self.options.labels), labels), "annotations": self.options.annotations})
    }

    fn security_context(&self) -> Value {
        let mut context = json!({
            "runAsNonRoot": true,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        // The group follows the user, since only a new group makes the kubelet open the files to a new user.
        if !self.platform_assigns_user {
            let user = self.options.security_context.as_ref().and_then(|given| given.run_as_user).unwrap_or(USER);
            context = overlay(context, json!({"runAsUser": user, "runAsGroup": user, "fsGroup": user}));
        }
        overlay(context, json!(self.options.security_context))
    }
}

/// `base`, with each field that `over` has in place of its own.
pub(super) fn overlay(mut base: Value, over: Value) -> Value {
    over.as_object().into_iter().flatten().for_each(|(key, value)| base[key] = value.clone());
    base
}

/// The flags that say where `spec` mounts things.
pub fn path_flags() -> [String; 3] {
    [format!("--volume={VOLUME}"), format!("--run-dir={RUN}"), format!("--tls-dir={TLS}")]
}

/// The mount and the volume for some files of the Secret with the stores.
pub fn store(names: &Names, files: &[&str]) -> (Value, Value) {
    let items: Value = files.iter().map(|file| json!({"key": file, "path": file})).collect();
    let secret = json!({"secretName": names.store_secret(), "defaultMode": 0o440, "optional": true, "items": items});
    (json!({"name": "store", "mountPath": STORE, "readOnly": true}), json!({"name": "store", "secret": secret}))
}

/// A pod spec around `container`, which gets the image, the shared mounts and `mounts`.
pub fn spec(
    settings: &PodSettings,
    agent: &AgentImage,
    tls_secret: &str,
    mut container: Value,
    mounts: Vec<Value>,
    volumes: Vec<Value>,
) -> Value {
    let confined =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let shared_mounts = [
        json!({"name": "tools", "mountPath": TOOLS, "readOnly": true}),
        // initdb needs an entry for its user, whichever number that has.
        json!({"name": "tools", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": true}),
        json!({"name": "tools", "mountPath": "/etc/nsswitch.conf", "subPath": "nsswitch.conf", "readOnly": true}),
        json!({"name": "tls", "mountPath": TLS, "readOnly": true}),
        json!({"name": "run", "mountPath": RUN}),
        json!({"name": "tmp", "mountPath": "/tmp"}),
        // A runtime's own 64 MB are too few for PostgreSQL's parallel queries.
        json!({"name": "shm", "mountPath": "/dev/shm"}),
    ];
    let shared_volumes = [
        json!({"name": "tools", "emptyDir": {}}),
        json!({"name": "tls", "secret": {"secretName": tls_secret, "defaultMode": 0o440}}),
        json!({"name": "run", "emptyDir": {"medium": "Memory"}}),
        json!({"name": "tmp", "emptyDir": {}}),
        json!({"name": "shm", "emptyDir": {"medium": "Memory"}}),
    ];
    container["image"] = json!(settings.image);
    container["resources"] = json!(settings.resources);
    container["securityContext"] = confined.clone();
    container["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    container["volumeMounts"] = shared_mounts.into_iter().chain(mounts).collect();
    json!({
        "automountServiceAccountToken": false,
        "serviceAccountName": settings.options.service_account_name,
        "priorityClassName": settings.options.priority_class_name,
        "nodeSelector": settings.options.node_selector,
        "tolerations": settings.options.tolerations,
        "enableServiceLinks": false,
        "imagePullSecrets": settings.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "securityContext": settings.security_context(),
        "initContainers": [{
            "name": "install",
            "image": agent.name,
            "imagePullPolicy": agent.pull_policy,
            "args": ["install", TOOLS],
            // The same as the main container's, so that it changes neither the pod's needs nor its QoS class.
            "resources": settings.resources,
            "securityContext": confined,
            "volumeMounts": [{"name": "tools", "mountPath": TOOLS}],
        }],
        "containers": [container],
        "volumes": shared_volumes.into_iter().chain(volumes).collect::<Value>(),
    })
}
