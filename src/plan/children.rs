//! Gives the writes that bring the Services, Secrets, StatefulSet and disruption budget into line.

use super::drift::converge;
use super::replication::Cluster;
use super::{Kind, Snapshot, Step, members, secret_text};
use crate::manifests::{budget, secrets, services, stateful_set};
use crate::tls::CA_FILE;

/// The primary's comes first: moving it ends an outage.
pub fn services(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Step> {
    let primary = members::routed_primary(cluster);
    let has_replica = cluster.members.iter().any(|(ordinal, member)| Some(*ordinal) != primary && member.pod_ready);
    let desired = &snapshot.desired;
    [services::primary(desired, primary), services::replicas(desired, primary, has_replica), services::members(desired)]
        .into_iter()
        .filter_map(|service| converge(Kind::Service, service, &snapshot.children.services))
        .collect()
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
        wanted.extend(desired.accounts.iter().filter_map(|account| {
            let password = snapshot.passwords.get(&account.user.name)?.as_ref().ok()?;
            Some(secrets::account(desired, account, &password.0, &certificates.authority.certificate))
        }));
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
    let set = members::pod_settings(snapshot).filter(|_| has_volumes).and_then(|settings| {
        // The claim template can't change, so the operator makes and grows the claims itself.
        let template = match snapshot.stateful_set().and_then(|set| set.spec.as_ref()?.volume_claim_templates.as_ref())
        {
            Some(templates) => serde_json::json!(templates.first()?.spec),
            None => crate::manifests::claims::spec(desired.storage_size?, desired.storage_class.as_deref()),
        };
        let set = stateful_set::render(desired, &settings, &snapshot.agent_image, size, template);
        converge(Kind::StatefulSet, set, &children.stateful_sets)
    });
    set.into_iter()
        .chain(converge(Kind::PodDisruptionBudget, budget::render(desired, size), &children.budgets))
        .collect()
}
