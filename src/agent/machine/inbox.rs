//! Takes what the operator and the other members say, and when, and gives what may be concluded from it now.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::protocol::{Assignment, MemberId, MemberState, Ordinal, ServerState, Settings, StandbyStep};
use crate::tls::Holder;

/// All times are since the agent started.
#[derive(Clone, Debug, Default)]
pub struct Inbox {
    offered: Option<Arc<Assignment>>,
    lacks_primary: bool,
    donors: Vec<Ordinal>,
    /// Who is connected to this agent, and when each was last heard.
    listeners: BTreeMap<u64, (Holder, Duration)>,
    /// When an operator pod was last heard that gives orders, as only the leading one does.
    last_led: Duration,
    primary: Option<(IpAddr, Arc<MemberState>)>,
    primary_last_working: Duration,
    told_to_stop: bool,
    has_cut_over: bool,
    standby_step: StandbyStep,
}

/// What the agent knows of the others at one moment.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub now: Duration,
    /// The newest assignment that has arrived. It counts only once it is stored.
    pub offered: Option<Arc<Assignment>>,
    /// What answers where the primary is supposed to be.
    pub primary: Option<(IpAddr, Arc<MemberState>)>,
    /// The time since a working primary was last heard from.
    pub primary_silence: Duration,
    pub hears_operator: bool,
    /// The operator says that no member can commit.
    pub lacks_primary: bool,
    /// See `Orders::donors`.
    pub donors: Vec<Ordinal>,
    /// How many other members are listening to this one, without the readers.
    pub listeners: u8,
    pub told_to_stop: bool,
    /// This member's importer has seen the point of no return acknowledged.
    pub has_cut_over: bool,
    /// What the program says that follows a standby's source.
    pub standby_step: StandbyStep,
}

impl Inbox {
    pub fn take_orders(&mut self, assignment: Option<Arc<Assignment>>, lacks_primary: bool) {
        self.lacks_primary = lacks_primary;
        // An operator that has lost its lease may still be talking, and must not displace its successor's word.
        let is_newest = |new: &Arc<Assignment>| {
            self.offered
                .as_ref()
                .is_none_or(|old| old.record.history != new.record.history || old.record.stamp() <= new.record.stamp())
        };
        if let Some(new) = assignment.filter(is_newest) {
            self.offered = Some(new);
        }
    }

    pub fn hear_of_donors(&mut self, donors: Vec<Ordinal>) {
        self.donors = donors;
    }

    pub fn offered(&self) -> Option<&Assignment> {
        self.offered.as_deref()
    }

    pub fn tell_to_stop(&mut self) {
        self.told_to_stop = true;
    }

    pub fn hear_of_cutover(&mut self) {
        self.has_cut_over = true;
    }

    pub fn hear_of_source(&mut self, step: StandbyStep) {
        self.standby_step = step;
    }

    /// A line has arrived on one of the connections to this agent.
    pub fn heard_listener(&mut self, connection: u64, holder: Holder, gives_orders: bool, now: Duration) {
        self.listeners.insert(connection, (holder, now));
        if gives_orders {
            self.last_led = now;
        }
    }

    pub fn lost_listener(&mut self, connection: u64) {
        self.listeners.remove(&connection);
    }

    /// Another primary is to be watched, and gets its full time to be heard.
    pub fn restart_primary_watch(&mut self, now: Duration) {
        (self.primary, self.primary_last_working) = (None, now);
    }

    /// A line has arrived from where the primary should be, with `news` unless it is a heartbeat. Gives whether the
    /// `expected` member is there, as far as is known.
    pub fn heard_primary(
        &mut self,
        expected: MemberId,
        news: Option<(IpAddr, Arc<MemberState>)>,
        now: Duration,
    ) -> bool {
        self.primary = news.or(self.primary.take());
        let Some((_, state)) = &self.primary else { return true };
        if state.id == expected && state.server == ServerState::Running && !state.is_stalled() {
            self.primary_last_working = now;
        }
        state.id == expected
    }

    pub fn lost_primary(&mut self) {
        self.primary = None;
    }

    /// `settings` are those of the stored assignment.
    pub fn surroundings(&self, settings: Option<&Settings>, now: Duration) -> Surroundings {
        let timeout = settings.map_or(Duration::MAX, Settings::failover_timeout);
        let heard = |holder| {
            let connected = self.listeners.values().filter(|(connected, _)| *connected == holder);
            connected.filter(|(_, at)| now.saturating_sub(*at) < timeout).count()
        };
        // A standby operator counts only while it may be about to lead. Otherwise one that is cut off together with a
        // primary would keep that open after it was replaced. A member that is leaving waits for any pod, since a new
        // leader of many Databases may not have come to this one yet.
        let takeover = settings.map_or(Duration::MAX, Settings::stall_timeout);
        let is_led = self.told_to_stop || now.saturating_sub(self.last_led) < takeover;
        Surroundings {
            now,
            offered: self.offered.clone(),
            primary: self.primary.clone(),
            primary_silence: now.saturating_sub(self.primary_last_working),
            hears_operator: is_led && heard(Holder::Operator) > 0,
            lacks_primary: self.lacks_primary,
            donors: self.donors.clone(),
            listeners: heard(Holder::Member).try_into().unwrap_or(u8::MAX),
            told_to_stop: self.told_to_stop,
            has_cut_over: self.has_cut_over,
            standby_step: self.standby_step,
        }
    }
}
