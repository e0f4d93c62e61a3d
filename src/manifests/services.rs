//! The Services.
//!
//! A service mesh carries a connection to a pod's own address only if a headless Service has that port. Each port says
//! that it is TCP, since a mesh that guesses waits for the client's first bytes, and in MySQL the server speaks first.

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use super::{member_selector, owned_metadata};
use crate::api::names::{AGENT_PORT, COMPONENT_LABEL, DATABASE_LABEL, KEYS_ANNOTATION, MEMBER, RESTORE, ROLE_LABEL};
use crate::api::{Desired, Engine, ServiceOptions};
use crate::engine::MYSQL_ADMIN_PORT;
use crate::protocol::Ordinal;

pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

fn service(desired: &Desired, name: &str, selector: Value, options: Option<&ServiceOptions>) -> Value {
    let options = options.cloned().unwrap_or_default();
    let mut metadata = owned_metadata(desired, name, MEMBER);
    if !options.annotations.is_empty() {
        metadata["annotations"] = json!(options.annotations);
        metadata["annotations"][KEYS_ANNOTATION] = options.annotations.into_keys().collect::<Vec<_>>().join(",").into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata,
        "spec": {
            "type": options.kind,
            "loadBalancerSourceRanges": options.load_balancer_source_ranges,
            "selector": selector,
            "ports": [database_port(desired)],
        },
    })
}

fn database_port(desired: &Desired) -> Value {
    json!({"name": "database", "port": desired.engine.profile().port, "targetPort": "database", "appProtocol": "tcp"})
}

fn agent_port() -> Value {
    json!({"name": "tcp-agent", "port": AGENT_PORT, "targetPort": "agent", "appProtocol": "tcp"})
}

fn headless(metadata: Value, selector: Value, ports: &[Value]) -> Value {
    let spec = json!({"type": "ClusterIP", "clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector, "ports": ports});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

/// Selects one pod by name, so that one write moves it and it never leads to two.
fn select_pod(desired: &Desired, ordinal: Option<Ordinal>) -> Value {
    let mut selector = member_selector(desired);
    selector[POD_NAME_LABEL] = ordinal.map_or("none".into(), |ordinal| desired.names.pod(ordinal)).into();
    selector
}

pub fn selected_pod(service: &Service) -> Option<&String> {
    service.spec.as_ref()?.selector.as_ref()?.get(POD_NAME_LABEL)
}

pub fn primary(desired: &Desired, primary: Option<Ordinal>) -> Value {
    let mut service = service(
        desired,
        &desired.names.primary_service(),
        select_pod(desired, primary),
        desired.services.primary.as_ref(),
    );
    // The server itself refuses clients until it may serve. Waiting for the kubelet as well would lengthen each
    // failover, and would cut off a working primary whose node only lost the API server.
    service["spec"]["publishNotReadyAddresses"] = true.into();
    service
}

pub fn replicas(desired: &Desired, primary: Option<Ordinal>, has_replica: bool) -> Value {
    let mut by_role = member_selector(desired);
    by_role[ROLE_LABEL] = "replica".into();
    service(
        desired,
        &desired.names.replicas_service(),
        if has_replica { by_role } else { select_pod(desired, primary) },
        desired.services.replicas.as_ref(),
    )
}

/// Gives each pod a name, by which the members find each other without the operator.
pub fn members(desired: &Desired) -> Value {
    let metadata = owned_metadata(desired, &desired.names.members_service(), MEMBER);
    let mut ports = vec![database_port(desired), agent_port()];
    if desired.engine == Engine::Mysql {
        ports.push(json!({"name": "tcp-admin", "port": MYSQL_ADMIN_PORT, "targetPort": "admin", "appProtocol": "tcp"}));
    }
    headless(metadata, member_selector(desired), &ports)
}

/// Declares the port on which the first member reads a backup claim from the restore Job.
pub fn restore(desired: &Desired) -> Value {
    let selector = json!({DATABASE_LABEL: desired.names.name, COMPONENT_LABEL: RESTORE});
    headless(owned_metadata(desired, &desired.names.restore_job(), RESTORE), selector, &[agent_port()])
}
