//! What a sync needs of an engine.

use std::collections::{BTreeMap, BTreeSet};

use super::{Login, Rights};
use crate::api::LogicalDatabase;
use crate::engine::{Error, Result};

pub(in crate::engine) const DATABASE: &str = "database";
pub(in crate::engine) const USER: &str = "user";
/// The note of a user who left the list. Each member's agent ends the sessions of such users.
pub(in crate::engine) const LOCKED: &str = "locked";

/// What an existing database has, each only if the spec asks for another.
#[derive(Default)]
pub(in crate::engine) struct Mismatches {
    pub encoding: Option<String>,
    pub locale: Option<String>,
    pub locale_provider: Option<String>,
}

/// What the server has.
#[derive(Default)]
pub(in crate::engine) struct Inventory {
    /// Each database, with a value that is different after it is dropped and made again, if that matters.
    pub databases: BTreeMap<String, String>,
    pub users: BTreeMap<String, Found>,
    /// Our notes, by kind and name.
    pub notes: BTreeMap<(String, String), String>,
}

pub(in crate::engine) struct Found {
    /// The server's hash of the password.
    pub credential: String,
    pub can_log_in: bool,
    pub connection_limit: Option<i32>,
    /// What it really holds, in the words of `Session::grants`.
    pub grants: BTreeSet<String>,
}

/// How a script ended. Neither text may quote it, since it can come from a Secret.
pub(in crate::engine) enum Outcome {
    Done,
    NotBegun(String),
    Failed(String),
}

impl Inventory {
    pub(super) fn noted(&self, kind: &str) -> impl Iterator<Item = (&str, &str)> {
        self.notes
            .iter()
            .filter(move |((noted, _), _)| noted == kind)
            .map(|((_, name), note)| (name.as_str(), note.as_str()))
    }

    pub(super) fn note(&self, kind: &str, name: &str) -> Option<&String> {
        self.notes.get(&(kind.into(), name.into()))
    }
}

/// A superuser's connection to a primary. Only one at a time exists for a Database.
pub(in crate::engine) trait Session {
    /// Whether the server refused a statement for what it says, so that repeating it won't help.
    fn is_refusal(error: &Error) -> bool;

    /// What `Found::grants` includes while a user has `rights`.
    fn grants(rights: &Rights) -> BTreeSet<String>;

    async fn inventory(&mut self) -> Result<Inventory>;
    async fn note(&mut self, kind: &str, name: &str, detail: &str) -> Result<()>;
    /// Gives its value for `Inventory::databases`.
    async fn create_database(&mut self, database: &LogicalDatabase) -> Result<String>;
    async fn mismatches(&mut self, database: &LogicalDatabase) -> Result<Mismatches>;
    /// Makes a database fit for `Rights`, including what `users` have made in it before.
    async fn prepare_database(&mut self, name: &str, users: &[&str]) -> Result<()>;
    /// Brings back what a prepared database has lost, but for its extensions. The users have their rights by now.
    /// `declared` is `None` for one that has left the list.
    async fn mend_database(&mut self, name: &str, declared: Option<&LogicalDatabase>, users: &[&str]) -> Result<()>;
    /// Creates it, or brings it to its schema and, if `may_update`, to its version.
    async fn converge_extension(&mut self, database: &str, extension: &str, may_update: bool) -> Result<()>;
    /// Runs a user's script in a session of that user.
    async fn run_script(&mut self, login: &Login, database: &str, script: &str) -> Result<Outcome>;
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
    /// Gives `users` what a gateway needs in order to move their sessions.
    async fn admit_gateway(&mut self, _users: &[&str]) -> Result<()> {
        Ok(())
    }
    /// Does what concerns the whole server, and ends the connection.
    async fn finish(self) -> Result<()>;
}
