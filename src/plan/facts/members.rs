//! Takes the pods, the claims and what the agents say, and gives the members as replication sees them.

use std::collections::BTreeSet;

use super::template::Template;
use super::tls_mode::TlsFacts;
use super::{claims, pod_trouble, requests, restore, standby, version};
use crate::api::extensions::libraries_to_preload;
use crate::api::names::{FORCE_PROMOTE_ANNOTATION, SWITCHOVER_ANNOTATION};
use crate::api::{BucketSpec, DatabaseStatus, Desired, Engine};
use crate::plan::Snapshot;
use crate::plan::children::{is_deleted, is_older, is_ready, readiness};
use crate::plan::replication::{Cluster, Member};
use crate::protocol::{
    Capabilities, Capability, Configuration, Networks, Ordinal, Parameters, Record, Role, Settings, StreamState,
    digest, networks_digest,
};

/// Seconds. A pod that becomes ready uses up kube-proxy's one change a second, which the handover would wait for.
const SETTLING: i64 = 2;
/// Seconds after the last replica has returned for which a rollout waits for a gateway's long transactions to end.
const TRANSACTION_PATIENCE: i64 = 300;

/// The result is that of a Database which is awake, and asks for no upgrade or standby. `Facts::of` adds those, once they are known.
pub fn cluster(
    snapshot: &Snapshot,
    stored: &DatabaseStatus,
    parameters: &Parameters,
    template: Option<&Template>,
    tls: TlsFacts,
    wants_upgrade: bool,
) -> Cluster {
    let Snapshot { desired, children, database, .. } = snapshot;
    let claimed = children.data_claims().map(|(ordinal, _)| ordinal);
    // Scaling waits for the end of an upgrade, as a rollout does.
    let is_upgrading = version::stored_upgrade(desired, stored).is_some();
    let pinned = stored.replication.as_ref().filter(|record| is_upgrading && record.was_complete());
    let room_for_readers = stored.replication.as_ref().is_some_and(|it| it.requires.contains(&Capability::Readers));
    let most = if awaits_room(snapshot, stored, room_for_readers) { desired.most_voters } else { u8::MAX };
    let replicas = pinned.map_or(desired.replicas.min(most), |record| record.size);
    let ordinals: BTreeSet<_> = (0..replicas).chain(claimed).collect();
    let smallest_claim = children.data_claims().filter_map(|(_, claim)| claims::real_bytes(claim)).min();
    let settings = Settings {
        storage_bytes: smallest_claim.or(desired.storage_size.get().copied()).unwrap_or_default(),
        failover_timeout_ms: desired.failover_timeout.as_secs() * 1000,
        max_lag_seconds: desired.max_lag_seconds,
        parameters: parameters.clone(),
        libraries: libraries_to_preload(&desired.databases),
        networks: if desired.engine == Engine::Postgresql { desired.networks.clone() } else { Networks::new() },
        requires_tls: tls.is_required,
        accepts_collation_change: desired.accepts_collation_change,
        room_for_readers,
        awaits_handover: database.spec.standby.is_none()
            && stored.replication.as_ref().is_some_and(Record::follows_source),
        // An import would fill a stream with its whole copy.
        streams: if stored.replication.as_ref().map_or(database.spec.import.is_some(), |record| record.importing) {
            Vec::new()
        } else {
            desired.streams.clone()
        },
        ..Settings::default()
    };
    let mut needed = needed_capabilities(desired, stored, &settings);
    needed.extend(database.spec.standby.is_some().then_some(Capability::Standby));
    needed.extend(wants_upgrade.then_some(Capability::Upgrades));
    let member = |ordinal| {
        let member = member(snapshot, ordinal, &settings, template, &needed);
        (ordinal, Member { outdated: member.outdated && !is_upgrading, ..member })
    };
    let request = |annotation| requests::parse(database, &desired.names, annotation).and_then(Result::ok);
    Cluster {
        names: desired.names.clone(),
        uid: desired.uid.clone(),
        now: snapshot.now,
        engine: desired.engine,
        replicas,
        most_voters: desired.most_voters,
        wants_readers: desired.replicas > desired.most_voters,
        durability: desired.durability,
        record: stored.replication.clone(),
        members: ordinals.into_iter().map(member).collect(),
        settings,
        fresh_archive: snapshot.fresh_archive.clone(),
        beginning: restore::beginning(desired, stored),
        imports: database.spec.import.is_some(),
        site: standby::site(snapshot),
        standby: None,
        switchover_to: request(SWITCHOVER_ANNOTATION),
        force_promote: request(FORCE_PROMOTE_ANNOTATION),
        suspended: desired.paused,
        may_replace_pods: template.is_some_and(|template| template.is_in_force(children)),
        upgrade: None,
        has_recorded_images: false,
    }
}

/// Servers that were started by an earlier release take too few replicas, and are restarted before any reader is made.
fn awaits_room(snapshot: &Snapshot, stored: &DatabaseStatus, is_room_asked_for: bool) -> bool {
    let has_readers = snapshot.children.data_claims().any(|(ordinal, _)| ordinal >= snapshot.desired.most_voters);
    let mut configurations = snapshot.agents.values().filter_map(|agent| agent.state.as_ref()?.configuration.as_ref());
    let has_room = is_room_asked_for && configurations.all(|configuration| configuration.room_for_readers);
    stored.replication.is_some() && !has_readers && !has_room
}

/// A pod whose agent lacks one of these is replaced.
fn needed_capabilities(desired: &Desired, stored: &DatabaseStatus, settings: &Settings) -> Capabilities {
    let bucket = desired.backup.get().and_then(|backup| backup.spec.bucket());
    let needs = [
        (Capability::AdoptedArchive, stored.replication.as_ref().is_some_and(|record| record.adopted_as.is_some())),
        (Capability::Networks, !settings.networks.is_empty()),
        (Capability::Streams, !settings.streams.is_empty()),
        (Capability::Readers, desired.replicas > desired.most_voters),
        (Capability::Gateways, desired.gateway.is_some()),
        (Capability::OtherClouds, matches!(bucket, Some(BucketSpec::Gcs(_) | BucketSpec::Azure(_)))),
    ];
    needs.into_iter().filter_map(|(capability, is_needed)| is_needed.then_some(capability)).collect()
}

fn member(
    snapshot: &Snapshot,
    ordinal: Ordinal,
    settings: &Settings,
    template: Option<&Template>,
    needed: &Capabilities,
) -> Member {
    let (children, now) = (&snapshot.children, snapshot.now);
    let (contact, pod) = (snapshot.agents.get(&ordinal).cloned().unwrap_or_default(), children.pod(ordinal));
    let claim = children.claims.get(&children.names.claim(ordinal)).map(|claim| &**claim);
    let leads = contact.state.as_ref().is_some_and(|state| matches!(state.role, Role::Primary { .. }));
    let unfit = pod.and_then(|pod| match snapshot.node_trouble(pod) {
        // A primary's own agent says when it is time.
        _ if is_deleted(pod) => (!leads).then_some("its pod was told to stop"),
        node if node.is_cordoned => Some("its node is cordoned"),
        node if node.not_ready_since.is_some() && (!leads || node.has_outlasted_grace(now)) => {
            Some("its node is not ready")
        }
        _ => None,
    });
    let state = contact.state.as_ref().filter(|_| contact.connected);
    let configuration = state.and_then(|state| state.configuration.as_ref());
    let knows_networks = state.is_some_and(|state| state.capabilities.contains(&Capability::Networks));
    let knows_streams = state.is_some_and(|state| state.capabilities.contains(&Capability::Streams));
    let configuring = configuration.is_some_and(|configuration| {
        is_behind(configuration, settings)
            || (knows_streams && configuration.has_streams == settings.streams.is_empty())
            || (knows_networks && configuration.networks != networks_digest(&settings.networks))
    });
    let needs_restart = !configuring && configuration.is_some_and(|configuration| configuration.needs_restart);
    let ready_since = pod.and_then(readiness).and_then(|ready| ready.last_transition_time.as_ref());
    let has_just_returned = |(_, pod)| {
        let since = readiness(pod).and_then(|ready| ready.last_transition_time.as_ref());
        since.is_some() && !is_older(since, TRANSACTION_PATIENCE, now)
    };
    Member {
        awaits_transactions: state
            .is_some_and(|state| state.gateways.values().any(|gateway| gateway.has_long_transaction))
            && children.member_pods().any(has_just_returned),
        outdated: pod.is_some_and(|pod| {
            needs_restart
                || (!leads
                    && state
                        .is_some_and(|state| state.streams.values().any(|stream| *stream == StreamState::NeedsRestart)))
                || state.is_some_and(|state| !state.capabilities.is_superset(needed))
                || template.is_some_and(|template| !template.has_made(pod))
                || claim.is_some_and(|claim| claims::awaits_new_pod(claim, pod, now))
        }),
        configuring,
        just_ready: ready_since.is_some() && !is_older(ready_since, SETTLING + 1, now),
        pod_going: pod.is_none_or(is_deleted),
        pod_stuck: pod.is_some_and(|pod| pod_trouble::of(pod, children, now).is_some()),
        state: contact.state,
        connected: contact.connected,
        silence: contact.silence,
        pod_ready: pod.is_some_and(is_ready),
        claim_deleted: claim.is_some_and(is_deleted),
        unfit,
    }
}

fn is_behind(configuration: &Configuration, settings: &Settings) -> bool {
    configuration.parameters != Some(digest(&settings.parameters))
        || configuration.libraries.as_ref().is_some_and(|loaded| *loaded != settings.libraries)
        || configuration.requires_tls != settings.requires_tls
}
