//! Takes the member's state, its volume and its server's statistics, and gives the agent's /metrics.

use std::time::{Duration, Instant};

use axum::response::Response;
use chrono::Utc;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use super::volume::Space;
use super::{Options, Shared};
use crate::engine::statistics;
use crate::engine::streams::Readings;
use crate::metrics::{Metric, Samples};
use crate::protocol::{MemberState, Role, ServerState};
use crate::util::lock;

/// Anyone may ask, and that must cost the server little.
const FRESH_FOR: Duration = Duration::from_secs(1);

const INFO: Metric = Metric("version_info", "The engine and the server's version");
const PRIMARY: Metric = Metric("primary", "1 on the primary, and 0 on a replica");
const SERVING: Metric = Metric("serving", "1 if it admits clients");
const EPOCH: Metric = Metric("epoch", "The epoch of its assignment");
const STREAMING: Metric = Metric("replication_streaming", "On a replica: 1 if it receives the primary's log");
const STALLED: Metric = Metric("commits_stalled", "On the primary: 1 if no commit gets through");
const DISK_USED: Metric = Metric("disk_used_bytes", "What is used of the volume");
const DISK_FREE: Metric = Metric("disk_free_bytes", "What the server can still use of the volume");
const ARCHIVE_DELAY: Metric =
    Metric("archive_delay_seconds", "The time since the moment up to which every commit is in the store");
const WINDOW_FROM: Metric =
    Metric("recovery_window_from_timestamp_seconds", "The earliest moment that can be restored");
const WINDOW_TO: Metric = Metric("recovery_window_to_timestamp_seconds", "The latest moment that can be restored");

const STREAM_LAG: Metric =
    Metric("stream_lag_seconds", "On the primary: the time since a change stream's consumer last had all");

const STANDBY_LAG: Metric =
    Metric("standby_lag_seconds", "On a standby's member: the time since the moment up to which it has every commit");

pub struct Exporter {
    options: Options,
    last: Mutex<Option<(Instant, Samples)>>,
}

impl Exporter {
    pub fn new(options: Options) -> Self {
        Self { options, last: Mutex::default() }
    }

    pub async fn scrape(&self, shared: &Shared) -> Response {
        let mut last = self.last.lock().await;
        let (_, samples) = match &*last {
            Some(known) if known.0.elapsed() < FRESH_FOR => known,
            _ => {
                let state = shared.state.borrow().clone();
                let streams = lock(&shared.streams).clone();
                let samples = self.read(&state, streams).await;
                last.insert((Instant::now(), samples))
            }
        };
        samples.clone().page("database", &Registry::default())
    }

    async fn read(&self, state: &MemberState, streams: Readings) -> Samples {
        let (options, mut samples) = (&self.options, Samples::default());
        samples.label_with(&[("database", options.pod_parts().unwrap_or_default().0)]);
        samples.add(INFO, &[("engine", options.engine.profile().name), ("version", &state.version)], 1);
        let leads = matches!(state.role, Role::Primary { .. });
        samples.add(PRIMARY, &[], leads);
        samples.add(SERVING, &[], state.open && state.server == ServerState::Running);
        samples.add(EPOCH, &[], state.stamp().unwrap_or_default().epoch.0);
        if leads {
            samples.add(STALLED, &[], state.is_stalled());
            for (name, caught_up) in streams.iter().filter_map(|(name, reading)| Some((name, reading.caught_up?))) {
                samples.add(STREAM_LAG, &[("stream", name)], caught_up.elapsed().as_secs_f64());
            }
        } else if let Some(standby) = &state.standby {
            let lag = standby.holding.as_ref().map(|holding| (Utc::now() - holding.until).as_seconds_f64());
            lag.into_iter().for_each(|lag| samples.add(STANDBY_LAG, &[], lag));
        } else {
            samples.add(STREAMING, &[], state.is_streaming());
        }
        if let Ok(space) = Space::of(&options.paths) {
            samples.add(DISK_USED, &[], space.used as f64);
            samples.add(DISK_FREE, &[], space.free as f64);
        }
        if let Some(time) = state.archive.as_ref().and_then(|archive| archive.caught_up) {
            samples.add(ARCHIVE_DELAY, &[], (Utc::now() - time).as_seconds_f64());
        }
        if let Some(window) = state.archive.as_ref().and_then(|archive| archive.window) {
            samples.add(WINDOW_FROM, &[], window.from.timestamp() as f64);
            samples.add(WINDOW_TO, &[], window.to.timestamp() as f64);
        }
        let is_started = matches!(state.server, ServerState::Running | ServerState::Unresponsive);
        statistics::read(options.engine, &options.paths, is_started, &mut samples).await;
        samples
    }
}
