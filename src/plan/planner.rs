//! The stages of one plan, in their order.

use super::facts::Facts;
use super::features::prerequisites::Prerequisites;
use super::features::{
    accounts, backups, gateway, pods, restore_job, secrets, services, storage, stores, upgrade_jobs, workloads,
};
use super::replication::{self, Blocked, Decision};
use super::step::Contribution;
use super::{Snapshot, Step};
use crate::api::Problem;
use crate::protocol::{Assignment, Orders, Record};

pub struct Plan<'a> {
    pub facts: Facts<'a>,
    pub decision: Decision,
    pub steps: Vec<Step>,
    pub problems: Vec<Problem>,
    /// Some steps are left out, since the Database is paused.
    pub is_held: bool,
}

pub fn plan(snapshot: &Snapshot) -> Plan<'_> {
    let facts = Facts::of(snapshot);
    let decision = decide(&facts);
    plan_for(facts, decision)
}

fn decide(facts: &Facts) -> Decision {
    match replication::decide(&facts.cluster) {
        Decision::Write(_) if facts.cluster.record.is_none() && facts.parameters.is_open => {
            Decision::Wait(Blocked::CheckingParameters)
        }
        // Restored data takes the source's passwords until this Database's own are in force.
        Decision::Write(next)
            if facts.cluster.is_restore_staged() && !next.is_creating() && !facts.accounts.are_logins_in_force =>
        {
            Decision::Wait(Blocked::PrimaryStarting(next.primary_ordinal().unwrap_or_default()))
        }
        decision => decision,
    }
}

/// The steps that follow from a decision.
pub fn plan_for(facts: Facts, decision: Decision) -> Plan {
    // A new record is written alone. If anything acted on it first and the write then failed, an election could rest
    // on a record that the primary no longer enforces.
    if matches!(decision, Decision::Write(_)) {
        return Plan { facts, decision, steps: Vec::new(), problems: Vec::new(), is_held: false };
    }
    let Contribution { mut steps, problems } = contributions(&facts).into_iter().collect();
    let is_paused = facts.snapshot.desired.paused;
    let is_held = is_paused && steps.iter().any(|step| !matches!(step, Step::SyncAccounts { .. }));
    if is_paused {
        let goes_on = facts.cluster.trusted_record().is_some_and(Record::is_in_transition);
        steps.retain(|step| matches!(step, Step::Route { .. }) || (goes_on && matches!(step, Step::SetImage { .. })));
    }
    steps.insert(0, Step::Send(orders(&facts, &decision).into()));
    let problems = facts.problems.iter().cloned().chain(problems).collect();
    Plan { facts, decision, steps, problems, is_held }
}

/// The steps are carried out in this order, so the Services and the images come first: clients may be waiting for them.
fn contributions(facts: &Facts) -> [Contribution; 12] {
    let Snapshot { desired, children, agent_image, storage_classes, .. } = facts.snapshot;
    let (cluster, template) = (&facts.cluster, facts.template.as_ref());
    let upgrade = facts.stored.upgrade.as_ref();
    let for_jobs = Prerequisites {
        template,
        agent_image,
        storage_classes,
        is_store_ready: facts.stores.is_ready(),
        has_tried_accounts: facts.accounts.has_tried,
        is_asleep: facts.is_asleep(),
        upgraded_at: upgrade.and_then(|upgrade| upgrade.committed_at),
    };
    [
        services::plan(desired, children, cluster),
        pods::change_images(&facts.image_changes),
        secrets::plan(facts),
        stores::plan(desired, children, cluster, &facts.stores, &facts.restore, &facts.import, &facts.standby),
        restore_job::plan(desired, children, template, agent_image, facts.restore.claim.as_deref()),
        storage::plan(desired, children, cluster, facts.restore.source_bytes),
        workloads::plan(desired, children, cluster, template, agent_image),
        pods::plan(children, cluster),
        gateway::plan(facts),
        accounts::plan(desired, children, cluster, &facts.accounts),
        backups::plan(desired, children, cluster, &facts.backups, &for_jobs),
        upgrade_jobs::plan(
            desired,
            children,
            cluster,
            (&facts.rehearsal, upgrade.map(|upgrade| upgrade.step)),
            &for_jobs,
        ),
    ]
}

fn orders(facts: &Facts, decision: &Decision) -> Orders {
    let (cluster, is_paused) = (&facts.cluster, facts.snapshot.desired.paused);
    let record = cluster.trusted_record();
    let to_send = record.filter(|record| !is_paused || record.is_in_transition());
    Orders {
        assignment: to_send.map(|record| Assignment { record: record.clone(), settings: cluster.settings.clone() }),
        addresses: facts.snapshot.children.addresses(),
        proposal: facts.parameters.proposal.clone(),
        archive_id: record.map(|record| record.archive_id().into()),
        lacks_primary: decision.lacks_primary(),
        donors: cluster.donors(),
        from_reader: false,
    }
}
