//! Takes the users' Secrets and the clock, and gives which passwords are to work where.
//!
//! A new password is first stored, then told to the gateways, then given to the server, and published last. The old
//! one goes after the overlap. Each step shows in what is stored, so a pass can take up from any of them.

use std::collections::BTreeMap;

use chrono::{DateTime, SubsecRound, Utc};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::gateway::GatewayFacts;
use crate::api::names::ROTATED_AT_ANNOTATION;
use crate::api::{Engine, RotationTimes};
use crate::manifests::secrets::PASSWORD_KEY;
use crate::plan::{Snapshot, secret_text, utc};

/// It is stored in a Secret of its own, under its user's name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub old: String,
    pub new: String,
    /// The gateways have had both. Another change of their Secret must not take the rotation a step back.
    pub is_announced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Stage {
    /// It has yet to be stored, or to reach the gateways.
    Announcing,
    /// The server is to take both.
    Applying,
    Overlapping,
}

#[derive(Default)]
pub struct RotationFacts {
    pub under_way: BTreeMap<String, (Pair, Stage)>,
    /// Those of users whose entry is refused. They stay as they are.
    pub kept: BTreeMap<String, Pair>,
    /// When each user's next begins.
    pub next: BTreeMap<String, DateTime<Utc>>,
    /// The next moment at which there is something to do.
    pub alarm: Option<DateTime<Utc>>,
}

impl RotationFacts {
    /// The two passwords that the server is to take.
    pub fn for_server(&self, user: &str) -> Option<&Pair> {
        self.under_way.get(user).filter(|(_, stage)| *stage != Stage::Announcing).map(|(pair, _)| pair)
    }

    /// The one that the server more likely has comes first.
    pub fn for_gateway(&self, user: &str) -> Option<Vec<String>> {
        let (Pair { old, new, .. }, stage) = self.under_way.get(user)?.clone();
        Some(if stage == Stage::Overlapping { vec![new, old] } else { vec![old, new] })
    }
}

fn last_rotation(secret: &Secret) -> Option<DateTime<Utc>> {
    let noted = secret.annotations().get(ROTATED_AT_ANNOTATION).and_then(|time| time.parse().ok());
    noted.or(secret.metadata.creation_timestamp.as_ref().map(utc))
}

pub fn of(snapshot: &Snapshot, gateway: &GatewayFacts) -> RotationFacts {
    let Snapshot { desired, children, now, .. } = snapshot;
    let in_secret = children.secrets.get(&desired.names.rotation_secret());
    let stored = |user: &str| serde_json::from_str::<Pair>(secret_text(in_secret?, user)?).ok();
    let kept = desired.refused_users.iter().filter_map(|user| Some((user.clone(), stored(user)?))).collect();
    let (mut facts, mut alarms) = (RotationFacts { kept, ..RotationFacts::default() }, Vec::new());
    // PostgreSQL keeps one password, so only a gateway can take two. A pass has one new password to give.
    let mut fresh = Some(&snapshot.fresh_password).filter(|_| desired.engine == Engine::Mysql || gateway.is_in_use);
    for account in &desired.accounts {
        let (user, secret) = (&account.user.name, children.secrets.get(&account.secret_name));
        let published = secret.and_then(|secret| secret_text(secret, PASSWORD_KEY).zip(last_rotation(secret)));
        let (Some(RotationTimes { every, overlap }), Some((published, last))) = (account.rotation, published) else {
            continue;
        };
        let is_told = |pair: &Pair| {
            let passwords = gateway.stored.as_ref().and_then(|(settings, _)| settings.passwords.get(user));
            desired.gateway.is_none()
                || (gateway.is_current_everywhere && passwords.is_some_and(|all| all.contains(&pair.new)))
        };
        // A password that a person has put into the Secret is neither of the two, and so revokes both.
        let under_way = match stored(user) {
            Some(pair) if pair.old == published && (pair.is_announced || is_told(&pair)) => {
                Some((Pair { is_announced: true, ..pair }, Stage::Applying))
            }
            Some(pair) if pair.old == published => Some((pair, Stage::Announcing)),
            Some(pair) if pair.new == published && *now < last + overlap => Some((pair, Stage::Overlapping)),
            None if *now >= last + every => fresh.take().map(|new| {
                (Pair { old: published.into(), new: new.0.clone(), is_announced: false }, Stage::Announcing)
            }),
            _ => None,
        };
        facts.under_way.extend(under_way.map(|rotation| (user.clone(), rotation)));
        facts.next.insert(user.clone(), (last + every).trunc_subsecs(0));
        alarms.extend([last + overlap, last + every]);
    }
    facts.alarm = alarms.into_iter().filter(|alarm| alarm > now).min();
    facts
}
