//! Gathers a Database's snapshot from the caches and the agents, and draws whatever is random in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use kube::ResourceExt;
use rand::distr::{Alphanumeric, SampleString};

use super::accounts::Primary;
use super::queue::Lane;
use super::watches::list_children;
use super::{Context, Error};
use crate::api::names::Names;
use crate::api::{Account, Database, DatabaseStatus, Problem, SecretKey, validate};
use crate::manifests::AgentImage;
use crate::manifests::secrets::{PASSWORD_KEY, USER_ANNOTATION};
use crate::plan::{Children, Password, Snapshot, read_referenced, referenced_secrets, secret_text};
use crate::util::random_id;

/// MySQL takes no more.
const LONGEST_PASSWORD: usize = 256;

/// `None` while the agents haven't been tried yet. Their answers queue the next pass.
pub async fn observe(context: &Context, database: &Database) -> Result<Option<Snapshot>, Error> {
    let options = &context.options;
    let desired = validate(database, options.repository(database.spec.engine));
    let names = &desired.names;
    list_children(context, names).await?;
    let children = context.cache.children(names).ok_or(Error::Conflict)??;
    let mut passwords = BTreeMap::new();
    for account in &desired.accounts {
        passwords.insert(account.user.name.clone(), password(context, names, account, &children).await);
    }
    let source = database.spec.restore.as_ref().and_then(|restore| {
        let names = Names { namespace: names.namespace.clone(), name: restore.database.clone()? };
        context.cache.database(&names)?.0.as_ref().ok().cloned()
    });
    let mut referenced = BTreeMap::new();
    for name in referenced_secrets(database, source.as_ref()) {
        let secret = context.references.get(&context.clients.reader, names, name).await;
        referenced.insert(name.into(), secret.map_err(|error| error.to_string()));
    }
    let certificates = context.certificates.of(&desired, &children, &referenced)?;

    // The agents come last, so that nothing is awaited between their word and the decision.
    let addresses = children.addresses();
    let record = database.status.as_ref().and_then(|status| status.replication.as_ref());
    let voters = record.into_iter().flat_map(|record| record.voters.values().copied());
    let members = (0..desired.replicas).chain(addresses.keys().copied()).chain(voters);
    // What agents said before a hibernation is forgotten, and their silence counts from its end.
    let is_asleep = database.spec.hibernate && children.member_pods().next().is_none();
    let members = members.filter(|_| !is_asleep);
    let lane = Lane::of(database.status.as_ref().is_some_and(DatabaseStatus::is_established));
    let Some(agents) =
        context.links.observe(names, members, &addresses, &certificates.operator, desired.failover_timeout, lane)
    else {
        return Ok(None);
    };
    let primary = record.and_then(|record| addresses.get(&record.primary_ordinal()?).copied());
    let primary = primary.map(|address| Primary::at(address, record, &agents));
    Ok(Some(Snapshot {
        database: Arc::new(database.clone()),
        now: Utc::now(),
        nodes: context.cache.troubled_nodes(&children),
        storage_classes: context.cache.storage_classes(),
        accounts: context.accounts.progress(names, primary),
        fresh_archive: random_id(),
        fresh_password: random_password(),
        agent_image: AgentImage {
            name: options.agent_image.clone(),
            pull_policy: options.agent_image_pull_policy.clone(),
        },
        platform_assigns_user: options.openshift,
        desired,
        children,
        agents,
        certificates,
        passwords,
        referenced,
        source,
    }))
}

fn random_password() -> Password {
    Password(Alphanumeric.sample_string(&mut rand::rng(), 32))
}

fn is_usable(password: &&str) -> bool {
    (1..=LONGEST_PASSWORD).contains(&password.len()) && !password.contains('\0')
}

async fn password(
    context: &Context,
    names: &Names,
    account: &Account,
    children: &Children,
) -> Result<Password, Problem> {
    let user = &account.user.name;
    let belongs =
        |secret: &&Arc<_>| ResourceExt::annotations(&***secret).get(USER_ANNOTATION).map(|holder| holder == user);
    // Its own Secret, unless that was another user's; else the one that it had before `secretName` changed.
    let named = children.secrets.get(&account.secret_name).filter(|secret| belongs(secret) != Some(false));
    let holder = named.or_else(|| children.secrets.values().find(|secret| belongs(secret) == Some(true)));
    let stored =
        holder.and_then(|secret| secret_text(secret, PASSWORD_KEY)).filter(is_usable).map(|text| Password(text.into()));

    let Some(SecretKey { name, key }) = &account.user.password_secret_ref else {
        return Ok(stored.unwrap_or_else(random_password));
    };
    let secret = context.references.get(&context.clients.reader, names, name).await.map_err(|error| error.to_string());
    if let (Err(_), Some(stored)) = (&secret, stored) {
        return Ok(stored);
    }
    let (field, what) = (format!("users[{user}].passwordSecretRef"), format!("1 to {LONGEST_PASSWORD} bytes of text"));
    let usable = |text: &str| is_usable(&text).then(|| Password(text.into()));
    read_referenced(&[(name.clone(), secret)].into(), &field, name, key, &what, usable)
}
