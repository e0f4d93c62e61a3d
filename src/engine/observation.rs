//! What a server tells its agent.

use crate::protocol::{Beat, GtidSet, Position, Stamp};

/// What a running server shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub marker: Option<Stamp>,
    /// The marker's time, and the present on the same scale.
    pub beat: Beat,
    pub clock: Beat,
    pub streaming: bool,
    /// It was told to follow, and has stopped trying.
    pub gave_up: bool,
    /// It can't go on from its own data: the logs that it needs are gone, or they don't apply.
    pub broken: bool,
    /// It changes while log arrives. Only if one large transaction can hold up the commits behind it.
    pub received: u64,
    /// How many replicas are connected that may acknowledge. Only if waiting commits block replicas.
    pub acknowledgers: u8,
    /// It is applying log that it has received. Only if that can keep it from receiving more.
    pub has_backlog: bool,
    /// It grows when a primary begins and when it ends to rebuild indexes in another order.
    pub index_rebuilds: u32,
}

/// Where the data of a server ends that has stopped receiving.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fence {
    pub position: Position,
    /// What it has logged by itself as a replica. The position leaves that out.
    pub strays: GtidSet,
}

/// Why a primary's marker is late.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delay {
    /// A client's lock or a large transaction holds it up, which a failover wouldn't cure.
    pub will_pass: bool,
    /// A clone or a login waits behind commits that wait.
    pub keeps_replicas_out: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Archiving {
    Off,
    /// With how far it has got, if that is known.
    On(Option<Position>),
}

/// The server runs on this machine, and so on this clock.
pub(super) fn clock() -> Beat {
    Beat(chrono::Utc::now().timestamp_micros())
}
