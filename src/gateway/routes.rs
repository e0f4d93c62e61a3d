//! Takes what the agents say, and gives where a session is to go, and whether it may stay where it is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::protocol::MemberRoute;

/// An election ends the replicas' queries, so readers wait for its end too. If it drags on, they go on all the same.
const READERS_WAIT: Duration = Duration::from_secs(10);
const DESERTED_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Primary,
    Replica,
}

/// What is to become of a session that is attached to a member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Stay,
    /// A reader is on the primary, and there is a replica for it now. It moves if it can.
    MoveOn,
    /// The member is about to end its sessions. It has said so at that time.
    Drain(Instant),
    /// Another member is the primary.
    Gone,
}

#[derive(Default)]
pub struct Routes {
    members: BTreeMap<IpAddr, Heard>,
    /// When a primary that was draining was last heard, until another opens.
    handover: Option<Instant>,
    all_silent_since: Option<Instant>,
    /// The version of the last primary.
    pub version: Option<String>,
}

struct Heard {
    route: MemberRoute,
    draining_since: Option<Instant>,
}

impl Heard {
    fn admits(&self) -> bool {
        self.route.is_open && self.route.drain.is_none()
    }
}

impl Routes {
    /// Gives whether that is news.
    pub fn set(&mut self, member: IpAddr, route: Option<MemberRoute>, now: Instant) -> bool {
        if self.of(member) == route.as_ref() {
            return false;
        }
        let was_draining = self.is_primary_draining();
        let former = self.members.remove(&member).and_then(|heard| heard.draining_since);
        if let Some(route) = route {
            let draining_since = route.drain.map(|_| former.unwrap_or(now));
            self.members.insert(member, Heard { route, draining_since });
        }
        self.handover = match self.primary() {
            Some((_, primary)) if primary.admits() => None,
            _ if was_draining || self.is_primary_draining() => Some(now),
            _ => self.handover,
        };
        let open = self.primary().map(|(_, primary)| primary).or(self.members.values().find(|heard| heard.admits()));
        self.version = open.map(|heard| heard.route.version.clone()).or(self.version.take());
        self.all_silent_since = self.members.is_empty().then_some(now);
        true
    }

    pub fn of(&self, member: IpAddr) -> Option<&MemberRoute> {
        self.members.get(&member).map(|heard| &heard.route)
    }

    /// A primary that was cut off still says that it is open, so only the newest epoch counts.
    fn primary(&self) -> Option<(IpAddr, &Heard)> {
        let open = || self.members.iter().filter(|(_, heard)| heard.route.is_open);
        let epoch = open().map(|(_, heard)| heard.route.epoch).max()?;
        open().find(|(_, heard)| heard.route.is_primary && heard.route.epoch == epoch).map(|(at, heard)| (*at, heard))
    }

    pub fn is_primary_draining(&self) -> bool {
        self.primary().is_some_and(|(_, primary)| primary.route.drain.is_some())
    }

    fn replicas(&self) -> impl Iterator<Item = IpAddr> {
        self.members.iter().filter(|(_, heard)| heard.admits() && !heard.route.is_primary).map(|(at, _)| *at)
    }

    /// `None` while sessions have to wait. `turn` spreads readers over the replicas.
    pub fn pick(&self, wanted: Wanted, turn: usize, now: Instant) -> Option<IpAddr> {
        let primary = self.primary().filter(|(_, primary)| primary.admits()).map(|(at, _)| at);
        let is_held = self.is_primary_draining() || self.handover.is_some_and(|since| now < since + READERS_WAIT);
        match wanted {
            Wanted::Primary => primary,
            Wanted::Replica if is_held => None,
            Wanted::Replica => self.replicas().nth(turn % self.replicas().count().max(1)).or(primary),
        }
    }

    pub fn verdict(&self, wanted: Wanted, member: IpAddr) -> Verdict {
        let primary = self.primary();
        let of_primary = primary.and_then(|(_, primary)| primary.draining_since);
        let own = self.members.get(&member).and_then(|heard| heard.draining_since);
        match (wanted, primary.map(|(at, _)| at == member), of_primary.or(own)) {
            (Wanted::Primary, Some(false), _) => Verdict::Gone,
            (_, _, Some(since)) => Verdict::Drain(since),
            (Wanted::Replica, Some(true), _) if self.replicas().next().is_some() => Verdict::MoveOn,
            _ => Verdict::Stay,
        }
    }

    /// Whether a connection to that member is worth keeping for the next session.
    pub fn leads_to(&self, wanted: Wanted, member: IpAddr) -> bool {
        let is_fit = |heard: &Heard| heard.admits() && (wanted == Wanted::Replica || heard.route.is_primary);
        self.members.get(&member).is_some_and(is_fit) && self.verdict(wanted, member) == Verdict::Stay
    }

    pub fn is_deserted(&self) -> bool {
        self.all_silent_since.is_some_and(|since| since.elapsed() >= DESERTED_AFTER)
    }

    pub fn member_addresses(&self) -> BTreeSet<IpAddr> {
        let told = self.members.values().flat_map(|heard| &heard.route.members);
        self.members.keys().chain(told).copied().collect()
    }

    pub fn gateway_addresses(&self) -> BTreeSet<IpAddr> {
        self.members.values().flat_map(|heard| &heard.route.gateways).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Wanted::{Primary, Replica};
    use super::*;
    use crate::protocol::Epoch;

    const MEMBERS: [IpAddr; 3] = [at(1), at(2), at(3)];

    const fn at(number: u8) -> IpAddr {
        IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, number))
    }

    fn open(epoch: u32, is_primary: bool) -> MemberRoute {
        MemberRoute { epoch: Epoch(epoch), is_primary, is_open: true, ..MemberRoute::default() }
    }

    fn healthy(now: Instant) -> Routes {
        let mut routes = Routes::default();
        for member in MEMBERS {
            routes.set(member, Some(open(1, member == MEMBERS[0])), now);
        }
        routes
    }

    #[test]
    fn a_replaced_primary_gets_nobody_whatever_it_says() {
        let ([old, new, _], now) = (MEMBERS, Instant::now());
        let mut routes = healthy(now);
        routes.set(new, Some(open(2, false)), now);
        assert_eq!((routes.pick(Primary, 0, now), routes.pick(Replica, 0, now)), (None, Some(new)));
        routes.set(new, Some(open(2, true)), now);
        assert_eq!((routes.pick(Primary, 0, now), routes.verdict(Primary, old)), (Some(new), Verdict::Gone));
        assert!(!routes.leads_to(Primary, old));
    }

    #[test]
    fn a_handover_holds_readers_too_but_not_for_ever() {
        let ([old, new, other], now) = (MEMBERS, Instant::now());
        let mut routes = healthy(now);
        routes.set(old, Some(MemberRoute { drain: Some(7), ..open(1, true) }), now);
        assert_eq!([routes.verdict(Primary, old), routes.verdict(Replica, other)], [Verdict::Drain(now); 2]);
        routes.set(old, None, now);
        assert_eq!((routes.pick(Replica, 0, now), routes.pick(Replica, 0, now + READERS_WAIT)), (None, Some(new)));
        routes.set(new, Some(open(2, true)), now);
        assert_eq!(routes.pick(Replica, 0, now), Some(other));
    }

    #[test]
    fn readers_leave_a_replica_that_drains_and_return_from_the_primary() {
        let ([primary, leaving, other], now) = (MEMBERS, Instant::now());
        let mut routes = healthy(now);
        routes.set(other, None, now);
        routes.set(leaving, Some(MemberRoute { drain: Some(7), ..open(1, false) }), now);
        assert_eq!(
            (routes.verdict(Replica, leaving), routes.verdict(Primary, primary)),
            (Verdict::Drain(now), Verdict::Stay)
        );
        assert_eq!((routes.pick(Replica, 5, now), routes.verdict(Replica, primary)), (Some(primary), Verdict::Stay));
        routes.set(other, Some(open(1, false)), now);
        assert_eq!(routes.verdict(Replica, primary), Verdict::MoveOn);
    }
}
