//! Looks after the change streams in the member's present role, beside the agent's other work.

mod gate;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Options, Shared};
use crate::engine::stream_keeper;
use crate::engine::streams::{Readings, Wanted};
use crate::protocol::{Epoch, Stream, StreamState};
use crate::util::{Task, lock};

const EVERY: Duration = Duration::from_secs(1);
/// A replica whose start couldn't get its slots asks for no other start before this has passed.
const REFETCH_AFTER: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Duty {
    pub streams: Vec<Stream>,
    pub history: String,
    pub epoch: Epoch,
    /// `None` on the primary itself.
    pub primary: Option<IpAddr>,
}

/// Works until it is dropped. The consumers' connections end with it.
pub struct Tending {
    pub duty: Duty,
    _task: Task,
}

impl Tending {
    pub fn start(shared: Arc<Shared>, options: Options, duty: Duty) -> Self {
        Self { duty: duty.clone(), _task: Task::spawn(tend(shared, options, duty)) }
    }
}

async fn tend(shared: Arc<Shared>, options: Options, Duty { streams, history, primary, .. }: Duty) {
    let (mut keeper, wanted) = (stream_keeper(options.engine, options.paths.clone()), Wanted { streams, history });
    let (mut gate, mut last_failure) = (None, String::new());
    loop {
        let read = match primary {
            Some(primary) => keeper.follow(&wanted, primary).await,
            None => keeper.lead(&wanted).await,
        };
        match read {
            Ok(readings) => {
                publish(&shared, readings);
                if wanted.streams.is_empty() {
                    return;
                }
                // Only now, since a consumer that finds no slot may make one, and so hide that the stream was lost.
                if primary.is_none() {
                    gate.get_or_insert_with(|| Task::spawn(gate::serve(options.clone())));
                }
            }
            Err(error) if error.to_string() == last_failure => {}
            Err(error) => {
                last_failure = error.to_string();
                tracing::warn!("can't look after the change streams: {error}");
            }
        }
        tokio::time::sleep(EVERY).await;
    }
}

fn publish(shared: &Shared, readings: Readings) {
    let has_just_failed = lock(&shared.failed_stream_fetch).is_some_and(|at| shared.now() < at + REFETCH_AFTER);
    let shown =
        |state| if state == StreamState::NeedsRestart && has_just_failed { StreamState::Uncovered } else { state };
    let states = readings.iter().map(|(name, reading)| (name.clone(), shown(reading.state))).collect();
    shared.state.send_if_modified(|member| std::mem::replace(&mut member.streams, states) != member.streams);
    *lock(&shared.streams) = readings;
}
