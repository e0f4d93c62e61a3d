//! The stable words that conditions and events give as their cause.

use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// Users' scripts and alerts match these names, so none is ever renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    // All is well.
    Applied,
    PrimaryServing,
    NothingInProgress,
    NothingRefused,
    NotDegraded,
    UpgradeHeld,
    MaintenancePending,
    Standby,

    // A change is under way.
    ApplyingAccounts,
    AwaitingSource,
    Growing,
    Hibernated,
    Hibernating,
    Importing,
    Initializing,
    Rehearsing,
    PreparingGateway,
    PreparingStreams,
    Reloading,
    ReplicasLag,
    Restoring,
    Retrying,
    RolloutStalled,
    Scaling,
    Terminating,
    Updating,
    Upgrading,
    Waking,

    // There is no working primary.
    AgentTooOld,
    AwaitingHandover,
    DataExists,
    HandingOver,
    Electing,
    ForeignData,
    MembersLost,
    NoSynchronousCopy,
    PrimaryStarting,
    RebuildingIndexes,
    SwitchingOver,
    TooFewVoters,
    WaitingForMembers,

    // The spec, or something that it names, can't be used.
    ImportFailed,
    ImportRefused,
    InvalidSecret,
    InvalidSpec,
    NameTaken,
    NoEffect,
    Paused,
    Rejected,
    RestoreFailed,
    SecretMissing,
    StandbyFailed,
    StreamLost,
    Undecodable,
    UpgradeFailed,

    // A member, its pod or its volume is in trouble.
    ClaimDeleted,
    ClaimUnbound,
    ContainerFailing,
    DiskFull,
    FewerCopies,
    GatewayDown,
    GrowthFailed,
    ImageUnavailable,
    MemberFailing,
    MembersDown,
    NodeNotReady,
    PodMissing,
    Unschedulable,

    // Backups and archived logs.
    ArchiveGap,
    Archiving,
    ArchivingBehind,
    ArchivingFailed,
    ArchivingStarting,
    BackupFailed,
    BackupOverdue,
    BackupSucceeded,
    LogsDamaged,
    NoBackupYet,

    /// The operator has a bug: see `plan::lifecycle`.
    IllegalTransition,
}

impl Reason {
    /// `None` for a word that only a newer operator knows.
    pub fn parse(word: &str) -> Option<Self> {
        let word: StrDeserializer<Error> = word.into_deserializer();
        Self::deserialize(word).ok()
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

/// Something that won't get better without a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    /// Names the field or cause, and the cure.
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// A field of the spec that can't be applied.
    pub fn invalid(field: &str, what: impl std::fmt::Display) -> Self {
        Self::new(Reason::InvalidSpec, format!("spec.{field}: {what}"))
    }
}
