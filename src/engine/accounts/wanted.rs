//! What a sync is given, and what it gives back.

use std::collections::BTreeMap;

use crate::api::{LogicalDatabase, Problem, User};

#[derive(Clone, Default, PartialEq)]
pub struct Accounts {
    pub databases: Vec<LogicalDatabase>,
    pub logins: Vec<Login>,
    /// Declared users that can't be applied just now. They stay as they are.
    pub untouched: Vec<String>,
    /// No extension is updated meanwhile, since a member that lacks its new library could become the primary.
    pub images_differ: bool,
    pub has_gateway: bool,
    /// The text of each database's `initSQL`, or why it can't be had.
    pub scripts: BTreeMap<String, Result<String, Problem>>,
}

#[derive(Clone, PartialEq)]
pub struct Login {
    pub user: User,
    pub password: String,
    /// During a rotation. It goes on working where the server can keep two.
    pub old_password: Option<String>,
}

/// What the server refused in a sync that ran to its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refused {
    pub problems: Vec<Problem>,
    /// A declared user is among them, and so may still have a password that isn't the one in its Secret.
    pub includes_a_login: bool,
}
