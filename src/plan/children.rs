//! Gives the writes that bring the Services, Secrets, StatefulSet and disruption budget into line.

use std::time::Duration;

use chrono::{DateTime, Utc};
use kube::ResourceExt;
use serde_json::json;

use super::drift::{converge, patch_spec};
use super::replication::Cluster;
use super::{Kind, Snapshot, Step, members, secret_text, template, tls_mode};
use crate::api::TlsMode;
use crate::api::names::{DEFAULT_TLS_MODE_ANNOTATION, NUDGED_AT_ANNOTATION};
use crate::manifests::{budget, secrets, services, stateful_set};
use crate::tls::CA_FILE;

const NUDGE_EVERY: Duration = Duration::from_secs(15);

/// Moves the primary Service, which ends an outage. A quota or a policy that refuses `spec.services` can't stop it.
pub fn route(snapshot: &Snapshot, cluster: &Cluster) -> Option<Step> {
    let live = snapshot.children.services.get(&snapshot.names().primary_service())?;
    let pod = snapshot.names().pod(members::routed_primary(cluster)?);
    let selector = json!({"selector": {services::POD_NAME_LABEL: pod}});
    (services::selected_pod(live) != Some(&pod)).then(|| patch_spec(Kind::Service, &**live, selector))
}

pub fn services(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Step> {
    let primary = members::routed_primary(cluster);
    let has_replica = cluster.members.iter().any(|(ordinal, member)| Some(*ordinal) != primary && member.pod_ready);
    let (desired, live) = (&snapshot.desired, &snapshot.children.services);
    let first = route(snapshot, cluster).or_else(|| converge(Kind::Service, services::primary(desired, primary), live));
    let others = [services::replicas(desired, primary, has_replica), services::members(desired)];
    let others = others.into_iter().filter_map(|service| converge(Kind::Service, service, live));
    first.into_iter().chain(others).chain(restore_service(snapshot)).collect()
}

/// It exists for as long as the restore Job does.
fn restore_service(snapshot: &Snapshot) -> Option<Step> {
    let (name, children) = (snapshot.names().restore_job(), &snapshot.children);
    if children.jobs.contains_key(&name) {
        converge(Kind::Service, services::restore(&snapshot.desired), &children.services)
    } else {
        Step::delete(Kind::Service, &children.services.get(&name)?.metadata)
    }
}

/// Whether the CA in the snapshot is the stored one. Until it is, nothing that it signed may be handed out.
fn has_authority(snapshot: &Snapshot) -> bool {
    let stored = snapshot.children.secrets.get(&snapshot.names().ca_secret());
    stored.and_then(|secret| secret_text(secret, CA_FILE)) == Some(&snapshot.certificates.authority.certificate)
}

pub fn secrets(snapshot: &Snapshot) -> Vec<Step> {
    let (desired, certificates) = (&snapshot.desired, &snapshot.certificates);
    let mut wanted = vec![secrets::authority(desired, &certificates.authority, &certificates.operator)];
    if has_authority(snapshot) {
        wanted.push(secrets::identity(desired, &desired.names.member_tls_secret(), &certificates.member));
        if desired.wants_backups {
            wanted.push(secrets::identity(desired, &desired.names.backup_tls_secret(), &certificates.backup));
        }
        let requires_tls = tls_mode::is_required(snapshot);
        wanted.extend(desired.accounts.iter().filter_map(|account| {
            let password = snapshot.passwords.get(&account.user.name)?.as_ref().ok()?;
            Some(secrets::account(desired, account, &password.0, &certificates.member.server_ca(), requires_tls))
        }));
    }
    if tls_mode::default(snapshot) == TlsMode::Required {
        for secret in &mut wanted {
            secret["metadata"]["annotations"][DEFAULT_TLS_MODE_ANNOTATION] = json!(TlsMode::Required);
        }
    }
    wanted.into_iter().filter_map(|secret| converge(Kind::Secret, secret, &snapshot.children.secrets)).collect()
}

pub fn workloads(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Step> {
    let (desired, children) = (&snapshot.desired, &snapshot.children);
    let size = members::pod_count(snapshot, cluster);
    // A new pod would mount whatever has the name of its claim or its Secret, ours or not.
    let running = snapshot.stateful_set().and_then(|set| set.spec.as_ref()?.replicas?.try_into().ok()).unwrap_or(0);
    let has_volumes = (running..cluster.replicas)
        .all(|ordinal| children.claims.contains_key(&desired.names.claim(ordinal)))
        && children.secrets.contains_key(&desired.names.member_tls_secret());
    let set = template::pod_settings(snapshot).filter(|_| has_volumes).and_then(|settings| {
        // The claim template can't change, so the operator makes and grows the claims itself.
        let claim = match snapshot.stateful_set().and_then(|set| set.spec.as_ref()?.volume_claim_templates.as_ref()) {
            Some(templates) => json!(templates.first()?.spec),
            None => crate::manifests::claims::spec(desired.storage_size?, desired.storage_class.as_deref()),
        };
        let set = stateful_set::render(desired, &settings, &snapshot.agent_image, size, claim);
        converge(Kind::StatefulSet, set, &children.stateful_sets)
    });
    // If the API server refuses a new template, the number of pods still follows.
    let is_resized = set.is_some() && size != running && !template::is_stored(snapshot);
    let resize = snapshot.stateful_set().filter(|_| is_resized);
    set.or_else(|| nudge(snapshot, cluster, running))
        .into_iter()
        .chain(resize.map(|live| patch_spec(Kind::StatefulSet, live, json!({"replicas": size}))))
        .chain(converge(
            Kind::PodDisruptionBudget,
            budget::render(desired, size.max(cluster.replicas)),
            &children.budgets,
        ))
        .collect()
}

/// After a pod couldn't be made, as while a former set's pod had its name or a quota was used up, the StatefulSet's
/// controller waits for up to a quarter of an hour. Any write makes it try again at once.
fn nudge(snapshot: &Snapshot, cluster: &Cluster, running: u8) -> Option<Step> {
    let set = snapshot.stateful_set()?;
    let mut wanted = cluster.members.range(..running);
    let lacks_pod = wanted.any(|(ordinal, member)| snapshot.pod(*ordinal).is_none() && member.silence >= NUDGE_EVERY);
    let last = set.annotations().get(NUDGED_AT_ANNOTATION).and_then(|time| time.parse::<DateTime<Utc>>().ok());
    let is_due = last.is_none_or(|last| (snapshot.now - last).abs().to_std().is_ok_and(|age| age >= NUDGE_EVERY));
    let patch = json!({"metadata": {"annotations": {NUDGED_AT_ANNOTATION: snapshot.now}}});
    (lacks_pod && is_due).then(|| Step::Patch { kind: Kind::StatefulSet, name: set.name_any(), patch })
}
