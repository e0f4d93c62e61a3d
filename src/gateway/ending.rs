//! Why a session ends, and why one can't be moved. Clients are shown these texts.

use bytes::Bytes;

pub type Result<T, E = Ending> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Ending {
    #[error("the client has left")]
    ClientLeft,
    #[error("the gateway lost its connection to the server; a commit that was under way may or may not have succeeded")]
    ServerLost,
    #[error("the gateway closed this session, since its server is being replaced and {0}; connect again")]
    Immovable(Obstacle),
    #[error(
        "the gateway closed this session, since its server is being replaced and its transaction outlasted \
         spec.gateway.drainSeconds; a commit that was under way may or may not have succeeded"
    )]
    Unfinished,
    #[error("the gateway found no server that admits clients in time; nothing was sent, so try again")]
    NoServer,
    #[error(
        "all connections of the gateway's pool stayed busy; nothing was sent, so try again, or raise spec.gateway.poolSize"
    )]
    PoolBusy,
    #[error("the gateway closed this session, since it couldn't be restored on another connection: {0}")]
    NotRestored(String),
    #[error("this gateway is stopping; connect again")]
    Stopping,
    #[error("the statement was cancelled while it waited in the gateway; nothing was sent, so connect again")]
    Cancelled,
    #[error("the session was killed")]
    Killed,
    #[error("the gateway has as many clients as spec.gateway.maxClients allows")]
    Full,
    #[error("the login was refused")]
    WrongPassword,
    #[error("{0}")]
    Denied(&'static str),
    /// It holds the server's own message, as it was sent.
    #[error("the server refused the login")]
    Refused(Bytes),
    #[error("the gateway can't follow the protocol: {0}")]
    Violation(&'static str),
}

impl Ending {
    /// For the metrics and the event. `None` where a direct connection would have ended too.
    pub fn reason(&self) -> Option<&'static str> {
        Some(match self {
            Self::ServerLost => "serverLost",
            Self::Immovable(obstacle) => obstacle.reason(),
            Self::Unfinished => "longTransaction",
            Self::NoServer => "noServer",
            Self::PoolBusy => "poolBusy",
            Self::NotRestored(_) => "notRestored",
            Self::Stopping => "gatewayStopped",
            Self::Violation(_) => "protocol",
            Self::ClientLeft
            | Self::Cancelled
            | Self::Killed
            | Self::Full
            | Self::WrongPassword
            | Self::Denied(_)
            | Self::Refused(_) => {
                return None;
            }
        })
    }
}

/// What binds a session to its server connection. Taking a lock or listening again elsewhere would hide a gap.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has temporary tables or other temporary objects")]
    Temporary,
    #[error("it holds a lock beyond its transaction")]
    Lock,
    #[error("it has an open cursor")]
    Cursor,
    #[error("it listens for notifications")]
    Listening,
    #[error("it may have changed a setting whose name the gateway can't tell")]
    UnknownSetting,
    #[error("it has state that only its server knows")]
    Other,
    #[error("its server wouldn't describe it")]
    Undescribed,
}

impl Obstacle {
    fn reason(self) -> &'static str {
        match self {
            Self::Temporary => "temporaryObjects",
            Self::Lock => "lock",
            Self::Cursor => "cursor",
            Self::Listening => "listening",
            Self::UnknownSetting => "unknownSetting",
            Self::Other => "otherState",
            Self::Undescribed => "undescribed",
        }
    }

    /// Whether applications often have it for a moment only, so that it is worth a short wait.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Temporary | Self::Lock | Self::Cursor | Self::Other)
    }
}

/// Why a server didn't let the gateway in.
pub enum Refusal {
    /// It is starting, stopping or gone. Another attempt may succeed.
    Closed,
    WrongPassword(Bytes),
    Other(Bytes),
}

impl From<Ending> for Refusal {
    fn from(_: Ending) -> Self {
        Self::Closed
    }
}

impl From<std::io::Error> for Refusal {
    fn from(_: std::io::Error) -> Self {
        Self::Closed
    }
}
