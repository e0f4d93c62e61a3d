//! Decides when users and databases are brought into force, and when a former user's Secret goes.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::api::names::USER;
use crate::api::{Account, Desired};
use crate::manifests::secrets::USER_ANNOTATION;
use crate::plan::children::{address, is_component};
use crate::plan::facts::accounts::AccountFacts;
use crate::plan::replication::Cluster;
use crate::plan::step::Contribution;
use crate::plan::{Children, Step};

pub fn plan(desired: &Desired, children: &Children, cluster: &Cluster, accounts: &AccountFacts) -> Contribution {
    // A user's password is needed for as long as the server takes it.
    let secrets = children.secrets.values().map(|secret| &**secret).filter(|_| accounts.is_applied);
    let former = secrets.filter(|secret| is_former(secret, desired, children)).filter_map(Step::delete);
    let steps = sync(children, cluster, accounts).into_iter().chain(former).collect();
    Contribution { steps, problems: accounts.problems.clone() }
}

fn sync(children: &Children, cluster: &Cluster, facts: &AccountFacts) -> Option<Step> {
    let record = cluster.trusted_record().filter(|_| facts.is_sync_due)?;
    cluster
        .acting_primary(record)
        .filter(|acting| (acting.open || cluster.is_restore_staged()) && !acting.is_stalled())?;
    let primary = address(children.pod(record.primary_ordinal()?)?)?;
    let (accounts, digest) = facts.wanted.clone()?;
    Some(Step::SyncAccounts { primary, accounts, digest })
}

fn is_former(secret: &Secret, desired: &Desired, children: &Children) -> bool {
    let Some(user) = secret.annotations().get(USER_ANNOTATION).filter(|_| is_component(secret, USER)) else {
        return false;
    };
    let name = secret.name_any();
    // After a change of `secretName`, the old Secret holds the password until the new one does.
    let needs_it = |account: &Account| {
        account.secret_name == name
            || (account.user.name == *user && !children.secrets.contains_key(&account.secret_name))
            || account.user.password_secret_ref.as_ref().is_some_and(|source| source.name == name)
    };
    !desired.accounts.iter().any(needs_it) && !desired.refused_users.contains(user)
}
