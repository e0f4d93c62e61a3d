//! Takes a snapshot, and gives what follows from it. Each fact is worked out once, for all who need it.

pub mod accounts;
pub mod backups;
mod buckets;
pub mod claims;
pub mod gateway;
mod hibernation;
pub mod images;
pub mod import;
mod maintenance;
mod members;
pub mod parameters;
pub mod pod_trouble;
pub mod rehearsal;
pub mod requests;
pub mod restore;
pub mod rotation;
pub mod standby;
pub mod stores;
mod streams;
pub mod template;
pub mod tls_mode;
mod version;

use chrono::{DateTime, Utc};

use self::accounts::AccountFacts;
use self::backups::BackupFacts;
use self::gateway::GatewayFacts;
use self::images::ImageChange;
use self::import::ImportFacts;
use self::maintenance::MaintenanceFacts;
use self::rehearsal::{RehearsalFacts, Wish};
use self::restore::RestoreFacts;
use self::rotation::RotationFacts;
use self::standby::StandbyFacts;
use self::stores::StoreFacts;
use self::template::Template;
use self::tls_mode::TlsFacts;
use super::Snapshot;
use super::children::is_deleted;
use super::lifecycle::{self, Observed};
use super::replication::Cluster;
use crate::api::{self, ChangeStreamStatus, DatabaseStatus, Operation, Problem, Reason};
use crate::manifests::services;
use crate::protocol::{Record, Release};

pub struct Facts<'a> {
    pub snapshot: &'a Snapshot,
    /// The status as it was last written.
    pub stored: DatabaseStatus,
    pub operation: Operation,
    pub cluster: Cluster,
    pub parameters: parameters::Choice,
    /// `None` while a part of it is refused, and no pod can show what is in force.
    pub template: Option<Template>,
    pub tls: TlsFacts,
    pub accounts: AccountFacts,
    pub stores: StoreFacts,
    pub restore: RestoreFacts,
    pub import: ImportFacts,
    pub standby: StandbyFacts,
    pub streams: Vec<ChangeStreamStatus>,
    pub gateway: GatewayFacts,
    pub rotation: RotationFacts,
    pub maintenance: MaintenanceFacts,
    pub backups: BackupFacts<'a>,
    pub rehearsal: RehearsalFacts,
    pub image_changes: Vec<ImageChange>,
    /// Those that belong to no one feature.
    pub problems: Vec<Problem>,
}

impl<'a> Facts<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let Snapshot { desired, children, .. } = snapshot;
        let stored = api::migrate(snapshot.database.status.clone().unwrap_or_default());
        let version = version::of(snapshot, &stored);
        let (image, wants_upgrade) = (version.image.as_ref(), version.upgrade_from.is_some());
        let template =
            image.and_then(|image| template::wanted(desired, children, image, snapshot.platform_assigns_user));
        let parameters = parameters::choose(snapshot, &stored, template.as_ref(), wants_upgrade);
        let tls = tls_mode::of(desired, children);
        let mut cluster =
            members::cluster(snapshot, &stored, &parameters.in_use, template.as_ref(), tls, wants_upgrade);
        let (import, streams) = (import::of(snapshot, &stored, &cluster), streams::of(desired, &stored, &cluster));
        cluster.settings.import.clone_from(&import.orders);
        let standby = standby::of(snapshot, &stored, &cluster);
        cluster.standby.clone_from(&standby.request);
        let lost = streams.iter().filter_map(|stream| streams::problem(desired.engine, stream));
        let problems = version
            .problem
            .into_iter()
            .chain(desired.problems.clone())
            .chain(import.problems.clone())
            .chain(standby.problems.clone())
            .chain(lost)
            .collect();
        let maintenance = maintenance::apply(snapshot, &stored, &mut cluster);
        let (stores, gateway) = (stores::of(snapshot, &cluster), gateway::of(snapshot, &stored, &cluster));
        let rotation = rotation::of(snapshot, &gateway);
        let mut facts = Self {
            operation: stored.lifecycle.unwrap_or_default().operation,
            accounts: accounts::of(snapshot, &stored, &cluster, template.as_ref(), &streams, &rotation),
            restore: restore::of(snapshot, &stored, &cluster),
            backups: backups::of(children, &stored, &cluster, &stores),
            rehearsal: RehearsalFacts::default(),
            image_changes: Vec::new(),
            problems,
            import,
            standby,
            streams,
            gateway,
            rotation,
            maintenance,
            snapshot,
            stored,
            cluster,
            parameters,
            template,
            tls,
            stores,
        };
        let held_awake = hibernation::problem(desired, children, &facts.cluster);
        let next = lifecycle::advance(facts.operation, &facts.observe(desired.hibernate && held_awake.is_none()));
        facts.enter(next.unwrap_or(facts.operation));
        facts.add_upgrade(version.upgrade_from.zip(version.image).map(|(version, image)| Release { version, image }));
        let illegal = next.err().map(|error| Problem::new(Reason::IllegalTransition, error.to_string()));
        let found = [facts.parameters.problem.clone(), snapshot.certificates.problem.clone(), held_awake, illegal];
        facts.problems.extend(found.into_iter().flatten());
        facts
    }

    /// `from` is the data's release, if the spec asks for a later major version.
    fn add_upgrade(&mut self, from: Option<Release>) {
        let wish = from.map(|from| Wish {
            from,
            obstacle: self.obstacle_to_upgrade(),
            rehearsal_waits: self.maintenance.holds_rehearsal,
            upgrade_waits: self.maintenance.is_closed,
        });
        self.rehearsal = rehearsal::of(self.snapshot, &self.cluster, self.stored.upgrade.as_ref(), wish);
        let upgrade = self.cluster.trusted_record().and_then(|record| record.upgrade.as_ref());
        self.image_changes = upgrade.map(|upgrade| images::changes(self.snapshot, upgrade)).unwrap_or_default();
        self.cluster.upgrade = self.rehearsal.request.clone();
        self.cluster.has_recorded_images = self.image_changes.is_empty();
    }

    /// Goes after the words "waiting for".
    fn obstacle_to_upgrade(&self) -> Option<&'static str> {
        let (cluster, desired) = (&self.cluster, &self.snapshot.desired);
        let is_configuring = self.parameters.is_open || cluster.members.values().any(|member| member.configuring);
        let obstacles = [
            (cluster.suspended || desired.hibernate, "the Database to be neither paused nor hibernated"),
            (self.operation != Operation::Idle || !cluster.may_replace_pods, "the change that is under way to end"),
            (cluster.open_primary().is_none() || cluster.is_degraded(), "every member to serve"),
            (is_configuring || !self.accounts.has_tried, "the settings and the users to be in force"),
            (desired.backup.is_given() && !self.stores.is_ready(), "the settings of spec.backup to be usable"),
            (
                desired.accepts_collation_change,
                "the annotation accept-collation-change to go, which would keep indexes from being rebuilt",
            ),
            (self.import.orders.is_some(), "the import to end"),
            (cluster.standby.is_some(), "the handover, after which the version follows the source's"),
            (
                desired.engine == api::Engine::Postgresql && !desired.streams.is_empty(),
                "spec.changeStreams to be removed, since no slot outlasts an upgrade; let their consumers catch up first",
            ),
            (self.backups.is_running(), "a backup to end"),
        ];
        obstacles.into_iter().find_map(|(holds, obstacle)| holds.then_some(obstacle))
    }

    fn observe(&self, may_hibernate: bool) -> Observed {
        let (children, cluster) = (&self.snapshot.children, &self.cluster);
        let record = cluster.trusted_record();
        let size = record.map_or(0, |record| record.size);
        Observed {
            is_deleted: is_deleted(&*self.snapshot.database),
            may_hibernate,
            is_stopped: hibernation::is_stopped(children),
            has_members: children.stateful_set().is_some() || cluster.record.is_some(),
            is_restoring: self.restore.is_under_way(),
            was_complete: record.is_some_and(Record::was_complete),
            // A standby has its source's.
            has_had_accounts: cluster.is_standby()
                || self.stored.applied_accounts.is_some()
                || self.accounts.applied_digest().is_some(),
            has_other_size: size != cluster.replicas || cluster.members.len() != usize::from(size),
            has_outdated_pods: cluster.members.values().any(|member| member.outdated)
                || (!self.maintenance.holds_rollout
                    && !cluster.is_standby()
                    && cluster.configurations().any(|one| one.awaits_primary)),
            has_upgrade: record.is_some_and(|record| record.upgrade.is_some()),
            is_degraded: cluster.is_degraded(),
            is_awake: (cluster.open_primary().is_some() && self.is_primary_routed())
                || record.is_some_and(|record| record.standby.is_some() && cluster.serves(record, 0))
                || hibernation::has_had_time(children, cluster.now),
        }
    }

    /// A member that is being stopped or woken looks like one that has failed, so no failover begins meanwhile.
    fn enter(&mut self, operation: Operation) {
        self.operation = operation;
        self.cluster.settings.hibernating = matches!(operation, Operation::Hibernating | Operation::Hibernated);
        self.cluster.suspended |= self.is_asleep();
    }

    /// The next moment at which the clock alone calls for a pass.
    pub fn alarm(&self) -> Option<DateTime<Utc>> {
        self.rotation.alarm.into_iter().chain(self.maintenance.alarm).min()
    }

    /// Whether clients are kept out for an import.
    pub fn is_importing(&self) -> bool {
        self.cluster.trusted_record().is_some_and(|record| record.importing)
    }

    /// Whether it is hibernated, or on its way into or out of that.
    pub fn is_asleep(&self) -> bool {
        matches!(self.operation, Operation::Hibernating | Operation::Hibernated | Operation::Waking)
    }

    /// Whether the primary Service leads to the record's primary.
    pub fn is_primary_routed(&self) -> bool {
        let (children, names) = (&self.snapshot.children, &self.cluster.names);
        let selected =
            children.services.get(&names.primary_service()).and_then(|service| services::selected_pod(service));
        let primary = self.cluster.trusted_record().and_then(Record::primary_ordinal);
        primary.is_some_and(|ordinal| selected == Some(&names.pod(ordinal)))
    }
}
