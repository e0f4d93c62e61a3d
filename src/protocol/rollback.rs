//! Tells when a primary's volume was replaced by an older copy of itself.
//!
//! Such a member has its old id, so nothing else gives it away. But each marker has a time, and an agent that starts
//! notes the stretch between the last marker in its data and the present. A replica that holds a marker which this
//! primary wrote in that stretch holds commits that the primary has lost.

use super::{Beat, Epoch, Gap, MemberState, Record};

/// The gap of `member` that holds the marker of this epoch and time, if it wrote that marker and has lost it.
pub fn lost_by(member: &MemberState, record: &Record, epoch: Epoch, beat: Beat) -> Option<Gap> {
    record.primary_of(epoch).filter(|writer| *writer == member.id)?;
    member.gaps.iter().copied().find(|gap| gap.after < beat && beat < gap.before)
}
