//! What the machine can ask of the driver, and what it is told of the result.

use std::net::IpAddr;

use super::{DataFormat, SideTask};
use crate::engine::{Fence, Observation};
use crate::protocol::{Attempt, Epoch, MemberId, Ordinal, Position, Quorum, Stamp};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Initialise,
    Restore,
    /// Unpacks a backup of a standby's source. The old data stays until the copy is whole.
    CopySource,
    /// Copies the primary, or the `donor` in its place. The old data stays until the copy is whole, and the member then
    /// has a new id.
    Clone {
        from: IpAddr,
        donor: Option<Ordinal>,
    },
    /// Takes a new id, and takes the data back to where it left the primary's history. If that fails, the data is gone.
    Rewind {
        from: IpAddr,
    },
    /// Removes the data, and takes a new id.
    Discard,
    /// Kills the server and takes a new id, since the data directory has vanished.
    Disown,
    Start {
        as_primary: bool,
    },
    /// Stops and starts a promoted server that is still closed, and waits until it answers.
    RestartAsPrimary,
    Fence,
    Follow {
        epoch: Epoch,
        address: IpAddr,
        as_reader: bool,
    },
    AwaitArchive,
    Promote(Epoch),
    Enforce(Quorum),
    /// Begins to commit the marker. That may wait without end, so its result comes later.
    Mark(Stamp),
    Open {
        writable: bool,
    },
    /// All that `Open` does, but for letting clients in.
    StandReady,
    Close,
    StepDown {
        gently: bool,
    },
    /// Stops a server that is no primary.
    Stop,
    Kill,
    /// Its result comes later. It is given up when the server stops.
    Begin(SideTask),
    /// Shuts the server down cleanly, and says where its log ends. A primary first archives the rest of that.
    StopForUpgrade {
        as_primary: bool,
    },
    /// Builds the new version's data beside the old: on the primary by itself, and elsewhere `like` the primary's.
    Convert {
        attempt: Attempt,
        checkpoint: Position,
        like: Option<IpAddr>,
    },
    AdoptConverted,
    DropConverted,
    /// Lets the image's server convert the data at its next start.
    AllowConversion,
}

impl Action {
    /// Whether it makes or removes data. The server is stopped first.
    pub fn replaces_data(&self) -> bool {
        matches!(
            self,
            Self::Initialise
                | Self::Restore
                | Self::CopySource
                | Self::Clone { .. }
                | Self::Rewind { .. }
                | Self::Discard
        )
    }

    /// Goes after the word "can't".
    pub(super) fn verb(&self) -> &'static str {
        match self {
            Self::Initialise | Self::Restore => "initialise the database",
            Self::Clone { .. } | Self::Rewind { .. } => "copy the primary",
            Self::Discard | Self::Disown | Self::AdoptConverted | Self::DropConverted | Self::AllowConversion => {
                "write to the volume"
            }
            Self::Start { .. } => "start the server",
            Self::CopySource | Self::AwaitArchive => "follow the source",
            Self::Fence => "stop receiving",
            Self::Follow { .. } => "follow the primary",
            Self::Promote(_) | Self::RestartAsPrimary => "become the primary",
            Self::Enforce(_) => "set who acknowledges",
            Self::Mark(_) => "commit the marker",
            Self::Open { .. } | Self::StandReady => "admit clients",
            Self::Close => "end the clients' sessions",
            Self::StepDown { .. } | Self::Stop | Self::Kill | Self::StopForUpgrade { .. } => "stop the server",
            Self::Begin(_) => "begin to work on the server",
            Self::Convert { .. } => "convert the data",
        }
    }
}

/// How an action ended, and what it left behind.
#[derive(Debug)]
pub struct Ended {
    pub result: Result<Outcome, Failure>,
    pub id: MemberId,
    pub has_data: bool,
    pub format: DataFormat,
    pub has_server: bool,
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    /// The fence holds. `seen` was observed after it.
    Fenced {
        fence: Fence,
        seen: Observation,
    },
    /// The server receives nothing more, and has yet to apply what it has.
    StillApplying,
    /// The server is promoted, but still runs with settings that had to match its former primary's.
    HeldBack,
    /// No clone was begun, since it wouldn't fit beside the old data.
    NoRoom,
    /// No client was admitted, since the image sorts these collations differently than their indexes are sorted.
    SortsDifferently(String),
    StoppedAt(Position),
}

#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The server didn't answer in time, so the statement may still take effect at any later moment.
    Stuck,
    /// A newer server than this image's has opened the data.
    Downgrade,
    Other,
}

impl Failure {
    pub fn other(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Other, message: message.into() }
    }
}
