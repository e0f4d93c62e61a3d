//! What the machine says of its member.

use std::time::Duration;

use super::member::Stage;
use super::{MemberMachine, Surroundings};
use crate::protocol::{Capability, DataState, GtidSet, MemberState, Quorum, Role, ServerState};

/// One failure may be chance. This many in a row are reported.
const FAILURES_REPORTED: u32 = 3;
const SET_ASIDE: &str = "it holds commits that the primary lost when its volume was rolled back, and the primary has \
                         served since; save what you need from this member, then delete its claim and pod";

impl MemberMachine {
    /// The configuration, and what child processes and tasks report, are left for those who look after them.
    pub fn state(&self, around: &Surroundings) -> MemberState {
        let (volume, role) = (&self.volume, self.role(around.now));
        let is_fenced = matches!(role, Role::Fenced { .. });
        let has_other_primary = self.primary_to_watch().is_some();
        MemberState {
            id: volume.id,
            capabilities: Capability::all(),
            has_data: volume.has_data,
            record: self.record().cloned(),
            server: self.server,
            role,
            marker: if self.may_be_writable() { self.primary.marked } else { self.seen.marker },
            open: self.open,
            leaving: self.leaving.is_some(),
            version: self.version.clone(),
            problem: self.problem(),
            primary_silent: has_other_primary && self.misses_primary(around),
            archive: None,
            restore: None,
            joined: self.replica.joined.filter(|_| matches!(self.stage, Stage::Following { .. })),
            configuration: None,
            disk: self.disk,
            strays: if is_fenced { self.replica.strays.clone() } else { GtidSet::default() },
            beat: self.last_mark.map(|(_, beat)| beat).filter(|_| is_fenced || self.may_be_writable()),
            gaps: volume.gaps.clone(),
            stale: has_other_primary && !self.open && self.has_old_rows(around.now),
            data: DataState {
                series: volume.format.series.clone(),
                needs_copy: self.needs_copy(),
                changed_collations: self.changed_collations.clone(),
                could_rebuild: self.could_rebuild && self.changed_collations.is_some(),
            },
            donor: self.replica.donor,
            upgrade: self.upgrade_progress(),
            import: None,
            standby: None,
            streams: Default::default(),
            gateways: Default::default(),
        }
    }

    fn needs_copy(&self) -> bool {
        let Some(record) = self.record().filter(|_| self.primary_to_watch().is_some()) else { return false };
        let has_diverged = matches!(self.stage, Stage::Fenced(head) if !record.continues(head));
        !self.volume.has_data || has_diverged || self.cannot_go_on(record)
    }

    fn role(&self, now: Duration) -> Role {
        match &self.stage {
            _ if self.is_set_aside() => Role::None,
            Stage::Fenced(head) => Role::Fenced { head: *head },
            Stage::Following { epoch, .. } if self.is_in_epoch(*epoch) => {
                Role::Replica { streaming: self.seen.streaming }
            }
            Stage::Leading { epoch, quorum } if self.is_in_epoch(*epoch) && self.has_noted_gap => {
                // No marker can be begun while an action runs, and one that hangs has its own timeout.
                let now = self.acting_since.unwrap_or(now);
                let quiet = now.saturating_sub(self.primary.last_commit.max(self.primary.last_excused));
                Role::Primary {
                    followers: quorum.as_ref().map(Quorum::followers).unwrap_or_default(),
                    stalled: self.settings().is_some_and(|settings| quiet >= settings.stall_timeout()),
                }
            }
            _ => Role::None,
        }
    }

    fn problem(&self) -> Option<String> {
        let failure = self.retries.problem.as_ref().filter(|_| self.retries.failures >= FAILURES_REPORTED);
        if self.is_set_aside() { Some(SET_ASIDE.into()) } else { failure.cloned() }
    }

    fn misses_primary(&self, around: &Surroundings) -> bool {
        // A server that has just started has had no chance to reach the primary.
        let uptime = (self.server == ServerState::Running).then(|| around.now.saturating_sub(self.running_since));
        // A primary is working if its commits wait while it sends one large transaction, or while we apply others. But
        // our backlog says nothing for a server that doesn't even answer its own agent.
        let stalled = around.primary.as_ref().filter(|(_, primary)| primary.is_stalled());
        let lull = stalled.map(|(_, primary)| {
            let backlog = (primary.server == ServerState::Running).then_some(self.replica.last_backlog);
            around.now.saturating_sub(self.replica.last_received.max(backlog.unwrap_or_default()))
        });
        let silence = [uptime, lull].into_iter().flatten().fold(around.primary_silence, Duration::min);
        self.settings().is_some_and(|settings| silence >= settings.failover_timeout())
    }

    /// One that has never caught up is still joining.
    fn has_old_rows(&self, now: Duration) -> bool {
        let age = self.replica.freshness.age(now);
        age != Duration::MAX && self.settings().is_some_and(|settings| age > settings.max_lag() / 2)
    }
}
