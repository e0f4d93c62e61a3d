//! Takes the users and databases that a Database declares, and brings them into force on its primary.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use serde::{Deserialize, Serialize};

use super::{Accounts, DATABASE, Inventory, LOCKED, Login, Mismatches, Refused, Rights, Session, USER, init_sql};
use crate::api::{LogicalDatabase, Problem};
use crate::engine::Result;

#[derive(Serialize, Deserialize)]
struct UserNote {
    rights: Rights,
    /// Ties the wanted password to the server's hash of it, and so shows when either changes.
    fingerprint: String,
}

pub(in crate::engine) async fn sync<S: Session>(mut session: S, wanted: &Accounts) -> Result<Refused> {
    let mut inventory = session.inventory().await?;
    let mut problems = Vec::new();
    let mut tolerate = |field: String, cure: &str, result: Result<()>| match result {
        Err(error) if S::is_refusal(&error) => {
            problems.push(Problem::invalid(&field, format!("the server refused it ({error}); {cure}")));
            Ok(())
        }
        result => result,
    };
    for database in &wanted.databases {
        let result = sync_database(&mut session, &mut inventory, database).await;
        tolerate(format!("databases[{}]", database.name), "check its encoding, locale and localeProvider", result)?;
    }
    // A database that left the list stays open to those who have every database.
    let managed =
        inventory.noted(DATABASE).map(|(name, _)| name).filter(|name| inventory.databases.contains_key(*name));
    let managed: BTreeSet<String> = managed.map(String::from).collect();
    let (mut obstacles, mut includes_a_login, mut existing) = (Vec::new(), false, Vec::new());
    for login in &wanted.logins {
        let result = sync_user(&mut session, &inventory, &managed, login).await.map(|found| obstacles.extend(found));
        includes_a_login |= result.is_err();
        existing.extend(result.is_ok().then_some(login.user.name.as_str()));
        tolerate(format!("users[{}]", login.user.name), "choose another name", result)?;
    }
    if wanted.has_gateway {
        session.admit_gateway(&existing).await?;
    }
    for (name, note) in inventory.noted(USER) {
        let is_declared =
            wanted.logins.iter().any(|login| login.user.name == name) || wanted.untouched.iter().any(|n| n == name);
        if !is_declared && note != LOCKED {
            if inventory.users.contains_key(name) {
                // Also before, since an open transaction of theirs could hold up the lock.
                session.end_sessions(name).await?;
                session.lock(name).await?;
                session.end_sessions(name).await?;
            }
            session.note(USER, name, LOCKED).await?;
        }
    }
    let mut with_scripts = Vec::new();
    let logins: Vec<_> = wanted.logins.iter().map(|login| login.user.name.as_str()).collect();
    for name in &managed {
        let declared = wanted.databases.iter().find(|database| database.name == *name);
        if declared.is_none_or(|database| database.init_sql.is_none()) {
            init_sql::give_up(&mut session, &inventory, name).await?;
        }
        let result = session.mend_database(name, declared, &logins).await;
        let mut is_whole = result.is_ok();
        // A database that left the list may have been closed on purpose.
        if declared.is_some() || !result.as_ref().is_err_and(S::is_refusal) {
            tolerate(format!("databases[{name}]"), "undo what was changed in it by hand", result)?;
        }
        for extension in declared.iter().flat_map(|database| &database.extensions) {
            let result = session.converge_extension(name, extension, !wanted.images_differ).await;
            is_whole &= result.is_ok();
            let cure = "check its name and its extensionOptions, or set spec.image to an image that has it";
            tolerate(format!("databases[{name}].extensions[{extension}]"), cure, result)?;
        }
        with_scripts.extend(declared.filter(|database| is_whole && database.init_sql.is_some()));
    }
    for database in with_scripts {
        problems.extend(init_sql::run(&mut session, &inventory, wanted, &database.name).await?);
    }
    let users: Vec<_> = inventory.noted(USER).map(|(name, _)| name).collect();
    obstacles.extend(session.hand_over_broken(&users).await?);
    let cure = "repair or drop it, or end the transaction that holds it";
    problems.extend(obstacles.iter().map(|obstacle| Problem::invalid("users", format!("{obstacle}; {cure}"))));
    let names_locale = |database: &&LogicalDatabase| {
        database.encoding.is_some() || database.locale.is_some() || database.locale_provider.is_some()
    };
    for database in wanted.databases.iter().filter(names_locale) {
        problems.extend(refuse_other_locale(&mut session, database).await?);
    }
    session.finish().await?;
    Ok(Refused { problems, includes_a_login })
}

/// Another encoding or locale would mean rewriting every table.
async fn refuse_other_locale(session: &mut impl Session, database: &LogicalDatabase) -> Result<Vec<Problem>> {
    let Mismatches { encoding, locale, locale_provider } = session.mismatches(database).await?;
    let refuse = |(field, found): (&str, Option<String>)| {
        let cure = "set it to that or remove it, or declare another database and load a dump into it";
        let problem = format!("the database exists with {}, and this is used only at creation; {cure}", found?);
        Some(Problem::invalid(&format!("databases[{}].{field}", database.name), problem))
    };
    Ok([("encoding", encoding), ("locale", locale), ("localeProvider", locale_provider)]
        .into_iter()
        .filter_map(refuse)
        .collect())
}

async fn sync_database(
    session: &mut impl Session,
    inventory: &mut Inventory,
    database: &LogicalDatabase,
) -> Result<()> {
    let name = &database.name;
    let identity = match inventory.databases.get(name) {
        Some(identity) => identity.clone(),
        None => {
            if database.init_sql.is_some() {
                init_sql::expect(session, inventory, name).await?;
            }
            session.create_database(database).await?
        }
    };
    if inventory.note(DATABASE, name) != Some(&identity) {
        let users: Vec<_> = inventory.noted(USER).map(|(name, _)| name).collect();
        session.prepare_database(name, &users).await?;
        session.note(DATABASE, name, &identity).await?;
    }
    inventory.databases.insert(name.clone(), identity.clone());
    inventory.notes.insert((DATABASE.into(), name.clone()), identity);
    Ok(())
}

/// Gives what keeps the user from getting its new rights.
async fn sync_user<S: Session>(
    session: &mut S,
    inventory: &Inventory,
    managed: &BTreeSet<String>,
    login: &Login,
) -> Result<Vec<String>> {
    let (user, name) = (&login.user, login.user.name.as_str());
    let rights = Rights::of(user, managed);

    let found = inventory.users.get(name);
    let noted: Option<UserNote> =
        found.and(inventory.note(USER, name)).and_then(|note| serde_json::from_str(note).ok());
    let held = noted.as_ref().map(|note| &note.rights);
    let current = found.filter(|found| found.can_log_in && found.connection_limit == user.connection_limit);
    let kept = held.filter(|held| rights.extend(held));
    let kept_fingerprint = current
        .filter(|_| kept.is_some())
        .map(|found| fingerprint(login, &found.credential))
        .filter(|credential| noted.as_ref().is_some_and(|note| note.fingerprint == *credential));

    let is_whole = found.is_some_and(|found| found.grants.is_superset(&S::grants(&rights)));

    if held != Some(&rights) || !is_whole {
        // If this is cut short, the empty note has the next run start from nothing.
        session.note(USER, name, "").await?;
        if found.is_none() {
            session.create_user(name).await?;
        } else if !held.is_some_and(|held| rights.include(held)) {
            let obstacles = session.hand_over(name, &rights).await?;
            if !obstacles.is_empty() {
                return Ok(obstacles);
            }
        }
        session.grant(name, &rights, kept).await?;
        // A session keeps some of the rights that it began with.
        if found.is_some() && kept.is_none() {
            session.end_sessions(name).await?;
        }
    } else if kept_fingerprint.is_some() {
        return Ok(Vec::new());
    }
    let fingerprint = match kept_fingerprint {
        Some(fingerprint) => fingerprint,
        None => fingerprint(login, &session.enable(login).await?),
    };
    session.note(USER, name, &serde_json::json!(UserNote { rights, fingerprint }).to_string()).await?;
    Ok(Vec::new())
}

/// As slow to guess from as the server's own hash.
fn fingerprint(login: &Login, credential: &str) -> String {
    let password = login.old_password.iter().fold(login.password.clone(), |new, old| format!("{new}\0{old}"));
    const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
    let mut hash = [0; 16];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, credential.as_bytes(), password.as_bytes(), &mut hash);
    hex::encode(hash)
}
