//! Tells when a primary's volume was replaced by an older copy of itself.
//!
//! Such a member has its old id, so nothing else gives it away. But each marker has a time, and an agent that starts
//! notes the stretch between the last marker in its data and the present. A replica that holds a marker which this
//! primary wrote in that stretch holds commits that the primary has lost.

use serde::{Deserialize, Serialize};

use super::{Epoch, MemberState, Record};

/// When a marker was written, in microseconds on its primary's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Beat(pub i64);

/// A time in which, as far as its own data shows, a member wrote no marker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub after: Beat,
    pub before: Beat,
    /// It has had a commit acknowledged since, so it can no longer be given up without a loss.
    pub served: bool,
}

/// The gap of `member` that holds the marker of this epoch and time, if it wrote that marker and has lost it.
pub fn lost_by(member: &MemberState, record: &Record, epoch: Epoch, beat: Beat) -> Option<Gap> {
    record.primary_of(epoch).filter(|writer| *writer == member.id)?;
    member.gaps.iter().copied().find(|gap| gap.after < beat && beat < gap.before)
}
