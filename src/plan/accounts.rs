//! Decides when users and databases are brought into force, and when a former user's Secret goes.

use kube::ResourceExt;

use super::replication::Cluster;
use super::{Kind, Snapshot, Step, restore, secret_text};
use crate::api::Refusal;
use crate::api::names::{COMPONENT_LABEL, USER};
use crate::engine::accounts::{Accounts, Login};
use crate::manifests::secrets::{PASSWORD_KEY, USER_ANNOTATION};
use crate::protocol::Record;
use crate::util::short_hash;

/// What the operator knows of its latest attempt.
#[derive(Clone, Debug, Default)]
pub struct AccountsProgress {
    /// The digest of the latest attempt, running or ended.
    pub digest: Option<String>,
    /// How the latest attempt with that digest ended: what the server refused, or why it broke off.
    pub outcome: Option<Result<Vec<Refusal>, String>>,
    /// It is time to try again, or to look for changes made by hand.
    pub due: bool,
}

/// Adds to `steps` and `refusals`. Gives the digest of the spec's users and databases if all are in force.
pub(super) fn plan(
    snapshot: &Snapshot,
    cluster: &Cluster,
    steps: &mut Vec<Step>,
    refusals: &mut Vec<Refusal>,
) -> Option<String> {
    refusals.extend(snapshot.passwords.values().filter_map(|password| password.clone().err()));
    let record = cluster.trusted_record()?;
    let (accounts, digest) = wanted(snapshot, &record.archive);
    let is_whole = accounts.untouched.is_empty();

    let progress = &snapshot.accounts;
    let is_current = progress.digest.as_ref() == Some(&digest);
    if (!is_current || progress.due)
        && cluster
            .leader(record)
            .is_some_and(|leader| (leader.open || restore::is_staged(cluster)) && !leader.is_stalled())
        && let Some(primary) = record.primary_ordinal().and_then(|ordinal| snapshot.addresses().remove(&ordinal))
    {
        steps.push(Step::SyncAccounts { primary, accounts, digest: digest.clone() });
    }

    let is_applied = match progress.outcome.as_ref().filter(|_| is_current) {
        Some(Ok(refused)) => {
            refusals.extend(refused.iter().cloned());
            refused.is_empty()
        }
        // The status remembers across restarts of the operator, so that `Ready` doesn't flicker.
        _ => snapshot.status().is_some_and(|status| status.applied_accounts.as_ref() == Some(&digest)),
    };
    if is_applied {
        steps.extend(former_secrets(snapshot));
    }
    (is_applied && is_whole).then_some(digest)
}

/// Whether every declared user has its own password, and every other managed one is locked.
pub(super) fn are_logins_in_force(snapshot: &Snapshot, record: &Record) -> bool {
    let ((accounts, digest), progress) = (wanted(snapshot, &record.archive), &snapshot.accounts);
    let Some(Ok(refused)) = progress.outcome.as_ref().filter(|_| progress.digest == Some(digest)) else { return false };
    accounts.untouched.is_empty() && !refused.iter().any(|refusal| refusal.message.starts_with("spec.users["))
}

/// Only a password that is safely in its Secret goes to the server. The digest holds no trace of it.
fn wanted(snapshot: &Snapshot, archive: &str) -> (Accounts, String) {
    let desired = &snapshot.desired;
    let mut accounts =
        Accounts { databases: desired.databases.clone(), logins: Vec::new(), untouched: desired.refused_users.clone() };
    let mut versions = Vec::new();
    for account in &desired.accounts {
        let password = snapshot.passwords.get(&account.user.name).and_then(|password| password.as_ref().ok());
        let secret = snapshot.children.secrets.get(&account.secret_name);
        match password.zip(secret).filter(|(password, secret)| secret_text(secret, PASSWORD_KEY) == Some(&password.0)) {
            Some((password, secret)) => {
                versions.push((&account.user, secret.uid(), secret.resource_version()));
                accounts.logins.push(Login { user: account.user.clone(), password: password.0.clone() });
            }
            None => accounts.untouched.push(account.user.name.clone()),
        }
    }
    let digest = short_hash(serde_json::json!([archive, accounts.databases, versions, accounts.untouched]).to_string());
    (accounts, digest)
}

fn former_secrets(snapshot: &Snapshot) -> impl Iterator<Item = Step> {
    let (desired, secrets) = (&snapshot.desired, &snapshot.children.secrets);
    let generated =
        secrets.iter().filter(|(_, secret)| secret.labels().get(COMPONENT_LABEL).is_some_and(|c| c == USER));
    let former = generated.filter(|(name, secret)| {
        let user = secret.annotations().get(USER_ANNOTATION);
        // After a change of `secretName`, the old Secret holds the password until the new one does.
        let is_needed = |account: &crate::api::Account| {
            account.secret_name == **name
                || (Some(&account.user.name) == user && !secrets.contains_key(&account.secret_name))
                || account.user.password_secret_ref.as_ref().is_some_and(|source| source.name == **name)
        };
        !desired.accounts.iter().any(is_needed) && user.is_some_and(|user| !desired.refused_users.contains(user))
    });
    former.filter_map(|(_, secret)| Step::delete(Kind::Secret, &secret.metadata))
}
