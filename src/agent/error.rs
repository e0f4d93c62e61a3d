//! Why the agent, or one of its actions, failed.

use super::machine::{Failure, FailureKind};
use crate::engine;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Engine(#[from] engine::Error),
    #[error("{0}")]
    Tls(#[from] crate::tls::Error),
    #[error("the pod's name must end in its number, as in my-db-0")]
    PodName,
    #[error("this member has no assignment")]
    Unassigned,
    #[error("this engine can't rewind")]
    CannotRewind,
    #[error("another agent is using this volume")]
    VolumeInUse,
    #[error("member.json on the volume is damaged ({0}); if other members hold the data, delete this claim and pod")]
    MemberFile(serde_json::Error),
    #[error("the volume is of format {0}, which needs a newer operator")]
    NewerFormat(u32),
    #[error("the data is of {data}, and the image is {image}; set spec.version and spec.image back")]
    OtherSeries { data: String, image: String },
    #[error("version {data} has opened the data, and {image} can't follow it; set spec.version and spec.image back")]
    Downgrade { data: String, image: String },
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Engine(engine::Error::Stuck) => FailureKind::Stuck,
            Error::Downgrade { .. } => FailureKind::Downgrade,
            _ => FailureKind::Other,
        };
        Self { kind, message: error.to_string() }
    }
}
