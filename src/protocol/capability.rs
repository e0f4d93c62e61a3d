//! How the protocol grows although a pod keeps its agent when the operator is upgraded.
//!
//! An agent passes on a field that it doesn't know, but can't act on it. So each agent says what it can do. A
//! record whose meaning depends on something new names that in `requires`. The operator doesn't write such a record
//! until every agent can carry it out, and an agent refuses one that needs more than it has.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The fields of a newer release, kept so that they survive being stored and sent on.
pub type UnknownFields = serde_json::Map<String, serde_json::Value>;

pub type Capabilities = BTreeSet<Capability>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Capability {
    /// It archives under `Record::adopted_as`. Without that it archives nothing.
    AdoptedArchive,
    /// It preloads `Settings::libraries`.
    Libraries,
    /// It admits users only from `Settings::networks`.
    Networks,
    /// It archives to Google Cloud Storage and Azure Blob Storage.
    OtherClouds,
    /// It carries out `Record::upgrade`, and heeds `Record::series`.
    Upgrades,
    /// It heeds `Record::importing`, and carries out `Settings::import`.
    Imports,
    /// It keeps `Settings::streams`.
    Streams,
    /// It tells gateways its route, and lets them drain it.
    Gateways,
    /// It carries out `Quorum::readers` in either role, and heeds `Settings::room_for_readers`.
    Readers,
    /// It carries out `Record::standby`, and archives `Record::ancestors`.
    Standby,
    #[serde(untagged)]
    Unknown(String),
}

impl Capability {
    /// What an agent of this release can do.
    pub fn all() -> Capabilities {
        [
            Self::AdoptedArchive,
            Self::Libraries,
            Self::Networks,
            Self::OtherClouds,
            Self::Upgrades,
            Self::Imports,
            Self::Streams,
            Self::Gateways,
            Self::Readers,
            Self::Standby,
        ]
        .into()
    }
}
