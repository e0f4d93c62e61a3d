//! The server's settings, and what an agent says about them and about its volume.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::util::short_hash;

/// The user's settings, by their canonical names.
pub type Parameters = BTreeMap<String, String>;

/// Where each user may connect from. One who isn't listed may connect from anywhere.
pub type Networks = BTreeMap<String, BTreeSet<IpNet>>;

/// `None` if no user is listed, which is also what an agent that knows nothing of networks says.
pub fn networks_digest(networks: &Networks) -> Option<String> {
    (!networks.is_empty()).then(|| short_hash(serde_json::json!(networks).to_string()))
}

/// Names a set of parameters. Agents of every release work it out in this way.
pub fn digest(parameters: &Parameters) -> String {
    short_hash(parameters.iter().map(|(name, value)| format!("{name}={value}\n")).collect::<String>())
}

/// What a member's server runs with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Configuration {
    /// The digest of the parameters that it has taken up, as far as it can without a restart.
    pub parameters: Option<String>,
    /// The libraries that it has taken up in the same way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libraries: Option<Vec<String>>,
    /// The digest of the networks that it has taken up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub networks: Option<String>,
    /// It has taken up what change streams need, in the same way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_streams: bool,
    /// `Settings::room_for_readers` is in force.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub room_for_readers: bool,
    /// The parameters that its data was made with, once its server has started on it.
    #[serde(skip_serializing_if = "Parameters::is_empty")]
    pub creation_parameters: Parameters,
    /// A restart would bring more of them into force.
    pub needs_restart: bool,
    /// A replica can take up the rest only after its primary has.
    pub awaits_primary: bool,
    pub requires_tls: bool,
    /// The digest of the certificates that it has loaded.
    pub certificates: String,
    /// On an open primary: changes when the server's users or databases have changed, whoever did that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accounts: Option<String>,
    pub verdict: Option<ParameterVerdict>,
    /// Why the last try to change any of this failed.
    pub problem: Option<String>,
}

/// What the server makes of a set of parameters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParameterVerdict {
    /// Their digest.
    pub of: String,
    #[serde(default)]
    pub objection: Option<Objection>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    /// The parameter, if one alone is to blame.
    #[serde(default)]
    pub name: Option<String>,
    pub problem: String,
}

/// A member's file system. Its use is rounded, since each change causes a pass.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub bytes: u64,
    pub used_percent: u8,
    /// Rounded down to a power of two.
    pub free_bytes: u64,
}

impl Disk {
    /// Whether a write may have failed for want of space. Servers extend their files by many megabytes at a time.
    pub fn is_full(self) -> bool {
        self.free_bytes < (self.bytes / 16).min(256 << 20)
    }

    /// Whether writes are sure to fail.
    pub fn is_exhausted(self) -> bool {
        self.free_bytes < 1 << 20
    }
}
