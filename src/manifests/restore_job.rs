//! The Job that mounts the claim which a Database is restored from, and lets the first member read it.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{AgentImage, PodSettings, metadata, pod, volumes};
use crate::api::Desired;
use crate::api::names::{AGENT_PORT, RESTORE};

const CLAIM: &str = "/backups";

pub fn render(desired: &Desired, settings: &PodSettings, agent: &AgentImage, claim: &str) -> Job {
    let flags = [format!("--directory={CLAIM}"), format!("--tls-dir={}", pod::TLS), pod::exit_report_flag()];
    let listens = TCPSocketAction { host: None, port: IntOrString::String("agent".into()) };
    let container = Container {
        ports: Some(vec![pod::port("agent", AGENT_PORT)]),
        readiness_probe: Some(Probe { tcp_socket: Some(listens), period_seconds: Some(2), ..Default::default() }),
        ..pod::container(RESTORE, "serve-claim", flags)
    };
    let (mounts, volumes) =
        (vec![volumes::mount_read_only("claim", CLAIM)], vec![volumes::claim("claim", claim, true)]);
    // A quota may demand limits, and the members' are known to pass.
    let modest = [("cpu", "10m"), ("memory", "32Mi")].map(|(name, amount)| (name.into(), Quantity(amount.into())));
    let mut settings = settings.clone();
    settings.resources.requests = Some(modest.into());
    let pod = PodSpec {
        restart_policy: Some("OnFailure".into()),
        ..pod::spec(&settings, agent, &desired.names.member_tls_secret(), container, mounts, volumes)
    };
    let template = PodTemplateSpec {
        metadata: Some(pod::metadata(&settings, metadata::labels(desired, RESTORE))),
        spec: Some(pod),
    };
    Job {
        metadata: metadata::owned(desired, &desired.names.restore_job(), RESTORE),
        spec: Some(JobSpec { template, ..Default::default() }),
        status: None,
    }
}
