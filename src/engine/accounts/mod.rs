//! Takes the users and databases that a Database declares, and brings them into force on its primary.
//!
//! A table in the server notes what we manage. Whatever it doesn't name was made by hand, and is left alone.
//! Nothing is ever dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::api::{LogicalDatabase, Privileges, Problem, User};

pub(super) const DATABASE: &str = "database";
pub(super) const USER: &str = "user";
/// The note of a user who left the list. Each member's agent ends the sessions of such users.
pub(super) const LOCKED: &str = "locked";

#[derive(Clone, PartialEq)]
pub struct Accounts {
    pub databases: Vec<LogicalDatabase>,
    pub logins: Vec<Login>,
    /// Declared users that can't be applied just now. They stay as they are.
    pub untouched: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Login {
    pub user: User,
    pub password: String,
}

/// What the server refused in a sync that ran to its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refused {
    pub problems: Vec<Problem>,
    /// A declared user is among them, and so may still have a password that isn't the one in its Secret.
    pub includes_a_login: bool,
}

/// What a user may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rights {
    pub privileges: Privileges,
    pub databases: BTreeSet<String>,
    /// The managed databases that the user is not given.
    pub withheld: BTreeSet<String>,
}

impl Rights {
    /// An admin may also write in the databases that are not managed, as far as the engine lets it.
    pub fn may_write(&self, database: &str) -> bool {
        match self.privileges {
            Privileges::Readonly => false,
            Privileges::Readwrite => self.databases.contains(database),
            Privileges::Admin => !self.withheld.contains(database),
        }
    }

    fn include(&self, other: &Self) -> bool {
        self.privileges >= other.privileges && self.databases.is_superset(&other.databases)
    }
}

/// What the server has.
#[derive(Default)]
pub(super) struct Inventory {
    /// Each database, with a value that is different after it is dropped and made again, if that matters.
    pub databases: BTreeMap<String, String>,
    pub users: BTreeMap<String, Found>,
    /// Our notes, by kind and name.
    pub notes: BTreeMap<(String, String), String>,
}

pub(super) struct Found {
    /// The server's hash of the password.
    pub credential: String,
    pub can_log_in: bool,
    pub connection_limit: Option<i32>,
    /// What it really holds, in the words of `Session::grants`.
    pub grants: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct UserNote {
    rights: Rights,
    /// Ties the wanted password to the server's hash of it, and so shows when either changes.
    fingerprint: String,
}

/// A superuser's connection to a primary. Only one at a time exists for a Database.
pub(super) trait Session {
    /// Whether the server refused a statement for what it says, so that repeating it won't help.
    fn is_refusal(error: &Error) -> bool;

    /// What `Found::grants` includes while a user has `rights`.
    fn grants(rights: &Rights) -> BTreeSet<String>;

    async fn inventory(&mut self) -> Result<Inventory>;
    async fn note(&mut self, kind: &str, name: &str, detail: &str) -> Result<()>;
    /// Gives its value for `Inventory::databases`.
    async fn create_database(&mut self, database: &LogicalDatabase) -> Result<String>;
    /// The encoding and the locale of an existing database, each only if `database` asks for another.
    async fn other_encoding_and_locale(&mut self, database: &LogicalDatabase) -> Result<[Option<String>; 2]>;
    /// Makes a database fit for `Rights`, including what `users` have made in it before.
    async fn prepare_database(&mut self, name: &str, users: &[&str]) -> Result<()>;
    /// Brings back what a prepared database has lost, but for its extensions. The users have their rights by now.
    async fn mend_database(&mut self, name: &str, extensions: &[String]) -> Result<()>;
    async fn create_extension(&mut self, database: &str, extension: &str) -> Result<()>;
    /// Makes what a user has made independent of the rights that it is about to lose, being left with `rights`. Gives
    /// what stands in the way. The user may be unable to log in afterwards, until `enable`.
    async fn hand_over(&mut self, name: &str, rights: &Rights) -> Result<Vec<String>>;
    /// The same for what `users` made with rights that they have lost already.
    async fn hand_over_broken(&mut self, users: &[&str]) -> Result<Vec<String>>;
    /// Creates a user who can't log in yet.
    async fn create_user(&mut self, name: &str) -> Result<()>;
    /// Gives `rights` to a user who has `held`, which they include; or with `None`, in place of whatever they have,
    /// which may leave them unable to log in until `enable`.
    async fn grant(&mut self, name: &str, rights: &Rights, held: Option<&Rights>) -> Result<()>;
    /// Lets the user log in with this password and limit. Gives the new `Found::credential`.
    async fn enable(&mut self, login: &Login) -> Result<String>;
    async fn lock(&mut self, name: &str) -> Result<()>;
    async fn end_sessions(&mut self, name: &str) -> Result<()>;
    async fn close(self) -> Result<()>;
}

pub(super) async fn sync<S: Session>(mut session: S, wanted: &Accounts) -> Result<Refused> {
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
        tolerate(format!("databases[{}]", database.name), "check its encoding and locale", result)?;
    }
    // A database that left the list stays open to those who have every database.
    let managed =
        inventory.noted(DATABASE).map(|(name, _)| name).filter(|name| inventory.databases.contains_key(*name));
    let managed: BTreeSet<String> = managed.map(String::from).collect();
    let (mut obstacles, mut includes_a_login) = (Vec::new(), false);
    for login in &wanted.logins {
        let result = sync_user(&mut session, &inventory, &managed, login).await.map(|found| obstacles.extend(found));
        includes_a_login |= result.is_err();
        tolerate(format!("users[{}]", login.user.name), "choose another name", result)?;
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
    for name in &managed {
        let declared = wanted.databases.iter().find(|database| database.name == *name);
        let extensions = declared.map_or(&[][..], |database| &database.extensions);
        let result = session.mend_database(name, extensions).await;
        // A database that left the list may have been closed on purpose.
        if declared.is_some() || !result.as_ref().is_err_and(S::is_refusal) {
            tolerate(format!("databases[{name}]"), "undo what the superuser changed in it", result)?;
        }
        for extension in extensions {
            let result = session.create_extension(name, extension).await;
            let cure = "check its name, or set spec.image to an image that has it";
            tolerate(format!("databases[{name}].extensions[{extension}]"), cure, result)?;
        }
    }
    let users: Vec<_> = inventory.noted(USER).map(|(name, _)| name).collect();
    obstacles.extend(session.hand_over_broken(&users).await?);
    let cure = "repair or drop it, or end the transaction that holds it";
    problems.extend(obstacles.iter().map(|obstacle| Problem::invalid("users", format!("{obstacle}; {cure}"))));
    for database in wanted.databases.iter().filter(|database| database.encoding.is_some() || database.locale.is_some())
    {
        problems.extend(refuse_other_locale(&mut session, database).await?);
    }
    session.close().await?;
    Ok(Refused { problems, includes_a_login })
}

/// Another encoding or locale would mean rewriting every table.
async fn refuse_other_locale(session: &mut impl Session, database: &LogicalDatabase) -> Result<Vec<Problem>> {
    let found = session.other_encoding_and_locale(database).await?;
    let refuse = |(field, found): (&str, Option<String>)| {
        let cure = "set it to that or remove it, or declare another database and load a dump into it";
        let problem = format!("the database exists with {}, and this is used only at creation; {cure}", found?);
        Some(Problem::invalid(&format!("databases[{}].{field}", database.name), problem))
    };
    Ok(["encoding", "locale"].into_iter().zip(found).filter_map(refuse).collect())
}

impl Inventory {
    fn noted(&self, kind: &str) -> impl Iterator<Item = (&str, &str)> {
        self.notes
            .iter()
            .filter(move |((noted, _), _)| noted == kind)
            .map(|((_, name), note)| (name.as_str(), note.as_str()))
    }

    fn note(&self, kind: &str, name: &str) -> Option<&String> {
        self.notes.get(&(kind.into(), name.into()))
    }
}

async fn sync_database(
    session: &mut impl Session,
    inventory: &mut Inventory,
    database: &LogicalDatabase,
) -> Result<()> {
    let name = &database.name;
    let identity = match inventory.databases.get(name) {
        Some(identity) => identity.clone(),
        None => session.create_database(database).await?,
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
    let is_given = |database: &String| user.databases.as_ref().is_none_or(|given| given.contains(database));
    let (databases, withheld) = managed.iter().cloned().partition(is_given);
    let rights = Rights { privileges: user.privileges, databases, withheld };

    let found = inventory.users.get(name);
    let noted: Option<UserNote> =
        found.and(inventory.note(USER, name)).and_then(|note| serde_json::from_str(note).ok());
    let held = noted.as_ref().map(|note| &note.rights);
    let current = found.filter(|found| found.can_log_in && found.connection_limit == user.connection_limit);
    let kept = held.filter(|held| held.privileges == rights.privileges && held.databases.is_subset(&rights.databases));
    let kept_fingerprint = current
        .filter(|_| kept.is_some())
        .map(|found| fingerprint(&login.password, &found.credential))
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
        None => fingerprint(&login.password, &session.enable(login).await?),
    };
    session.note(USER, name, &serde_json::json!(UserNote { rights, fingerprint }).to_string()).await?;
    Ok(Vec::new())
}

/// As slow to guess from as the server's own hash.
fn fingerprint(password: &str, credential: &str) -> String {
    const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
    let mut hash = [0; 16];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, credential.as_bytes(), password.as_bytes(), &mut hash);
    hex::encode(hash)
}
