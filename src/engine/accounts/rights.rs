//! What one user may do, in the form that a server's notes keep.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::api::{Allowance, Privileges, User};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::engine) struct Rights {
    pub privileges: Privileges,
    pub databases: BTreeSet<String>,
    /// The managed databases that the user is not given.
    pub withheld: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub allow: BTreeSet<Allowance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub networks: Option<BTreeSet<IpNet>>,
    /// It may read the server's log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub consumes: bool,
}

impl Rights {
    pub fn of(user: &User, managed: &BTreeSet<String>) -> Self {
        let is_given = |database: &String| user.databases.as_ref().is_none_or(|given| given.contains(database));
        let (databases, withheld) = managed.iter().cloned().partition(is_given);
        let (allow, networks) = (user.allow.iter().copied().collect(), user.parsed_networks());
        Self { privileges: user.privileges, databases, withheld, allow, networks, consumes: user.is_consumer() }
    }

    pub fn may_migrate(&self) -> bool {
        self.privileges >= Privileges::Readwrite
    }

    pub fn may_create_databases(&self) -> bool {
        self.privileges == Privileges::Admin || (self.may_migrate() && self.allow.contains(&Allowance::CreateDatabases))
    }

    /// One who creates databases may also migrate those that are not managed, as far as the engine lets it.
    pub fn may_migrate_in(&self, database: &str) -> bool {
        if self.may_create_databases() {
            !self.withheld.contains(database)
        } else {
            self.may_migrate() && self.databases.contains(database)
        }
    }

    /// Whether whatever was made with `other` works with these too.
    pub(super) fn include(&self, other: &Self) -> bool {
        self.privileges >= other.privileges
            && self.databases.is_superset(&other.databases)
            && self.allow.is_superset(&other.allow)
    }

    /// Whether these differ from `other` at most by having more databases.
    pub(super) fn extend(&self, other: &Self) -> bool {
        (self.privileges, &self.allow, &self.networks) == (other.privileges, &other.allow, &other.networks)
            && self.databases.is_superset(&other.databases)
    }
}
