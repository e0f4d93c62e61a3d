//! Gives the users and databases that the primary should have, and whether it has them.

use kube::ResourceExt;

use super::rotation::RotationFacts;
use super::template::Template;
use crate::api::{Account, ChangeStreamStatus, DatabaseStatus, Engine, Problem, StreamProgress};
use crate::engine::accounts::{Accounts, Login};
use crate::manifests::secrets::PASSWORD_KEY;
use crate::plan::replication::Cluster;
use crate::plan::{Snapshot, secret_text};
use crate::protocol::Record;
use crate::util::short_hash;

#[derive(Default)]
pub struct AccountFacts {
    /// With their digest. `None` while there is no record.
    pub wanted: Option<(Accounts, String)>,
    pub is_sync_due: bool,
    /// The server has taken all that is wanted.
    pub is_applied: bool,
    /// Every declared user has its own password, and every other managed one is locked.
    pub are_logins_in_force: bool,
    /// A sync has ended since the operator started, well or not.
    pub has_tried: bool,
    /// Why the last sync broke off.
    pub failure: Option<String>,
    pub problems: Vec<Problem>,
}

impl AccountFacts {
    /// The digest of the spec's users and databases, if they are all in force.
    pub fn applied_digest(&self) -> Option<&String> {
        let (accounts, digest) = self.wanted.as_ref()?;
        (self.is_applied && accounts.untouched.is_empty()).then_some(digest)
    }
}

pub fn of(
    snapshot: &Snapshot,
    stored: &DatabaseStatus,
    cluster: &Cluster,
    template: Option<&Template>,
    streams: &[ChangeStreamStatus],
    rotation: &RotationFacts,
) -> AccountFacts {
    let progress = &snapshot.accounts;
    let failure = progress.outcome.clone().and_then(Result::err);
    let mut problems: Vec<_> = snapshot.passwords.values().filter_map(|password| password.clone().err()).collect();
    let Some(record) = cluster.trusted_record() else {
        return AccountFacts { failure, problems, ..Default::default() };
    };
    let (accounts, digest) = wanted(snapshot, record, template, streams, rotation);
    let is_current = progress.digest.as_ref() == Some(&digest);
    let refused = progress.outcome.as_ref().filter(|_| is_current).and_then(|outcome| outcome.as_ref().ok());
    problems.extend(refused.iter().flat_map(|refused| refused.problems.clone()));
    AccountFacts {
        is_sync_due: !is_current || progress.due,
        // The status remembers across restarts of the operator, so that `Ready` doesn't flicker.
        is_applied: refused
            .map_or(stored.applied_accounts.as_ref() == Some(&digest), |refused| refused.problems.is_empty()),
        are_logins_in_force: accounts.untouched.is_empty() && refused.is_some_and(|refused| !refused.includes_a_login),
        has_tried: progress.outcome.is_some(),
        wanted: Some((accounts, digest)),
        failure,
        problems,
    }
}

/// Only a password that is safely in its Secret goes to the server. The digest holds no trace of it.
fn wanted(
    snapshot: &Snapshot,
    record: &Record,
    template: Option<&Template>,
    streams: &[ChangeStreamStatus],
    rotation: &RotationFacts,
) -> (Accounts, String) {
    let desired = &snapshot.desired;
    let has_extensions = desired.databases.iter().any(|database| !database.extensions.is_empty());
    let mut accounts = Accounts {
        databases: desired.databases.clone(),
        untouched: desired.refused_users.clone(),
        images_differ: has_extensions
            && !template.is_some_and(|template| template.is_image_everywhere(&snapshot.children)),
        has_gateway: desired.gateway.is_some(),
        ..Accounts::default()
    };
    let (mut versions, mut rotating) = (Vec::new(), Vec::new());
    // An imported database isn't new.
    accounts.databases.iter_mut().filter(|_| record.importing).for_each(|database| database.init_sql = None);
    // A consumer that finds no slot makes one, and goes on as if it had missed nothing.
    let lacks_slot = |account: &&Account| {
        let stream = streams.iter().find(|stream| stream.secret_name == account.secret_name);
        desired.engine == Engine::Postgresql
            && stream.is_some_and(|stream| matches!(stream.state, StreamProgress::Pending | StreamProgress::Lost))
    };
    for account in desired.accounts.iter().filter(|account| !lacks_slot(account)) {
        let password = snapshot.passwords.get(&account.user.name).and_then(|password| password.as_ref().ok());
        let secret = snapshot.children.secrets.get(&account.secret_name);
        match password.zip(secret).filter(|(password, secret)| secret_text(secret, PASSWORD_KEY) == Some(&password.0)) {
            Some((password, secret)) => {
                versions.push((&account.user, secret.uid(), secret.resource_version()));
                let pair = rotation.for_server(&account.user.name).cloned();
                rotating.extend(pair.is_some().then_some(&account.user.name));
                let (password, old_password) =
                    pair.map_or((password.0.clone(), None), |pair| (pair.new, Some(pair.old)));
                accounts.logins.push(Login { user: account.user.clone(), password, old_password });
            }
            None => accounts.untouched.push(account.user.name.clone()),
        }
    }
    let digest =
        short_hash(serde_json::json!([record.history, accounts.databases, versions, accounts.untouched]).to_string());
    let digest = if accounts.images_differ { short_hash(digest) } else { digest };
    // The data of a standby that is promoted has its source's passwords.
    let digest = if record.ancestors.is_empty() { digest } else { short_hash(digest + record.archive_id()) };
    // A Database that has neither keeps its digest, and so stays ready, when the operator is upgraded.
    let has_more = accounts.has_gateway || !rotating.is_empty();
    let digest = if has_more {
        short_hash(serde_json::json!([digest, accounts.has_gateway, rotating]).to_string())
    } else {
        digest
    };
    (accounts, digest)
}
