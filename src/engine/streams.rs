//! What change streams need of an engine. `agent::streams` calls it beside the agent's other work.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use futures::future::BoxFuture;

use super::Result;
use crate::protocol::{Stream, StreamState};

/// The kind of our notes on streams.
pub(super) const NOTE_KIND: &str = "stream";

pub struct Wanted {
    pub streams: Vec<Stream>,
    /// A restored Database has its source's notes, and streams of its own.
    pub history: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub state: StreamState,
    /// On the primary: the consumer has had all that was logged by then.
    pub caught_up: Option<Instant>,
}

impl From<StreamState> for Reading {
    fn from(state: StreamState) -> Self {
        Self { state, caught_up: None }
    }
}

/// By the streams' names.
pub type Readings = BTreeMap<String, Reading>;

/// It may be dropped in the middle of a call, and a new one goes on.
pub trait Keeper: Send {
    /// Makes the streams that are new, and removes those that are no longer wanted.
    fn lead<'a>(&'a mut self, wanted: &'a Wanted) -> BoxFuture<'a, Result<Readings>>;
    /// Keeps a replica able to go on with the primary's streams.
    fn follow<'a>(&'a mut self, wanted: &'a Wanted, primary: IpAddr) -> BoxFuture<'a, Result<Readings>>;
    /// Returns once no failover could discard anything that the server has sent so far. Fails unless it is a primary.
    fn await_quorum(&mut self) -> BoxFuture<'_, Result<()>>;
}
