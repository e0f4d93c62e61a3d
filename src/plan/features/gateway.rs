//! Gives the writes that bring the gateway's Secret, pods and Services into line, or that remove them.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::ResourceExt;
use serde_json::json;

use crate::api::names::{CERTIFICATE_ANNOTATION, GATEWAY};
use crate::api::{Gateway, Reason};
use crate::engine::OWN_POSTGRES_USERS;
use crate::manifests::secrets::DIRECT_URI_KEY;
use crate::manifests::{budget, gateway, secrets, services};
use crate::plan::children::is_component;
use crate::plan::drift::converge;
use crate::plan::facts::gateway::pods;
use crate::plan::step::{Child, Contribution};
use crate::plan::{ByName, Children, Facts, Snapshot, Step, secret_text};
use crate::protocol::GatewaySettings;
use crate::tls::CA_FILE;

pub fn plan(facts: &Facts) -> Contribution {
    let Snapshot { desired, children, certificates, .. } = facts.snapshot;
    let (Some(spec), Some(identity)) = (&desired.gateway, &certificates.gateway) else { return remove(children) };
    let stored_ca = children.secrets.get(&desired.names.ca_secret()).and_then(|secret| secret_text(secret, CA_FILE));
    let secret = secrets::gateway(desired, identity, &settings(facts, spec));
    let count = if facts.cluster.settings.hibernating { 0 } else { spec.pods() };
    // A new pod would mount whatever has the name of its Secret, ours or not.
    let template = facts.gateway.stored.as_ref().and_then(|_| template(facts));
    let mut steps = vec![
        converge(secret, &children.secrets).filter(|_| stored_ca == Some(&identity.ca)),
        template
            .and_then(|(template, _)| converge(gateway::deployment(desired, count, template), &children.deployments)),
        converge(budget::for_gateway(desired), &children.budgets),
    ];
    steps.extend(services::gateway(desired).map(|service| converge(service, &children.services)));
    // A change of an annotation makes the kubelet refresh the mounted Secret at once.
    let digest = facts.gateway.stored.as_ref().map(|(_, digest)| digest);
    let behind = pods(children).filter(|pod| pod.annotations().get(CERTIFICATE_ANNOTATION) != digest);
    steps.extend(
        behind
            .map(|pod| Some(Step::patch(pod, json!({"metadata": {"annotations": {CERTIFICATE_ANNOTATION: digest}}})))),
    );
    let is_down = facts.gateway.status.as_ref().is_some_and(|status| status.ready_replicas == 0);
    Contribution {
        problems: facts.gateway.trouble.clone().filter(|_| is_down).into_iter().collect(),
        ..Contribution::of_steps(steps)
    }
}

/// Whether new pods are due, and wait for a maintenance window.
pub fn is_deferred(facts: &Facts) -> bool {
    template(facts).is_some_and(|(_, is_deferred)| is_deferred)
}

/// New pods end their clients' sessions, so the stored template stays unless something calls for another.
fn template(facts: &Facts) -> Option<(PodTemplateSpec, bool)> {
    let Snapshot { desired, children, agent_image, .. } = facts.snapshot;
    let live = children.deployments.get(&desired.names.gateway()).and_then(|live| Some(&live.spec.as_ref()?.template));
    let Some((settings, resources)) =
        facts.template.as_ref().map(|members| &members.settings).zip(desired.gateway_resources.get())
    else {
        return Some((live?.clone(), false));
    };
    let wanted = gateway::template(desired, settings, resources, agent_image);
    let trouble = facts.gateway.trouble.as_ref().map(|trouble| trouble.reason);
    let Some(live) = live.filter(|_| trouble != Some(Reason::ImageUnavailable)) else { return Some((wanted, false)) };
    if gateway::settings_hash(live) != gateway::settings_hash(&wanted) {
        let waits = facts.maintenance.is_closed && trouble.is_none();
        return Some((if waits { live.clone() } else { wanted }, waits));
    }
    let running = live.spec.as_ref()?.containers.first()?;
    let image =
        crate::manifests::AgentImage { name: running.image.clone()?, pull_policy: running.image_pull_policy.clone()? };
    Some((gateway::template(desired, settings, resources, &image), false))
}

fn settings(facts: &Facts, spec: &Gateway) -> GatewaySettings {
    let Snapshot { desired, children, .. } = facts.snapshot;
    let stored = facts.gateway.stored.as_ref().map(|(settings, _)| &settings.passwords);
    let of_account =
        desired.accounts.iter().map(|account| (&account.user.name, children.secrets.get(&account.secret_name)));
    let passwords =
        of_account.chain(desired.refused_users.iter().map(|user| (user, None))).filter_map(|(user, secret)| {
            let published = secret
                .and_then(|secret| secret_text(secret, secrets::PASSWORD_KEY))
                .map(|password| vec![password.into()]);
            Some((user.clone(), facts.rotation.for_gateway(user).or(published).or_else(|| stored?.get(user).cloned())?))
        });
    let consumers =
        desired.accounts.iter().filter(|account| account.user.is_consumer()).map(|account| &account.user.name);
    let direct_only: std::collections::BTreeSet<_> =
        desired.networks.keys().chain(consumers).cloned().chain(OWN_POSTGRES_USERS.map(String::from)).collect();
    GatewaySettings {
        passwords: passwords.filter(|(user, _)| !direct_only.contains(user)).collect(),
        direct_only,
        requires_tls: facts.tls.is_required,
        drain_seconds: spec.drain_seconds.unwrap_or(5).unsigned_abs(),
        pool_size: spec.pool_size.map(i32::unsigned_abs),
        max_clients: spec.max_clients.unwrap_or(10_000).unsigned_abs(),
    }
}

/// It goes only once the users' Secrets lead elsewhere.
fn remove(children: &Children) -> Contribution {
    fn ours<K: Child>(all: &ByName<K>) -> impl Iterator<Item = Option<Step>> {
        all.values().filter(|object| is_component(&***object, GATEWAY)).map(|object| Step::delete(&**object))
    }
    let credentials = children.secrets.get(&children.names.credentials_secret());
    if credentials.is_some_and(|secret| secret_text(secret, DIRECT_URI_KEY).is_some()) {
        return Contribution::default();
    }
    let workload = ours(&children.deployments).chain(ours(&children.budgets));
    Contribution::of_steps(workload.chain(ours(&children.services)).chain(ours(&children.secrets)))
}
