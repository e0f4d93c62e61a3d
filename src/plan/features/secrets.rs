//! Gives the writes that bring the Secrets with the certificates, the accounts and the rotations into line.

use chrono::SecondsFormat;
use k8s_openapi::api::core::v1::Secret;

use crate::api::names::{DEFAULT_TLS_MODE_ANNOTATION, ROTATED_AT_ANNOTATION, ROTATION};
use crate::api::{Account, TlsMode};
use crate::manifests::{annotate, secrets};
use crate::plan::children::is_component;
use crate::plan::drift::converge;
use crate::plan::facts::rotation::Stage;
use crate::plan::step::Contribution;
use crate::plan::{Facts, Snapshot, Step, secret_text};
use crate::tls::CA_FILE;

pub fn plan(facts: &Facts) -> Contribution {
    let Snapshot { desired, children, certificates, .. } = facts.snapshot;
    let names = &desired.names;
    let mut wanted = vec![secrets::authority(desired, &certificates.authority, &certificates.operator)];
    // Until the CA is stored, nothing that it signed is handed out: another pass might store another CA.
    let stored_ca = children.secrets.get(&names.ca_secret()).and_then(|secret| secret_text(secret, CA_FILE));
    if stored_ca == Some(&certificates.authority.certificate) {
        wanted.push(secrets::identity(desired, &names.member_tls_secret(), &certificates.member));
        // An upgrade's rehearsal takes a backup, even of a Database that has none otherwise.
        if desired.backup.is_given() || facts.rehearsal.job.is_some() || !facts.rehearsal.pulls.is_empty() {
            wanted.push(secrets::identity(desired, &names.backup_tls_secret(), &certificates.backup));
        }
        wanted.extend(desired.accounts.iter().filter_map(|account| of_account(facts, account)));
    }
    if facts.tls.default == TlsMode::Required {
        wanted.iter_mut().for_each(|secret| annotate(&mut secret.metadata, DEFAULT_TLS_MODE_ANNOTATION, "Required"));
    }
    Contribution::of_steps(
        wanted.into_iter().map(|secret| converge(secret, &children.secrets)).chain([rotations(facts)]),
    )
}

fn of_account(facts: &Facts, account: &Account) -> Option<Secret> {
    let Snapshot { desired, certificates, passwords, now, .. } = facts.snapshot;
    let (user, stored) = (&account.user.name, passwords.get(&account.user.name)?.as_ref().ok()?);
    let is_on_server = facts.accounts.is_applied
        && facts.accounts.wanted.as_ref().is_some_and(|(all, _)| !all.untouched.contains(user));
    let rotated = facts.rotation.under_way.get(user).filter(|(_, stage)| *stage == Stage::Applying && is_on_server);
    let (password, ca) = (rotated.map_or(&stored.0, |(pair, _)| &pair.new), certificates.member.server_ca());
    let mut secret = secrets::account(desired, account, password, &ca, facts.tls.is_required, facts.gateway.is_in_use);
    if rotated.is_some() {
        annotate(&mut secret.metadata, ROTATED_AT_ANNOTATION, now.to_rfc3339_opts(SecondsFormat::Secs, true));
    }
    Some(secret)
}

fn rotations(facts: &Facts) -> Option<Step> {
    let Snapshot { desired, children, .. } = facts.snapshot;
    let under_way = facts.rotation.under_way.iter().map(|(user, (pair, _))| (user, pair));
    let pairs =
        under_way.chain(&facts.rotation.kept).map(|(user, pair)| (user.as_str(), serde_json::json!(pair).to_string()));
    let mut pairs: Vec<_> = pairs.collect();
    let live = children.secrets.get(&desired.names.rotation_secret()).filter(|live| is_component(&***live, ROTATION));
    if pairs.is_empty() {
        return Step::delete(&**live?);
    }
    // A key that is merely left out would stay as it is.
    let stored = live.iter().flat_map(|live| live.data.iter().flatten()).map(|(user, _)| user.as_str());
    let ended: Vec<_> = stored.filter(|user| pairs.iter().all(|(rotating, _)| rotating != user)).collect();
    pairs.extend(ended.into_iter().map(|user| (user, String::new())));
    converge(secrets::rotation(desired, &pairs), &children.secrets)
}
