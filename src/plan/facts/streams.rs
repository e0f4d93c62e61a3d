//! Takes what the members say of the change streams, and gives each one's status.

use crate::api::{ChangeStreamStatus, DatabaseStatus, Desired, Engine, Problem, Reason, StreamProgress};
use crate::plan::replication::Cluster;
use crate::protocol::{Stream, StreamState};

pub fn of(desired: &Desired, stored: &DatabaseStatus, cluster: &Cluster) -> Vec<ChangeStreamStatus> {
    let record = cluster.trusted_record();
    let primary = record.and_then(|record| cluster.acting_primary(record));
    let status = |stream: &Stream| {
        let known = stored.change_streams.iter().find(|known| known.name == stream.name);
        let state = match primary.and_then(|primary| primary.streams.get(&stream.name)) {
            Some(StreamState::Idle) => StreamProgress::Idle,
            Some(StreamState::Active) => StreamProgress::Active,
            Some(StreamState::Lost) => StreamProgress::Lost,
            _ => known.map_or(StreamProgress::Pending, |known| known.state),
        };
        let serving =
            cluster.members.keys().filter_map(|ordinal| cluster.answering(*ordinal)).filter(|member| member.open);
        let mut replicas = serving.filter(|member| primary.is_none_or(|primary| primary.id != member.id));
        let is_there = matches!(state, StreamProgress::Idle | StreamProgress::Active);
        ChangeStreamStatus {
            name: stream.name.clone(),
            secret_name: desired.names.stream_secret(&stream.name),
            state,
            protected: is_there
                && replicas.all(|member| member.streams.get(&stream.name) == Some(&StreamState::Covered)),
        }
    };
    desired.streams.iter().map(status).collect()
}

pub fn problem(engine: Engine, stream: &ChangeStreamStatus) -> Option<Problem> {
    let cure = match engine {
        Engine::Postgresql => "remove the entry, add it again, and have its consumer take a new snapshot",
        Engine::Mysql => "have its consumer take a new snapshot",
    };
    let message = format!("spec.changeStreams[{}]: changes that its consumer hasn't had are gone; {cure}", stream.name);
    (stream.state == StreamProgress::Lost).then(|| Problem::new(Reason::StreamLost, message))
}
