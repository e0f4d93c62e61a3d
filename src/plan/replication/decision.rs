//! What a pass decides about the record.

use chrono::{DateTime, Utc};

use crate::protocol::{Capability, Epoch, Ordinal, Record, Site};

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "each pass makes one, and none is kept")]
pub enum Decision {
    Write(Record),
    /// The record stands, and its primary leads.
    Keep,
    Wait(Blocked),
}

impl Decision {
    /// Whether it is certain that no member commits. A primary that the operator merely doesn't hear may.
    pub fn lacks_primary(&self) -> bool {
        matches!(self, Self::Wait(blocked) if !matches!(blocked, Blocked::PrimaryStarting(_) | Blocked::HandingOver(_) | Blocked::Upgrading))
    }
}

/// Why there is no working primary yet. Shown to the user in the `Available` and `Ready` conditions.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocked {
    /// Without a record, nothing is initialised or adopted until every volume has been seen.
    Unseen(Vec<Ordinal>),
    /// The volumes hold data of different databases, or data of unknown origin.
    MixedData(Vec<Ordinal>),
    /// A restore is asked for, and the volumes hold an earlier Database's data.
    DataExists(Vec<Ordinal>),
    /// Without a record, a member that the newest stored assignment names has lost its data.
    LostMembers {
        pods: Vec<Ordinal>,
        epoch: Epoch,
    },
    PrimaryStarting(Ordinal),
    HandingOver(Ordinal),
    /// A commit may exist only on the voters that don't answer.
    TooFewVoters {
        answering: usize,
        needed: usize,
        epoch: Epoch,
    },
    /// The record doesn't promise a second copy of every commit.
    NoSynchronousCopy {
        primary: Ordinal,
        epoch: Epoch,
    },
    /// So many voters have lost their data that no election can be safe.
    VotersLost {
        epoch: Epoch,
    },
    /// Enough voters answer, and they are applying what they have received.
    Fencing,
    /// These keep failing to, and the stall timeout has passed.
    CannotFence {
        pods: Vec<Ordinal>,
        /// Of the others, the one that has most. Forcing any other would lose more.
        furthest: Option<Ordinal>,
        epoch: Epoch,
    },
    /// The record would mean something else to the agents of these pods.
    AgentTooOld {
        pods: Vec<Ordinal>,
        lacks: Capability,
    },
    /// The members are stopped for a major upgrade, or are starting again.
    Upgrading,
    /// It is becoming a standby, and archives the end of its log. With an epoch, a person has changed their mind.
    Closing {
        take_back_at: Option<Epoch>,
    },
    /// A standby is to take writes, and its source may still do so.
    AwaitingHandover {
        epoch: Epoch,
        /// Up to when it has the source's commits. `None` if no member has any.
        until: Option<DateTime<Utc>>,
        /// Whom the source has handed over to instead.
        other: Option<Site>,
    },
    Suspended,
    /// The first server starts with its parameters, so they are checked before there is a record.
    CheckingParameters,
}

impl Blocked {
    /// The epoch that a person must name to force a promotion, if that would end this wait.
    pub fn forceable_epoch(&self) -> Option<Epoch> {
        match self {
            Self::LostMembers { epoch, .. }
            | Self::TooFewVoters { epoch, .. }
            | Self::NoSynchronousCopy { epoch, .. }
            | Self::VotersLost { epoch }
            | Self::CannotFence { epoch, .. }
            | Self::Closing { take_back_at: Some(epoch) }
            | Self::AwaitingHandover { epoch, until: Some(_), .. } => Some(*epoch),
            _ => None,
        }
    }

    /// Whether nothing but a person can end it.
    pub fn needs_person(&self) -> bool {
        matches!(
            self,
            Self::AgentTooOld { .. }
                | Self::MixedData(_)
                | Self::DataExists(_)
                | Self::LostMembers { .. }
                | Self::VotersLost { .. }
        )
    }
}
