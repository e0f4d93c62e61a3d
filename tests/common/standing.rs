//! Notices a change of primary, or a rebuilt member, that nothing called for.

use std::collections::BTreeMap;

use database_operator::api::DatabaseStatus;
use database_operator::protocol::{MemberId, Ordinal};

use super::faults::Fault::{self, *};

/// Who is the primary, and which data each member has.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub epoch: u32,
    pub primary: Option<Ordinal>,
    /// A member has a new id whenever it is emptied, cloned or rewound.
    pub members: BTreeMap<Ordinal, MemberId>,
}

impl Standing {
    pub fn of(status: &DatabaseStatus) -> Self {
        let record = status.replication.as_ref().unwrap();
        let members = record.voters.iter().map(|(id, ordinal)| (*ordinal, *id)).collect();
        Self { epoch: record.epoch.0, primary: record.primary_ordinal(), members }
    }

    /// Succeeds if `fault`, or the lack of one, explains how it came from this to `later`.
    pub fn explains(&self, later: &Self, fault: Option<Fault>) -> Result<(), String> {
        // A primary that ends abruptly may hold commits that nobody acknowledged, and is then rebuilt. One that hands
        // over holds none.
        let (changes, former_primary_rebuilt, replicas_rebuilt) = match fault {
            None | Some(CutFromApi | StopApi | StopOperator) => (0, false, 0),
            Some(WipeReplica) => (0, false, 1),
            Some(Switchover | DeletePod | Drain | Rollout) => (1, false, 0),
            Some(KillServer | FreezeServer | KillAgent | WipePrimary | LoseTwoGetOneBack | RestartAll) => (1, true, 0),
            Some(CrashNode | CrashNodeWithLeader | CutFromAll | CutFromMembers) => (1, true, 0),
            Some(FailDuringFailover) => (2, true, 1),
        };
        let rebuilt = self.members.iter().filter(|(ordinal, id)| later.members.get(ordinal) != Some(id));
        let (primary, replicas): (Vec<_>, Vec<_>) = rebuilt.partition(|(ordinal, _)| Some(**ordinal) == self.primary);
        let problem = if later.epoch > self.epoch + changes {
            "a change of primary"
        } else if (!primary.is_empty() && !former_primary_rebuilt) || replicas.len() > replicas_rebuilt {
            "a rebuild"
        } else {
            return Ok(());
        };
        Err(format!("{problem} that nothing called for, with the fault {fault:?}: from {self:?} to {later:?}"))
    }
}
