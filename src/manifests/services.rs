//! The Services.
//!
//! A service mesh carries a connection to a pod's own address only if a headless Service has that port. Each port says
//! that it is TCP, since a mesh that guesses waits for the client's first bytes, and in MySQL the server speaks first.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;

use super::metadata::{self, Labels};
use crate::api::names::{AGENT_PORT, COMPONENT_LABEL, GATEWAY, MEMBER, RESTORE, ROLE_LABEL};
use crate::api::{Desired, Metadata, ServiceOptions};
use crate::protocol::{Ordinal, STREAM_PORT};

pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

fn port(name: &str, number: u16, target: &str) -> ServicePort {
    ServicePort {
        name: Some(name.into()),
        port: number.into(),
        target_port: Some(IntOrString::String(target.into())),
        app_protocol: Some("tcp".into()),
        ..Default::default()
    }
}

fn database_port(desired: &Desired) -> ServicePort {
    port("database", desired.engine.profile().port, "database")
}

fn agent_port() -> ServicePort {
    port("tcp-agent", AGENT_PORT, "agent")
}

fn for_clients(desired: &Desired, name: &str, selector: Labels, options: Option<&ServiceOptions>) -> Service {
    let options = options.cloned().unwrap_or_default();
    let mut metadata = metadata::owned(desired, name, &selector[COMPONENT_LABEL]);
    metadata::add_from_spec(&mut metadata, &Metadata { annotations: options.annotations, ..Metadata::default() });
    let spec = ServiceSpec {
        type_: Some(format!("{:?}", options.kind)),
        load_balancer_source_ranges: Some(options.load_balancer_source_ranges),
        selector: Some(selector),
        ports: Some(vec![database_port(desired)]),
        ..Default::default()
    };
    Service { metadata, spec: Some(spec), status: None }
}

fn headless(metadata: ObjectMeta, selector: Labels, ports: Vec<ServicePort>) -> Service {
    let spec = ServiceSpec {
        type_: Some("ClusterIP".into()),
        cluster_ip: Some("None".into()),
        publish_not_ready_addresses: Some(true),
        selector: Some(selector),
        ports: Some(ports),
        ..Default::default()
    };
    Service { metadata, spec: Some(spec), status: None }
}

fn select_members(desired: &Desired, label: &str, value: String) -> Labels {
    let mut selector = metadata::selector(desired, MEMBER);
    selector.insert(label.into(), value);
    selector
}

/// Selects one pod by name, so that one write moves it and it never leads to two.
fn select_pod(desired: &Desired, ordinal: Option<Ordinal>) -> Labels {
    select_members(desired, POD_NAME_LABEL, ordinal.map_or("none".into(), |ordinal| desired.names.pod(ordinal)))
}

pub fn selected_pod(service: &Service) -> Option<&String> {
    service.spec.as_ref()?.selector.as_ref()?.get(POD_NAME_LABEL)
}

pub fn primary(desired: &Desired, primary: Option<Ordinal>) -> Service {
    let (name, options) = (desired.names.primary_service(), desired.services.primary.as_ref());
    let mut service = for_clients(desired, &name, select_pod(desired, primary), options);
    // The server itself refuses clients until it may serve. Waiting for the kubelet as well would lengthen each
    // failover, and would cut off a working primary whose node only lost the API server.
    let spec = service.spec.get_or_insert_default();
    spec.publish_not_ready_addresses = Some(true);
    // By number, since the pods needn't be replaced for it.
    let streams =
        ServicePort { target_port: Some(IntOrString::Int(STREAM_PORT.into())), ..port("streams", STREAM_PORT, "") };
    spec.ports.get_or_insert_default().extend((!desired.streams.is_empty()).then_some(streams));
    service
}

pub fn replicas(desired: &Desired, primary: Option<Ordinal>, has_replica: bool) -> Service {
    let selector =
        if has_replica { select_members(desired, ROLE_LABEL, "replica".into()) } else { select_pod(desired, primary) };
    for_clients(desired, &desired.names.replicas_service(), selector, desired.services.replicas.as_ref())
}

/// Those for writes and for reads, and the one that declares the port on which gateways pass on cancels.
pub fn gateway(desired: &Desired) -> [Service; 3] {
    let (names, pods) = (&desired.names, || metadata::selector(desired, GATEWAY));
    let writes = for_clients(desired, &names.gateway(), pods(), desired.services.gateway.as_ref());
    let mut reads = for_clients(desired, &names.gateway_read_service(), pods(), desired.services.gateway_read.as_ref());
    reads.spec.get_or_insert_default().ports = Some(vec![port("database", desired.engine.profile().port, "reads")]);
    let peers = metadata::owned(desired, &format!("{}-peers", names.gateway()), GATEWAY);
    [writes, reads, headless(peers, pods(), vec![agent_port()])]
}

/// Gives each pod a name, by which the members find each other without the operator.
pub fn members(desired: &Desired) -> Service {
    let mut ports = vec![database_port(desired), agent_port()];
    ports.extend(desired.engine.profile().admin_port.map(|number| port("tcp-admin", number, "admin")));
    let metadata = metadata::owned(desired, &desired.names.members_service(), MEMBER);
    headless(metadata, metadata::selector(desired, MEMBER), ports)
}

/// Declares the port on which the first member reads a backup claim from the restore Job.
pub fn restore(desired: &Desired) -> Service {
    let metadata = metadata::owned(desired, &desired.names.restore_job(), RESTORE);
    headless(metadata, metadata::selector(desired, RESTORE), vec![agent_port()])
}
